"""What both built-in families share: a plain forecast that the network only has to correct."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sweeps.models.forecaster import Forecaster, Inputs, Shape
from sweeps.models.forecasts import Gaussian, Quantiles, Samples
from sweeps.models.multiplicative import LogScale
from sweeps.models.noise import Noise
from sweeps.models.settings import FrameSettings
from sweeps.models.window import STATISTICS, Window, WindowMLP, scaled

MAX_FLAT_FEATURES = 1024
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)  # of a forecast in quantiles


@dataclass(frozen=True)
class Ridge:
    """A ridge regression from `linear_features`, fitted on the training rows."""

    weight: Tensor  # [outputs, features]
    bias: Tensor  # [outputs]
    spread: Tensor  # [horizon, targets]: the deviation of its errors
    roughness: Tensor  # [targets]: the training windows' mean `log_roughness`

    @staticmethod
    def blank(shape: Shape) -> "Ridge":
        features = linear_features(torch.zeros(1, shape.lookback, shape.inputs), shape).shape[-1]
        outputs = shape.horizon * (1 if shape.autoregressive else shape.targets)
        spread = torch.ones(shape.horizon, shape.targets)
        return Ridge(torch.zeros(outputs, features), torch.zeros(outputs), spread, torch.zeros(shape.targets))


def linear_features(past: Tensor, shape: Shape) -> Tensor:
    """Each target's own look-back, `[batch, targets, lookback]`; without those, `[batch, 1, all inputs]`."""
    if shape.autoregressive:
        return past[:, :, : shape.targets].transpose(1, 2)
    steps = max(1, MAX_FLAT_FEATURES // shape.inputs)
    return past[:, -steps:].flatten(1).unsqueeze(1)


def log_roughness(past: Tensor, shape: Shape) -> Tensor:
    """How much each target moved from step to step over its look-back, `[batch, 1, targets]`."""
    own = past[:, :, : shape.targets]
    return ((own[:, 1:] - own[:, :-1]).abs().sum(1, keepdim=True) / max(1, shape.lookback - 1) + 1e-3).log()


def from_linear(outputs: Tensor, shape: Shape) -> Tensor:
    """Lay a linear map's outputs out as `[batch, horizon, targets]`."""
    return outputs.reshape(-1, shape.targets, shape.horizon).transpose(1, 2)


def near_zero(layer: nn.Linear) -> nn.Linear:
    """Start a layer near zero. Exactly zero would cut the gradient to all that feeds it."""
    with torch.no_grad():
        layer.weight.mul_(0.1)
        layer.bias.zero_()
    return layer


class LinearPath(nn.Module):
    """A fixed start plus a learnt change."""

    start_weight: Tensor
    start_bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, slow: bool) -> None:
        super().__init__()
        self.slow = slow
        self.register_buffer("start_weight", weight.clone())
        self.register_buffer("start_bias", bias.clone())
        self.weight = nn.Parameter(torch.zeros_like(weight))
        self.bias = nn.Parameter(torch.zeros_like(bias))
        self._set_pace()
        self.register_load_state_dict_post_hook(LinearPath._set_pace)

    def _set_pace(self, *_: object) -> None:
        """Adam moves every weight by about the learning rate. Unscaled, hundreds of them would shake a fitted
        start far more than they could improve it. It follows from the start, so loading that sets it anew."""
        self.pace = self.start_weight.shape[1] ** -0.5 if self.slow or self.start_weight.any() else 1.0

    def forward(self, features: Tensor) -> Tensor:
        weight = self.start_weight.add(self.weight, alpha=self.pace)
        return nn.functional.linear(features, weight, self.start_bias.add(self.bias, alpha=self.pace))


class AheadPath(nn.Module):
    """What the inputs known ahead add to each step of the horizon, given the look-back's context."""

    def __init__(self, shape: Shape, context: int, width: int = 32) -> None:
        super().__init__()
        self.future = nn.Linear(shape.future, width)
        self.context = nn.Linear(context, width, bias=False)
        self.out = near_zero(nn.Linear(width, shape.targets))

    def forward(self, future: Tensor, context: Tensor) -> Tensor:
        return self.out((self.future(future) + self.context(context).unsqueeze(1)).relu_())


class Volatility(nn.Module):
    """Widens the forecast after a rough look-back and narrows it after a calm one, by a learnt power."""

    usual: Tensor

    def __init__(self, shape: Shape, usual: Tensor) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("usual", usual.clone())
        # A short look-back says little about its roughness, so it starts with little say.
        self.power = nn.Parameter(torch.full_like(usual, shape.lookback / (shape.lookback + 100)))

    def forward(self, past: Tensor) -> Tensor:
        return (self.power * (log_roughness(past, self.shape) - self.usual).clamp(-1.5, 1.5)).exp()


class Framed(Forecaster):
    """A network around the last value, a linear path and the inputs known ahead."""

    spread: Tensor

    def __init__(self, shape: Shape, settings: FrameSettings, ridge: Ridge, context: int, outputs: int = 1) -> None:
        """The network sums a look-back up in `context` numbers. Its MLP, if any, gives `outputs` for each step."""
        super().__init__()
        unseen = 0 if settings.calendar else shape.calendar
        self.shape = shape
        self.seen = replace(shape, inputs=shape.inputs - unseen, future=shape.future - unseen)  # by the network
        self.subtract_last = settings.subtract_last and shape.autoregressive
        self.show_last, self.masked = settings.show_last, settings.mask
        self.scaled = settings.scale_windows and shape.autoregressive
        self.season = settings.season if self.scaled and settings.season < shape.lookback else 0
        statistics = STATISTICS if self.scaled else 0
        # At even times, one step's calendar gives those of the others, at a fraction of the LSTM's work.
        self.once = shape.calendar - unseen if settings.patch_calendar == "last" else 0
        self.patch, self.stepwise = min(settings.patch, shape.lookback), self.seen.inputs - self.once
        self.patch_size = self.patch * (self.stepwise + self.masked) + self.once + statistics * shape.targets

        self.register_buffer("spread", torch.ones_like(ridge.spread) if self.scaled else ridge.spread.clone())
        self.linear = LinearPath(*self._linear_start(settings, ridge), slow=self.scaled) if settings.linear else None
        watches_roughness = settings.volatility and shape.autoregressive and not self.scaled
        self.volatility = Volatility(shape, ridge.roughness) if watches_roughness else None
        self.ahead = AheadPath(self.seen, context) if self.seen.future else None
        self.mlp = None
        if settings.mlp and shape.autoregressive:
            features = shape.lookback * (1 + self.masked + bool(self.season)) + statistics
            self.mlp = WindowMLP(self.seen, features, settings.mlp, outputs)
            near_zero(self.mlp.out)
        self.log_scale = LogScale(shape) if settings.multiplicative and shape.autoregressive else None

    def forward(self, inputs: Inputs, noise: Noise) -> Gaussian | Quantiles | Samples:
        if self.log_scale is None:
            return self.forecast(inputs, noise)
        logged, back = self.log_scale(inputs)
        if isinstance(found := self.forecast(logged, noise), Samples):
            return Samples(back(found.paths), found.mirrored)
        return Quantiles([back(found.quantile(level)) for level in LEVELS], LEVELS)

    def forecast(self, inputs: Inputs, noise: Noise) -> Gaussian | Quantiles | Samples:
        """On the scale of these inputs."""
        raise NotImplementedError

    def read(self, inputs: Inputs) -> Window:
        past, targets, mask = inputs.past, self.shape.targets, None
        if self.masked:
            mask = torch.ones_like(past[..., :1]) if inputs.mask is None else inputs.mask
        if self.scaled:
            window = scaled(inputs, self.shape, mask, self.subtract_last, self.season)
        elif self.subtract_last:
            last = past[:, -1:, :targets]
            own = past[..., :targets] - last
            if self.show_last:  # in the place of its zero, to which the ridge gave no weight
                own = torch.cat([own[:, :-1], last], dim=1)
            others = past[..., targets : self.stepwise]
            window = Window(torch.cat([own, others], dim=2) if self.stepwise > targets else own, last)
        else:
            window = Window(past, past.new_zeros(1, 1, 1))
        return window if mask is None else replace(window, steps=window.steps * mask, mask=mask)

    def patches(self, inputs: Inputs, window: Window) -> Tensor:
        """What the LSTM reads, `[batch, patches, patch_size]`."""
        steps, missing = window.steps[..., : self.stepwise], -self.shape.lookback % self.patch
        if window.mask is not None:
            steps = torch.cat([steps, window.mask], dim=2)
        if missing:
            steps = nn.functional.pad(steps, (0, 0, missing, 0))
        count = (self.shape.lookback + missing) // self.patch
        parts = [steps.reshape(steps.shape[0], count, self.patch * (self.stepwise + self.masked))]
        if self.once:
            ends = slice(self.patch - 1 - missing, None, self.patch)
            calendar = inputs.past[:, ends, self.stepwise :]
            parts.append(calendar if window.mask is None else calendar * window.mask[:, ends])
        if window.statistics is not None:
            parts.append(window.statistics.flatten(1).unsqueeze(1).expand(-1, count, -1))
        return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]

    def widen(self, departure: Tensor, inputs: Inputs, window: Window) -> Tensor:
        """Scale the network's own part of the forecast, `[..., batch, horizon, targets]`."""
        return window.in_units(departure if self.volatility is None else departure * self.volatility(inputs.past))

    def centre(self, inputs: Inputs, window: Window, context: Tensor) -> Tensor:
        """The forecast before the network's own part, `[batch, horizon, targets]`."""
        shape, centre = self.shape, window.base
        if self.linear is not None:
            features = linear_features(window.steps if window.changes is None else window.changes, shape)
            centre = centre + window.in_units(from_linear(self.linear(features), shape))
        if self.ahead is not None:
            centre = centre + window.in_units(self.spread * self.ahead(inputs.future[..., : self.seen.future], context))
        return centre

    def _linear_start(self, settings: FrameSettings, ridge: Ridge) -> tuple[Tensor, Tensor]:
        if settings.linear_start == "zero" or self.season:  # the ridge does not map seasonal changes
            return torch.zeros_like(ridge.weight), torch.zeros_like(ridge.bias)
        weight = ridge.weight.clone()
        if self.shape.autoregressive and not self.subtract_last:
            weight[:, -1] += 1 - weight.sum(1)  # the same map, on a look-back that keeps its last value
        return weight, torch.zeros_like(ridge.bias) if self.scaled else ridge.bias
