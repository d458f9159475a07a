"""What a model predicts: a point, a Gaussian, quantiles or samples, each able to score itself.

`truth` and every result are `[batch, horizon, targets]`.
"""

import bisect
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_UNSORTED_SAMPLES = 16  # up to here, comparing every pair is faster than a sort and its backward pass
GRID = tuple((index + 0.5) / 32 for index in range(32))  # levels that stand for a whole distribution
normal_score = NormalDist().inv_cdf


class _WithMean:
    mean: Any

    def squared_error(self, truth: Tensor) -> Tensor:
        return (self.mean - truth).square()


@dataclass
class Point(_WithMean):
    mean: Tensor

    def crps(self, truth: Tensor) -> Tensor:
        return (self.mean - truth).abs()


@dataclass
class Gaussian(_WithMean):
    mean: Tensor
    deviation: Tensor

    def crps(self, truth: Tensor) -> Tensor:
        error = truth - self.mean
        z = error / (self.deviation * math.sqrt(2))
        bell = torch.exp(-z.square()) * math.sqrt(2 / math.pi) - 1 / math.sqrt(math.pi)
        return error * torch.erf(z) + self.deviation * bell

    def quantile(self, level: float) -> Tensor:
        return self.mean + normal_score(level) * self.deviation

    def at(self, scores: Tensor) -> Tensor:
        """The quantiles at these normal scores, which may have more leading axes."""
        return self.mean + scores * self.deviation


@dataclass
class Quantiles(_WithMean):
    """Between its levels and beyond them, a quantile is linear in its normal score. So a Gaussian is exact."""

    values: list[Tensor]  # in rising order
    levels: tuple[float, ...]

    @cached_property
    def mean(self) -> Tensor:
        weights = np.zeros(len(self.levels))
        for below, share in map(self._place, GRID):
            weights[below : below + 2] += (1 - share, share)
        return _total([value * float(weight / len(GRID)) for value, weight in zip(self.values, weights, strict=True)])

    def crps(self, truth: Tensor) -> Tensor:
        return Quantiles([self.quantile(level) for level in GRID], GRID).pinball(truth)

    def pinball(self, truth: Tensor) -> Tensor:
        """Twice the mean pinball loss, which over all levels would be the CRPS."""
        errors = [truth - value for value in self.values]
        losses = [error.abs().add(error, alpha=2 * level - 1) for error, level in zip(errors, self.levels, strict=True)]
        return _total(losses) / len(losses)

    def quantile(self, level: float) -> Tensor:
        below, share = self._place(level)
        return torch.lerp(self.values[below], self.values[below + 1], share)

    def at(self, scores: Tensor) -> Tensor:
        """The quantiles at these normal scores, which may have more leading axes."""
        knots, found = list(map(normal_score, self.levels)), self.values[0]
        for index, (low, high) in enumerate(itertools.pairwise(knots)):
            within = scores.clamp(low if index else -math.inf, high if high < knots[-1] else math.inf)
            found = found + (within - low) / (high - low) * (self.values[index + 1] - self.values[index])
        return found

    def _place(self, level: float) -> tuple[int, float]:
        """The level that it follows, and how far it is towards the next."""
        below = min(max(bisect.bisect(self.levels, level) - 1, 0), len(self.levels) - 2)
        low, high = map(normal_score, self.levels[below : below + 2])
        return below, (normal_score(level) - low) / (high - low)


def _total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])


@dataclass
class Samples:
    paths: Tensor  # [samples, batch, horizon, targets], at least two
    mirrored: bool = False  # paths i and i + samples/2 had opposite noise, which steadies the mean

    @cached_property
    def mean(self) -> Tensor:
        return self.paths.mean(0)

    def squared_error(self, truth: Tensor) -> Tensor:
        """Of the distribution's mean. The sample mean's own variance would reward too narrow a spread."""
        count, errors = len(self.paths), self.paths - truth
        return (errors * (errors.sum(0) - errors)).sum(0) / (count * (count - 1))  # the mean over pairs of samples

    def crps(self, truth: Tensor) -> Tensor:
        """E|X - y| - E|X - X'| / 2, estimated without bias: over independent pairs of samples only."""
        count, errors = len(self.paths), self.paths - truth
        pairs = count * (count - 1)
        if errors.requires_grad and count <= MAX_UNSORTED_SAMPLES and not self.mirrored:
            # The score is piecewise linear: each error has a weight, from its sign and from its rank.
            fixed = errors.detach()
            ranks = (fixed.unsqueeze(1) - fixed).sign_().sum(1)
            return (errors * fixed.sign().sub_(ranks, alpha=count / pairs)).sum(0) / count
        spread = self._sorted @ torch.arange(1 - count, count, 2, device=truth.device, dtype=truth.dtype)
        if self.mirrored:
            first, second = self.paths.chunk(2)
            spread, pairs = spread - (first - second).abs().sum(0), pairs - count
        return errors.abs().mean(0) - spread / pairs

    def quantile(self, level: float) -> Tensor:
        # A new draw falls below the k-th of n with probability k / (n + 1), so intervals cover what they say.
        count = len(self.paths)
        place = min(max(level * (count + 1) - 1, 0.0), count - 1.0)
        below = min(int(place), count - 2)
        return torch.lerp(self._sorted[..., below], self._sorted[..., below + 1], place - below)

    @cached_property
    def _sorted(self) -> Tensor:
        paths = self.paths.movedim(0, -1).contiguous()
        if paths.is_cpu and not paths.requires_grad:
            return torch.from_numpy(np.sort(paths.numpy()))  # vectorised, unlike torch's sort
        return paths.sort().values


Forecast = Point | Gaussian | Quantiles | Samples


@dataclass
class Issued:
    """A forecast as the user gets it, and as it is scored."""

    distribution: Forecast
    point: Tensor  # the `forecast` column
    floor: Tensor | None = None  # [batch, 1, targets]: the least that any value may be

    @staticmethod
    def of(forecast: Forecast, median: bool, floor: Tensor | None) -> "Issued":
        point = forecast.quantile(0.5) if median and not isinstance(forecast, Point) else forecast.mean
        if floor is None:
            return Issued(forecast, point)
        floor = floor.to(point.device)
        return Issued(forecast, point.maximum(floor), floor)

    @property
    def is_point(self) -> bool:
        return isinstance(self.distribution, Point)

    def floored(self, values: Tensor) -> Tensor:
        return values if self.floor is None else values.maximum(self.floor)

    def quantile(self, level: float) -> Tensor:
        """NaN for a point."""
        if isinstance(self.distribution, Point):
            return torch.full_like(self.point, torch.nan)
        return self.floored(self.distribution.quantile(level))

    def crps(self, truth: Tensor) -> Tensor:
        match self.distribution:
            case Point():
                return (self.point - truth).abs()
            case Samples(paths, mirrored) if self.floor is not None:
                return Samples(self.floored(paths), mirrored).crps(truth)
            case Quantiles():
                return Quantiles([self.quantile(level) for level in GRID], GRID).pinball(truth)
        return self.distribution.crps(truth)

    def with_interval(self) -> list[Tensor]:
        """The point, and the ends of the central 90% interval."""
        return [self.point, self.quantile(0.05), self.quantile(0.95)]
