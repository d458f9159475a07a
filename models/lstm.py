"""A stacked LSTM whose head gives a Gaussian, or quantiles."""

import math

import torch
from torch import Tensor, nn

from sweeps.models.forecaster import Inputs, Shape
from sweeps.models.forecasts import Gaussian, Quantiles
from sweeps.models.frame import LEVELS, Framed, Ridge, near_zero
from sweeps.models.noise import Noise
from sweeps.models.settings import LSTMSettings

_SOFTPLUS_IS_ONE = math.log(math.e - 1)


class Layer(nn.LSTM):
    """One layer that starts from zeros and returns only its states, both `[time, batch, ...]`."""

    def forward(self, inputs: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(inputs)[0]


class LSTMStack(nn.ModuleList):
    """Single-layer LSTMs, so that dropout between them uses our masks and not cuDNN's own state."""

    def __init__(self, inputs: int, hidden: int, layers: int, dropout: float = 0.0) -> None:
        super().__init__(Layer(size, hidden) for size in [inputs] + [hidden] * (layers - 1))
        self.dropout = dropout

    def forward(self, patches: Tensor, noise: Noise) -> Tensor:
        """`patches: [batch, time, inputs]` to the top layer's last state, `[batch, hidden]`."""
        states = patches.transpose(0, 1)
        for index, layer in enumerate(self):
            states = layer(states)
            if index == len(self) - 1:
                states = states[-1:]
            if self.training and self.dropout:
                states = states * noise.dropout_mask(index, self.dropout, states)
        return states.squeeze(0)


class StackedLSTM(Framed):
    def __init__(self, shape: Shape, settings: LSTMSettings, ridge: Ridge) -> None:
        outputs = len(LEVELS) if settings.head == "quantiles" else 2
        super().__init__(shape, settings, ridge, settings.hidden, outputs)
        self.outputs = outputs
        self.lstm = LSTMStack(self.patch_size, settings.hidden, settings.layers, settings.dropout)
        self.draws_noise = settings.dropout > 0
        self.head = near_zero(nn.Linear(settings.hidden, outputs * shape.horizon * shape.targets))

    def forecast(self, inputs: Inputs, noise: Noise) -> Gaussian | Quantiles:
        window, dtype = self.read(inputs), inputs.past.dtype
        context = self.lstm(self.patches(inputs, window), noise)
        outputs = self.head(context).view(-1, self.outputs, *self.spread.shape)
        outputs = (outputs if self.mlp is None else outputs + self.mlp(window, inputs)).to(dtype)
        spread = self.widen(self.spread, inputs, window)
        middle = torch.addcmul(self.centre(inputs, window, context).to(dtype), spread, outputs[:, 0])
        widths = nn.functional.softplus(outputs[:, 1:] + _SOFTPLUS_IS_ONE) + 1e-3
        if self.outputs == 2:
            return Gaussian(middle, spread * widths[:, 0])
        # Each is a step out from the one before, so that they cannot cross.
        far_down, down, up, far_up = (widths * (spread * 0.8).unsqueeze(-3)).unbind(1)
        low, high = middle - down, middle + up
        return Quantiles([low - far_down, low, middle, high, high + far_up], LEVELS)
