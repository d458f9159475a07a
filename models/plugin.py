"""Holds a user's plain nn.Module to the forecaster's contract."""

from torch import Tensor, nn

from sweeps.models.forecaster import Forecaster, Inputs, Shape
from sweeps.models.forecasts import Forecast, Point, Samples
from sweeps.models.noise import Noise
from sweeps.models.precision import is_double
from sweeps.models.signatures import get_parameters


class Plugin(Forecaster):
    runs_user_code = True

    def __init__(self, module: nn.Module, shape: Shape) -> None:
        super().__init__()
        self.module, self.shape = module, shape
        self.takes_future = "future" in get_parameters(module.forward)

    def body(self) -> nn.Module:
        return self.module

    def forward(self, inputs: Inputs, noise: Noise) -> Forecast:
        given = inputs.double() if is_double(self.module) else inputs
        output = self.module(given.past, **({"future": given.future} if self.takes_future else {}))
        wanted = [len(inputs.past), self.shape.horizon, self.shape.targets]
        if not isinstance(output, Tensor) or wanted not in (list(output.shape), list(output.shape[1:])):
            got = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ValueError(
                f"{type(self.module).__name__}.forward returned {got}, but the targets' shape is "
                f"[batch, horizon, targets] = {wanted}. Return that, or [samples, batch, horizon, targets]."
            )
        output = output.to(inputs.past.dtype)
        if output.ndim == 3:
            return Point(output)
        return Samples(output) if len(output) > 1 else Point(output[0])
