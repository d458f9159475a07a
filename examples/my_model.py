"""A plug-in is a plain nn.Module. It imports nothing from sde-sweeps."""

import torch
from torch import nn


class GRUForecaster(nn.Module):
    def __init__(self, shape, width=32, steps=48):
        super().__init__()
        self.shape, self.steps = shape, steps
        self.gru = nn.GRU(shape.inputs, width, batch_first=True)
        self.head = nn.Linear(width, shape.horizon * shape.targets)

    def forward(self, past: torch.Tensor) -> torch.Tensor:
        """`[batch, lookback, inputs]` to `[batch, horizon, targets]`."""
        _, last = self.gru(past[:, -self.steps :])
        return self.head(last[-1]).view(-1, self.shape.horizon, self.shape.targets)
