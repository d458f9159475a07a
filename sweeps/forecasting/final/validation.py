"""The candidates' forecasts of validation's windows, and what the final forecast learns from them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeps.forecasting.final.fitted import Fitted, Offsets
from sweeps.forecasting.final.intervals import Widths, blend, calibrate, plain_widths, sizes_between_zeros, widths_of
from sweeps.forecasting.final.paths import measured_correlation
from sweeps.forecasting.final.weights import Candidates
from sweeps.forecasting.results import Member
from sweeps.models.forecasts import Quantiles
from sweeps.trainers.forecasting.dataset import Batch, Dataset
from sweeps.trainers.forecasting.records import SQUARED
from sweeps.trainers.forecasting.scoring import Predictor, capped

MAX_VALUES = 600_000  # that are kept of each candidate; past this, evenly spaced windows stand for all
PLAIN_SAYS = POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
SLACK = 0.015  # of the best loss, within which validation cannot tell two of those apart


@dataclass
class Validation:
    dataset: Dataset
    season: int
    size: int  # of a batch
    tick: Callable[[], None]
    split: str = "val"
    forecasts: dict[str, Widths] = field(default_factory=dict)

    def __post_init__(self) -> None:
        windows, shape = self.dataset.splits[self.split], self.dataset.shape
        count = min(len(windows), max(1, MAX_VALUES // (shape.horizon * shape.targets)))
        self.kept = np.linspace(0, len(windows) - 1, count).round().astype(int)
        self.series, origins = windows.locate(self.kept)
        self.truth, self.observed, self.plain, sizes = self._gathered(
            lambda batch, _: [
                batch.truth,
                batch.observed,
                plain_widths(batch, shape, self.season),
                sizes_between_zeros(batch, shape),
            ]
        )
        self.sparse = ~sizes.isnan()
        self.floor = None if self.dataset.floors is None else self._gathered(lambda batch, _: [batch.floor])[0]
        # Windows that are less than a horizon apart share their errors.
        spans = (origins - windows.first[self.series]) // shape.horizon
        self.groups = np.unique(np.stack([self.series, spans]), axis=1, return_inverse=True)[1].ravel()
        self.independent = int(self.groups.max()) + 1
        self.periods = self.independent / len(np.unique(self.series))

    def add(self, name: str, predict: Predictor) -> None:
        if not (found := self.widths(lambda batch, number: widths_of(predict(batch, number)))).centre.isfinite().all():
            raise ValueError("some of its forecasts are not finite")
        self.forecasts[name] = found

    def widths(self, of: Callable[[Batch, int], Widths]) -> Widths:
        return Widths(*self._gathered(lambda batch, number: list(vars(of(batch, number)).values())))

    def residuals(self, widths: Widths) -> np.ndarray:
        """`[2, windows, horizon, targets]`: of the usual windows, and of those with many zeros."""
        return np.stack([widths.residuals(self.truth, self.observed * kind) for kind in (~self.sparse, self.sparse)])

    def candidates(self, metric: str) -> Candidates:
        errors = torch.stack([one.centre - self.truth for one in self.forecasts.values()]) * self.observed
        importance = self.observed
        if metric == "mase":
            importance = self._as_scaled(errors.abs(), self.dataset.naive_errors["val"])
        elif metric == "msse":
            importance = self._as_scaled(errors.square(), self.dataset.naive_squares["val"])
        groups = torch.from_numpy(self.groups)[:, None, None].expand_as(self.truth)
        return Candidates(errors.flatten(1), importance.flatten(), groups.flatten(), squared=metric in SQUARED)

    @np.errstate(invalid="ignore", divide="ignore")
    def _as_scaled(self, losses: Tensor, naive: np.ndarray) -> Tensor:
        """A series whose scaled error is held down for a typical candidate counts for that much less."""
        counts, typical = np.zeros(naive.shape), np.zeros(naive.shape)
        np.add.at(counts, self.series, self.observed.sum(1).numpy())
        np.add.at(typical, self.series, losses.sum(2).median(0).values.numpy())
        scaled = typical / counts / naive
        shares = np.nan_to_num(np.where(scaled > 0, capped(scaled) / scaled, 1) / counts / naive, posinf=0)
        return self.observed * torch.from_numpy(shares[self.series, None]).float() if shares.any() else self.observed

    @torch.no_grad()
    def _gathered(self, work: Callable[[Batch, int], list[Any]]) -> list[Tensor]:
        """In the batches in which they will be scored, so that a random model gets the same noise."""
        parts = []
        for numbers in self.dataset.splits[self.split].in_order(self.size):
            self.tick()
            if (wanted := torch.from_numpy(np.isin(numbers, self.kept))).any():
                parts.append([part[wanted] for part in work(self.dataset.batch(self.split, numbers), int(numbers[0]))])
        return [torch.cat(kind) for kind in zip(*parts, strict=True)]


def calibrated(validation: Validation, members: list[Member], metric: str, median: bool) -> Fitted:
    """The networks' widths are slow to follow a change of volatility, and the plain ones know nothing else.

    The plain ones were not fitted, so they get the largest say that validation has nothing against.
    """
    own = blend([(member.weight, validation.forecasts[member.name]) for member in members], validation.plain)
    importance = validation.candidates("mase" if metric == "msse" else metric).importance

    def fit(say: float, power: float = 0.0) -> tuple[Widths, Offsets]:
        widths = own.drawn_towards(validation.plain, say).in_proportion(validation.floor, power)
        return widths, offsets_of(validation.residuals(widths), validation.independent, median)

    def loss(widths: Widths, offsets: Offsets) -> float:
        usual, sparse = (widths.quantiles(offsets[0] if one is None else one) for one in offsets)
        ends = [torch.where(validation.sparse, sparse.quantile(level), usual.quantile(level)) for level in (0.05, 0.95)]
        return float(Quantiles(ends, (0.05, 0.95)).pinball(validation.truth).flatten() @ importance)

    losses = {say: loss(*fit(say)) for say in PLAIN_SAYS}
    say = max((say for say in PLAIN_SAYS if losses[say] <= min(losses.values()) * (1 + SLACK)), default=0.0)
    power = min(POWERS, key=lambda power: loss(*fit(say, power))) if validation.floor is not None else 0.0
    widths, (offsets, sparse) = fit(say, power)
    correlations = {"final": correlation(validation, widths)}
    return Fitted(offsets, say, correlations, level_power=power, sparse_offsets=sparse)


def offsets_of(residuals: np.ndarray, independent: int, median: bool) -> Offsets:
    """Each kind of window by itself, since their errors have nothing in common."""
    usual, sparse = (partial(calibrate, kind, independent, median) for kind in residuals)
    return usual(), None if np.isnan(residuals[1]).all() else sparse()


def correlation(validation: Validation, widths: Widths) -> Tensor:
    residuals = widths.residuals(validation.truth, validation.observed)
    return measured_correlation(residuals, validation.independent, widths.down + widths.up)
