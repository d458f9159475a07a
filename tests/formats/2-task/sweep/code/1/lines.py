import torch
from torch import nn
from torch.utils.data import TensorDataset, random_split


class Line(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 1))

    def data(self, split):
        x = torch.randn(90, 2)
        self.shift = {"by": x.mean().item()}
        parts = random_split(TensorDataset(x, x[:, :1] - 2 * x[:, 1:]), [50, 20, 20])
        return parts[("train", "val", "test").index(split)]

    def forward(self, x):
        return self.net(x - self.shift["by"])

    def loss(self, batch, step):
        return (self(batch[0]) - batch[1]).square().mean()


class Decays(Line):
    def optimizers(self):
        sgd = torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)
        return [sgd, torch.optim.lr_scheduler.StepLR(sgd, 3, 0.7)]
