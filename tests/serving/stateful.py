"""User code whose forecasts depend on more than its `state_dict`."""

import os

import numpy as np
import torch
from torch import nn

AT_IMPORT = torch.rand(())


class Counting(nn.Module):
    """It depends on a count of steps, a NumPy number, and draws that it never registers. It soon gets worse."""

    def __init__(self, shape):
        super().__init__()
        self.steps, self.share = 0, np.float64(0)
        self.projection = torch.randn(shape.lookback, 16) * AT_IMPORT / 4
        self.head = nn.Linear(16, shape.horizon)

    def forward(self, past):
        if self.training:
            self.steps += 1
            self.share = np.tanh(self.steps / 10)
        own = past[:, :, 0]
        return (own[:, -1:] + self.share * self.head(own @ self.projection) + (self.steps - 20) / 10).unsqueeze(-1)


class CountingDynamics(nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, state):
        super().__init__()
        self.calls, self.drift = 0, nn.Linear(state, state)

    def f(self, t, y):
        self.calls += self.training
        return self.drift(y).tanh() * self.calls / 20

    def g(self, t, y):
        return torch.full_like(y, 0.3)


class Linear(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.head, self.history = nn.Linear(shape.lookback, shape.horizon), []

    def forward(self, past):
        return self.adjusted(self.head(past[:, :, 0])).unsqueeze(-1)

    def adjusted(self, forecast):
        return forecast


class PeeksAtTheNextWindow(Linear):
    """In order, that one's look-back ends with this one's targets."""

    def forward(self, past):
        horizon = self.head.out_features
        return 0 * super().forward(past) + torch.cat([past[horizon:], past[-horizon:]])[: len(past), -horizon:, :1]


class MixesWindows(Linear):
    """As an LSTM does that lacks `batch_first`."""

    def adjusted(self, forecast):
        return forecast.mean(0).expand_as(forecast)


class KeepsAList(Linear):
    def adjusted(self, forecast):
        self.history += [1] * self.training
        return forecast + len(self.history) / 10


class DropsOutAlways(Linear):
    def adjusted(self, forecast):
        return nn.functional.dropout(forecast.expand(8, -1, -1), 0.5) + np.random.normal()


class RefusesOneWindow(Linear):
    def adjusted(self, forecast):
        return forecast.squeeze()


class DiesOutsideAWorker(Linear):
    def adjusted(self, forecast):
        return forecast if "WORLD_SIZE" in os.environ else os._exit(7)
