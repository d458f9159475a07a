from torch import nn


class Warming(nn.Module):
    """The last value, plus a correction that fades in by a plain count of the training steps."""

    def __init__(self, shape):
        super().__init__()
        self.steps = 0
        self.head = nn.Linear(shape.lookback, shape.horizon)

    def forward(self, past):
        self.steps += self.training
        load = past[:, :, 0]
        return (load[:, -1:] + min(1, self.steps / 20) * self.head(load)).unsqueeze(-1)
