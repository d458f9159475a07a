"""The contract between the trainer and any model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor, nn

from sweeps.models.forecasts import Forecast
from sweeps.models.kernels import ON_CPU
from sweeps.models.noise import Noise


@dataclass(frozen=True)
class Shape:
    inputs: int
    targets: int
    lookback: int
    horizon: int
    future: int = 0  # the last inputs, which are known over the horizon too
    calendar: int = 0  # the last of those, which tell the time of day, week and year
    autoregressive: bool = True  # the first `targets` inputs are the targets' own past


@dataclass(frozen=True)
class Inputs:
    past: Tensor  # [batch, lookback, inputs]
    future: Tensor  # [batch, horizon, future]
    gaps: Tensor | None = None  # [batch, horizon]: time since the step before, in typical gaps; None if even
    mask: Tensor | None = None  # [batch, lookback, 1]: zero before the series began; None if that is nowhere
    zero: Tensor | None = None  # [batch, 1, targets]: where each target's zero lies, once standardised

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs(*(None if part is None else change(part) for part in vars(self).values()))  # type: ignore[arg-type]

    def double(self) -> "Inputs":
        return self.mapped(Tensor.double)

    def last(self, steps: int) -> "Inputs":
        """With a shorter look-back."""
        mask = None if self.mask is None else self.mask[:, -steps:]
        return replace(self, past=self.past[:, -steps:].contiguous(), mask=mask)


class Forecaster(nn.Module):
    engine: str | None = None  # what solves it, for an SDE
    runs_user_code = draws_noise = False
    kernels = ON_CPU  # those of ours that it may use, by name

    def forward(self, inputs: Inputs, noise: Noise) -> Forecast:
        raise NotImplementedError

    def body(self) -> nn.Module:
        """The module whose names label the layers."""
        return self
