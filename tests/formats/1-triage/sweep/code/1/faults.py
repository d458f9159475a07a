import torch
from torch import nn


class NeedsCudnnOff(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.head = nn.Linear(shape.lookback, shape.horizon)

    def forward(self, past):
        if past.device.type != "cpu" and torch.backends.cudnn.enabled:
            raise RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM")
        return self.head(past[:, :, 0]).unsqueeze(-1)


class BadIndex(NeedsCudnnOff):
    def forward(self, past):
        return super().forward(past) + past[:, 99]
