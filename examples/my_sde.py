"""Dynamics for an SDE block are a module written for torchsde. The block adds the encoder and the read-out."""

import torch
from torch import nn


class MeanReverting(nn.Module):
    """An Ornstein-Uhlenbeck process, with a small network to bend its drift."""

    noise_type = "diagonal"
    sde_type = "stratonovich"

    def __init__(self, state, width=16):
        """`state` is the block's setting of that name."""
        super().__init__()
        self.log_rate = nn.Parameter(torch.zeros(state))
        self.log_scale = nn.Parameter(torch.full((state,), -0.7))
        self.bend = nn.Sequential(nn.Linear(state, width), nn.Tanh(), nn.Linear(width, state))

    def f(self, t, y):
        return 0.1 * self.bend(y) - self.log_rate.exp() * y

    def g(self, t, y):
        return self.log_scale.exp().expand_as(y)
