"""Intervals that hold what they promise on validation.

A forecast has a width on each side. Validation says, for each step, how many such widths out each quantile lies.
Where it has few windows, a step borrows from the other steps, and they all from Student's t.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sweeps.models import window
from sweeps.models.forecaster import Shape
from sweeps.models.forecasts import Issued, Quantiles
from sweeps.trainers.forecasting.dataset import Batch

LEVELS = (0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995)
# The independent windows at which validation has as much say as what it borrows from.
STEP_SCALE, STEP_SHAPE, POOLED_SHAPE = 10, 200, 20
FARTHEST = 10  # times the error that nine in ten are within
MANY_ZEROS = 0.25  # of a series, or of a look-back


@dataclass(frozen=True)
class Widths:
    """Each is `[batch, horizon, targets]`."""

    centre: Tensor
    down: Tensor
    up: Tensor

    @staticmethod
    def of(centre: Tensor, down: Tensor, up: Tensor) -> "Widths":
        """Neither side vanishes, or any error there would be endless."""
        least = 0.05 * (down + up).abs() + 1e-7 * (1 + centre.abs())
        return Widths(centre, down.maximum(least), up.maximum(least))

    def drawn_towards(self, plain: Tensor, say: float) -> "Widths":
        """Each window's mean width becomes a geometric mean of its own and the plain one. The shape stays."""
        ratio = plain.mean(1, keepdim=True) / ((self.down + self.up) / 2).mean(1, keepdim=True)
        return Widths.of(self.centre, self.down * ratio**say, self.up * ratio**say)

    def in_proportion(self, floor: Tensor | None, power: float) -> "Widths":
        """Wider at the steps that are forecast higher, as errors that multiply are. Only a floor gives a size."""
        if floor is None or not power:
            return self
        size = (self.centre - floor).nan_to_num(posinf=1.0).clamp(min=0)
        ratio = (size / size.mean(1, keepdim=True)).nan_to_num(1.0).clamp(min=0.1) ** power
        return Widths.of(self.centre, self.down * ratio, self.up * ratio)

    def residuals(self, truth: Tensor, observed: Tensor) -> np.ndarray:
        """In widths, and NaN where there is no value. The wildest are held in."""
        error = truth - self.centre
        found = (error / torch.where(error > 0, self.up, self.down)).masked_fill(observed == 0, torch.nan).numpy()
        missed = np.abs(found[np.abs(found) > 0])
        bound = FARTHEST * np.quantile(missed, 0.9) if len(missed) else 0
        return found.clip(-bound, bound)

    def quantiles(self, offsets: Tensor) -> Quantiles:
        """`offsets: [levels, horizon, targets]`."""
        return Quantiles([self.centre + out * torch.where(out > 0, self.up, self.down) for out in offsets], LEVELS)


def widths_of(forecast: Issued) -> Widths:
    """They are NaN for a point."""
    point, low, high = forecast.with_interval()
    return Widths(point, point - low, high - point)


def blend(members: list[tuple[float, Widths]], plain: torch.Tensor) -> Widths:
    """The widths are from those that have any, and else they are `plain`."""
    centre = torch.stack([weight * one.centre for weight, one in members]).sum(0)
    wide = [(weight, one) for weight, one in members if not one.up.isnan().all()]
    if not wide:
        return Widths.of(centre, plain, plain)
    total = sum(weight for weight, _ in wide)
    down = torch.stack([weight / total * one.down for weight, one in wide]).sum(0)
    up = torch.stack([weight / total * one.up for weight, one in wide]).sum(0)
    return Widths.of(centre, down, up)


def plain_widths(batch: Batch, shape: Shape, season: int) -> torch.Tensor:
    """Those of a naive forecast: the look-back's mean change over a season, growing with the seasons ahead."""
    inputs = batch.inputs
    if not shape.autoregressive or shape.lookback < 3:
        return torch.ones_like(batch.truth)
    season, own = season if season < shape.lookback else 1, inputs.past[..., : shape.targets]
    unit = window.scaled(inputs, shape, inputs.mask, True, season).unit
    assert unit is not None
    unit = torch.where((own == own[:, -1:]).all(1, keepdim=True), window.ALL_ZERO_SCALE, unit)
    return unit * (torch.arange(shape.horizon) // season + 1).sqrt().unsqueeze(1)


def sizes_between_zeros(batch: Batch, shape: Shape) -> Tensor:
    """`[batch, 1, targets]`: the mean of a look-back's other values, if it has many zeros and a floor. Else NaN."""
    inputs = batch.inputs
    if batch.floor is None or not shape.autoregressive:
        return torch.full_like(batch.truth[:, :1], torch.nan)
    seen = torch.ones_like(inputs.past[..., :1]) if inputs.mask is None else inputs.mask
    values = ((inputs.past[..., : shape.targets] - batch.floor) * seen).nan_to_num(1.0, 1.0)
    others = (values > 0).sum(1, keepdim=True)
    sizes = (values.sum(1, keepdim=True) / others).nan_to_num(torch.inf, torch.inf)
    return sizes.masked_fill((others > (1 - MANY_ZEROS) * seen.sum(1, keepdim=True)) | batch.floor.isinf(), torch.nan)


def with_zeros(usual: Quantiles, sparse: Quantiles, centre: Tensor, floor: Tensor, sizes: Tensor) -> Quantiles:
    """`sparse` is for the windows that have `sizes`. A mean over a size is the chance of anything but zero."""
    of_zero, found = 1 - (centre - floor) / sizes, []
    for level, one, other in zip(LEVELS, usual.values, sparse.values, strict=True):
        other = torch.where(of_zero >= level, floor, other) if level <= 0.9 else other
        found.append(torch.where(sizes.isnan(), one, other))
    return Quantiles(found, LEVELS)


def calibrate(residuals: np.ndarray, independent: float, median: bool) -> Tensor:
    """The offsets, from `residuals: [windows, horizon, targets]` that are worth so many independent windows."""
    offsets = np.stack([_of_one_target(part, independent) for part in np.moveaxis(residuals, 2, 0)], axis=2)
    # The forecast lies within its 90% interval, and a median at its middle.
    below, above = LEVELS.index(0.5 if median else 0.05), LEVELS.index(0.5 if median else 0.95)
    offsets[: below + 1] = offsets[: below + 1].clip(max=0)
    offsets[above:] = offsets[above:].clip(min=0)
    return torch.from_numpy(offsets).float()


def _of_one_target(residuals: np.ndarray, independent: float) -> np.ndarray:
    from scipy.special import stdtrit

    seen = ~np.isnan(residuals)
    sizes = np.nansum(np.abs(residuals), axis=0)
    if not sizes.any():  # it made no error, or was never tried
        return np.zeros((len(LEVELS), len(sizes))) + (0 if seen.any() else stdtrit(2, LEVELS)[:, None])
    counts = independent * seen.mean(0)

    def leaning(own: np.ndarray, borrowed: np.ndarray, count: np.ndarray | float, even_at: int) -> np.ndarray:
        return borrowed + count / (count + even_at) * np.nan_to_num(own - borrowed)

    scale = leaning(sizes / np.maximum(seen.sum(0), 1), sizes.sum() / seen.sum(), counts, STEP_SCALE)
    shapes, pooled_count = residuals / scale, counts.mean() * min(len(sizes), 3)
    prior = np.sqrt(np.pi / 2) * stdtrit(pooled_count + 1, LEVELS)[:, None]  # of a mean absolute value of 1
    pooled = leaning(_quantiles(shapes.reshape(-1, 1)), prior, pooled_count, POOLED_SHAPE)
    return scale * leaning(_quantiles(shapes), pooled, counts, STEP_SHAPE)


def _quantiles(values: np.ndarray) -> np.ndarray:
    """Of each column, `[levels, columns]`. A new draw falls below the k-th of n with probability k / (n + 1)."""
    counts = (~np.isnan(values)).sum(0)
    places = (np.array(LEVELS)[:, None] * (counts + 1) - 1).clip(0, np.maximum(counts - 1, 0))
    ordered = np.sort(values, axis=0)
    low, high = (np.take_along_axis(ordered, end(places).astype(int), axis=0) for end in (np.floor, np.ceil))
    return low + (high - low) * (places % 1)
