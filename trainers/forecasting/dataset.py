"""Standardised series, laid end to end, and the windows over them. Only a batch is ever copied out."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from sweeps.models.forecaster import Inputs, Shape
from sweeps.models.forecasts import Forecast, Issued
from sweeps.models.frame import Ridge
from sweeps.trainers.state.moving import HOST


@dataclass(frozen=True)
class Windows:
    """Series `i` has `count[i]` windows. Their first target rows start at `first[i]`, and are `stride` apart."""

    first: np.ndarray
    count: np.ndarray
    stride: int = 1
    stops: np.ndarray | None = None  # the row at which each series' targets are cut off, if some horizons reach it

    @cached_property
    def ends(self) -> np.ndarray:
        return self.count.cumsum()

    @cached_property
    def offsets(self) -> np.ndarray:
        """A window's first target row is its series' offset, plus its number times the stride."""
        return self.first - self.stride * (self.ends - self.count)

    def __len__(self) -> int:
        return int(self.ends[-1])

    def locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The series and the first target row of each numbered window."""
        series = self.ends.searchsorted(numbers, side="right")
        return series, self.offsets[series] + self.stride * numbers

    def locate_all(self) -> tuple[np.ndarray, np.ndarray]:
        return self.locate(np.arange(len(self)))

    def head(self, count: int) -> "Windows":
        return replace(self, count=np.clip(count - self.ends + self.count, 0, self.count))

    def thinned(self, most: int) -> "Windows":
        """About that many at most, evenly spaced, but one for each series that had any."""
        every = -(-len(self) // max(1, most))
        return replace(self, count=-(-self.count // every), stride=self.stride * every)

    def in_order(self, size: int) -> Iterator[np.ndarray]:
        return (np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size))


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    truth: Tensor  # [batch, horizon, targets], zero where missing
    observed: Tensor  # the same shape: one or zero
    floor: Tensor | None = None  # [batch, 1, targets], as in `Dataset`
    weight: Tensor | None = None  # the same shape: of a window's loss

    def __len__(self) -> int:
        return len(self.truth)

    def shapes(self) -> dict[str, list[int]]:
        return {"past": list(self.inputs.past.shape), "targets": list(self.truth.shape)}

    def take(self, rows: slice, device: torch.device) -> "Batch":
        def part(whole: Tensor) -> Tensor:
            return whole[rows].to(device)

        floor, weight = (None if whole is None else part(whole) for whole in (self.floor, self.weight))
        return Batch(self.inputs.mapped(part), part(self.truth), part(self.observed), floor, weight)


@dataclass(frozen=True)
class Dataset:
    shape: Shape
    inputs: np.ndarray  # [rows, inputs], with no holes; the last `shape.future` columns are known ahead
    targets: np.ndarray | None  # [rows, targets], NaN where missing; None if they are the first inputs
    gaps: np.ndarray | None  # [rows]: time since the row before, in typical gaps; None if even
    starts: np.ndarray  # [series]: each one's first row
    deviations: np.ndarray  # [series, targets]: a standardised unit in the data's own units
    splits: dict[str, Windows]
    nowcast: bool = False  # the target is at the look-back's last step, not after it
    ridge: Ridge | None = None
    zeros: np.ndarray | None = None  # [series, targets]: the data's zero, standardised
    floors: np.ndarray | None = None  # [series, targets]: the least that a forecast may be, standardised
    median: bool = False  # whether a distribution's point is its median, and not its mean
    naive_errors: dict[str, np.ndarray] = field(default_factory=dict)  # by split, [series, targets]: MASE's unit
    weights: np.ndarray | None = None  # [series, targets]: of the training loss
    everything: Windows | None = None  # training windows over all rows
    naive_squares: dict[str, np.ndarray] = field(default_factory=dict)  # MSSE's unit, if that is the metric
    floored_until: np.ndarray | None = None  # [series, targets]: its first negative row. Later windows have no floor.

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.inputs, self.targets, self.gaps) if array is not None)

    def batch(self, split: str, numbers: np.ndarray) -> Batch:
        """The numbered windows, on the host."""
        return Gatherer(self, HOST).batch(split, numbers)

    def issue(self, forecast: Forecast, batch: Batch) -> Issued:
        return Issued.of(forecast, self.median, batch.floor)

    def looking_back(self, lookback: int) -> "Dataset":
        """The same windows, with another look-back."""
        same = lookback == self.shape.lookback
        return self if same else replace(self, shape=replace(self.shape, lookback=lookback), ridge=None)

    def training_on_everything(self) -> "Dataset":
        assert self.everything
        return replace(self, splits=self.splits | {"train": self.everything}, ridge=None)


class Gatherer:
    """Copies windows out of a dataset, on a device that then holds its rows. The host's are not copied."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.shape, self.nowcast, self.device = dataset.shape, dataset.nowcast, device
        self.inputs, self.starts = self._put(dataset.inputs), self._put(dataset.starts)
        self.targets = self._put_any(dataset.targets)
        self.gaps = None if dataset.nowcast else self._put_any(dataset.gaps)
        self.zeros, self.floors, self.weights = map(self._put_any, (dataset.zeros, dataset.floors, dataset.weights))
        self.floored_until = self._put_any(dataset.floored_until)
        self.splits = {
            name: (self._put(windows.ends), self._put(windows.offsets), windows.stride, self._put_any(windows.stops))
            for name, windows in dataset.splits.items()
        }

    def batch(self, split: str, numbers: np.ndarray | Tensor) -> Batch:
        """A look-back that starts before its series repeats the first row, and has a mask."""
        shape = self.shape
        series, ahead, beyond = self._locate(split, numbers)
        past, mask = self._lookbacks(ahead[:, 0] + (self.nowcast - shape.lookback), self.starts[series])
        coming = _take(self.inputs, ahead)
        future = coming[..., shape.inputs - shape.future :].contiguous()
        truth = coming[..., : shape.targets] if self.targets is None else _take(self.targets, ahead)
        missing = truth.isnan() if beyond is None else truth.isnan() | beyond

        def own(table: Tensor | None) -> Tensor | None:
            return None if table is None else _take(table, series.unsqueeze(1))

        inputs = Inputs(past, future, None if self.gaps is None else _take(self.gaps, ahead), mask, own(self.zeros))
        floor, weight = (None, own(self.weights)) if split == "train" else (own(self.floors), None)
        if floor is not None and (until := own(self.floored_until)) is not None:
            floor = floor.masked_fill(ahead[:, :1, None] > until, -torch.inf)
        return Batch(inputs, truth.masked_fill(missing, 0), (~missing).float(), floor, weight)

    def count_observed(self, split: str, numbers: np.ndarray | Tensor) -> int | Tensor:
        """The targets that these windows have values for, and at least one."""
        if self.targets is None and self.splits[split][3] is None:
            return len(numbers) * self.shape.horizon * self.shape.targets
        _, ahead, beyond = self._locate(split, numbers)
        missing = _take(self.inputs if self.targets is None else self.targets, ahead)[..., : self.shape.targets].isnan()
        return (~(missing if beyond is None else missing | beyond)).sum().clamp(min=1)

    def numbers(self, numbers: np.ndarray | Tensor) -> Tensor:
        """On the device. They are all that a step uploads, and fit 32 bits."""
        if isinstance(numbers, Tensor):
            return numbers
        return torch.from_numpy(numbers.astype(np.int32)).to(self.device).long()

    def _locate(self, split: str, numbers: np.ndarray | Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Each window's series, its target rows, `[batch, horizon]`, and which are cut off, `[batch, horizon, 1]`."""
        (ends, offsets, stride, stops), numbers = self.splits[split], self.numbers(numbers)
        series = torch.searchsorted(ends, numbers, right=True)
        origins = offsets[series].add(numbers, alpha=stride)
        rows = origins.unsqueeze(1) + torch.arange(self.shape.horizon, device=self.device)
        if stops is None:
            return series, rows, None
        last = stops[series].unsqueeze(1) - 1
        return series, rows.minimum(last), (rows > last).unsqueeze(2)

    def _lookbacks(self, firsts: Tensor, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        lookback = self.shape.lookback
        if firsts.is_cpu and (firsts >= starts).all():  # each is one run of memory, far faster to copy than its rows
            runs = sliding_window_view(self.inputs.numpy(), (lookback, self.inputs.shape[1]))
            return torch.from_numpy(runs[firsts.numpy(), 0]), None
        rows, starts = firsts.unsqueeze(1) + torch.arange(lookback, device=self.device), starts.unsqueeze(1)
        return _take(self.inputs, rows.maximum(starts)), (rows >= starts).unsqueeze(2).float()

    def _put_any(self, array: np.ndarray | None) -> Tensor | None:
        return None if array is None else self._put(array)

    def _put(self, array: np.ndarray) -> Tensor:
        with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and we do not write to them
            return torch.from_numpy(array).to(self.device)


def _take(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
