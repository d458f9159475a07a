"""A look-back measured by itself, so that series of any size look alike."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sweeps.models.forecaster import Inputs, Shape

ALL_ZERO_SCALE = 0.1  # standardised units, for a look-back that has no size of its own
STATISTICS = 2


@dataclass(frozen=True)
class Window:
    """What a network reads of a look-back. Its forecast is `base + unit * output`."""

    steps: Tensor  # [batch, lookback, inputs], or only as many of those as anything reads at each step
    base: Tensor  # [batch, horizon or 1, targets]
    unit: Tensor | None = None  # [batch, 1, targets]
    mask: Tensor | None = None  # [batch, lookback, 1]
    changes: Tensor | None = None  # [batch, lookback, targets]: from a season before, in units
    statistics: Tensor | None = None  # [batch, STATISTICS, targets]: what the scaling took away, free of size

    def in_units(self, output: Tensor) -> Tensor:
        return output if self.unit is None else output * self.unit


def scaled(inputs: Inputs, shape: Shape, mask: Tensor | None, subtract_last: bool, season: int) -> Window:
    """Multiplying a target by any positive number multiplies `base` and `unit` by it, and changes nothing else."""
    own = inputs.past[..., : shape.targets]
    seen = torch.ones_like(own[..., :1]) if mask is None else mask
    count = seen.sum(1, keepdim=True)

    def mean(values: Tensor) -> Tensor:
        return (values * seen).sum(1, keepdim=True) / count

    last = own[:, -1:]
    middle = last + mean(own - last)
    size = mean((own if inputs.zero is None else own - inputs.zero).abs())
    # A few values say little of a deviation, so there the size has a say.
    scale = mean((own - middle).square()).clamp(min=1e-30).sqrt() + size * (1e-5 + 0.1 / count**3)
    scale = torch.where(size > 0, scale, ALL_ZERO_SCALE)
    base = last if subtract_last else middle
    values = (own - base) / scale * seen

    lag = season or 1
    paired = seen[:, :-lag]
    changes = (values[:, lag:] - values[:, :-lag]) * paired
    pairs = paired.sum(1, keepdim=True)
    # With under a season of them, the changes lean towards the deviation.
    change = (changes.abs().sum(1, keepdim=True) + (pairs < lag)) / (pairs + 1) + 1e-3
    statistics = torch.cat([(scale / (size + 1e-3 * scale)).log() / 2 + 1, change.log() / 2 + 0.5], dim=1)
    steps = torch.cat([values, inputs.past[..., shape.targets :]], dim=2)
    if not season:
        return Window(steps, base, scale, mask, None, statistics)
    before = torch.cat([values[:, -season:]] * -(-shape.horizon // season), dim=1)[:, : shape.horizon]
    changes = nn.functional.pad(changes / change, (0, 0, season, 0))
    return Window(steps, base + scale * before, scale * change, mask, changes, statistics)


class WindowMLP(nn.Module):
    """From each target's whole look-back to `outputs` numbers for each step. The targets share its weights."""

    def __init__(self, shape: Shape, features: int, width: int, outputs: int) -> None:
        super().__init__()
        self.shape, self.outputs = shape, outputs
        self.first = nn.Linear(features + shape.inputs - shape.targets, width)
        self.second = nn.Linear(width, width)
        self.out = nn.Linear(width, outputs * shape.horizon)

    def forward(self, window: Window, inputs: Inputs) -> Tensor:
        """`[batch, outputs, horizon, targets]`. Of the other inputs, it sees the last step."""
        targets = self.shape.targets
        mask = None if window.mask is None else window.mask.expand(-1, -1, targets)
        others = inputs.past[:, -1, targets : self.shape.inputs, None].expand(-1, -1, targets)
        parts = (window.steps[..., :targets], window.changes, mask, window.statistics, others)
        hidden = self.first(torch.cat([part for part in parts if part is not None], dim=1).transpose(1, 2)).relu()
        hidden = hidden + self.second(hidden).relu()
        return self.out(hidden).view(-1, targets, self.outputs, self.shape.horizon).permute(0, 2, 3, 1)
