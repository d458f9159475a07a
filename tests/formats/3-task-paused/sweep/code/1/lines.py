import torch
from torch import nn
from torch.utils.data import TensorDataset, random_split


class Line(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 1))

    def data(self):
        inputs = torch.randn(90, 2)
        self.shift = {"by": inputs.mean().item()}
        splits = random_split(TensorDataset(inputs, inputs[:, :1] - 2 * inputs[:, 1:]), [50, 20, 20])
        return dict(zip(("train", "val", "test"), splits))

    def forward(self, inputs):
        return self.net(inputs - self.shift["by"])

    def loss(self, batch, step):
        return (self(batch[0]) - batch[1]).square().mean()
