"""A log scale for a target that is never negative, on which the inputs known ahead multiply it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from sweeps.models.forecaster import Inputs, Shape

SOFTENING = 0.05  # of a look-back's mean. It is added before the logarithm, so that a zero has one.
PACE = 3  # Adam moves a weight by about the learning rate, and an effect may have to triple a target
MAX_EXPONENT = 5


class LogScale(nn.Module):
    """It touches the plain scale at each look-back's mean, so a ridge that was fitted on that is still a fair start."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.known = shape, shape.future - shape.calendar
        self.effects = nn.Parameter(torch.zeros(self.known, shape.targets)) if self.known else None

    def forward(self, inputs: Inputs) -> tuple[Inputs, Callable[[Tensor], Tensor]]:
        """The look-back on that scale, less those inputs' effects; and the way back for a forecast.

        A look-back that is all zeros, or has a negative value, stays as it is.
        """
        targets, first = self.shape.targets, self.shape.inputs - self.shape.future
        own = inputs.past[..., :targets]
        zero = torch.zeros_like(own[:, :1]) if inputs.zero is None else inputs.zero
        seen = torch.ones_like(own[..., :1]) if inputs.mask is None else inputs.mask
        values = (own - zero).clamp(min=0) / self._factor(inputs.past[..., first:])
        mean = (values * seen).sum(1, keepdim=True) / seen.sum(1, keepdim=True)
        usable = (((own - zero) * seen).amin(1, keepdim=True) >= 0) & (mean > 0)
        mean = torch.where(usable, mean, 1.0)
        unit, least, ahead = (1 + SOFTENING) * mean, SOFTENING * mean, self._factor(inputs.future)

        def back(forecast: Tensor) -> Tensor:
            plain = unit * ((forecast - zero - mean) / unit).clamp(max=MAX_EXPONENT).exp() - least
            return torch.where(usable, zero + plain * ahead, forecast)

        logged = torch.where(usable, zero + mean + unit * ((values + least) / unit).log(), own)
        return replace(inputs, past=torch.cat([logged, inputs.past[..., targets:]], dim=2)), back

    def _factor(self, known: Tensor) -> Tensor | float:
        if self.effects is None:
            return 1.0
        exponent = PACE * (known[..., : self.known, None] * self.effects).sum(2)
        return exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp()
