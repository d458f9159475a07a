"""The forecasts that need no training. A model has to beat them, and they may join the final forecast."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from sweeps.forecasting.data import classical
from sweeps.forecasting.data.encoding import Encoding
from sweeps.forecasting.tables.table import Table
from sweeps.models.forecasts import Issued, Point
from sweeps.trainers.forecasting.dataset import Batch, Dataset
from sweeps.trainers.forecasting.ridge import Regression
from sweeps.trainers.forecasting.scoring import Predictor, evaluate
from sweeps.trainers.reports import Evaluation

NAMES = ("last_value", "seasonal", "ridge", *classical.METHODS)
MAX_CLASSICAL_VALUES = 20_000_000  # in a split's windows, which Theta and ETS forecast all at once


def fits_classical(dataset: Dataset) -> bool:
    windows = max(len(dataset.splits[part]) for part in ("val", "test"))
    return windows * dataset.shape.horizon * dataset.shape.targets <= MAX_CLASSICAL_VALUES


@dataclass(frozen=True)
class Baselines:
    """Those of one table's windows."""

    table: Table
    encoding: Encoding
    dataset: Dataset
    regression: Regression | None
    _classical: dict[tuple[str, str], Tensor] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        names = [name for name in NAMES if name != "intermittent" or self.dataset.naive_squares]
        return [name for name in names if name not in classical.METHODS or fits_classical(self.dataset)]

    def label(self, name: str) -> str:
        if name != "ridge" and not self.dataset.shape.autoregressive:
            return "training mean"
        season = self.encoding.season
        seasonal = f"seasonal ({season if season > 1 else 'none'})"
        return {"last_value": "last value", "seasonal": seasonal, "theta": "Theta", "ets": "ETS"}.get(name, name)

    def predictor(self, name: str, split: str) -> Predictor:
        """It takes the split's windows in order."""

        def predict(batch: Batch, number: int) -> Issued:
            return self.dataset.issue(Point(self._forecast(name, split, batch, number)), batch)

        return predict

    def scored(self, name: str, split: str, metric: str) -> Evaluation:
        """On the very windows that the models get."""
        shape, view = self.dataset.shape, self.dataset if name == "ridge" else self.dataset.looking_back(1)
        size = max(1, 2_000_000 // ((shape.lookback + shape.horizon) * shape.inputs))
        return evaluate(self.predictor(name, split), view, split, metric, size)

    def _forecast(self, name: str, split: str, batch: Batch, number: int) -> Tensor:
        shape = self.dataset.shape
        if name == "ridge":
            assert self.regression
            return self.regression.forecast(batch.inputs, shape)
        if not shape.autoregressive:
            return torch.zeros_like(batch.truth)
        if name in classical.METHODS:
            return self._fitted(name, split)[number : number + len(batch)]
        series, origins = self.dataset.splits[split].locate(number + np.arange(len(batch)))
        period = self.encoding.season if name == "seasonal" else 1
        rows = origins[:, None] - period + np.arange(shape.horizon) % period
        rows = np.where(rows < self.dataset.starts[series, None], origins[:, None] - 1, rows)
        return torch.from_numpy(self.dataset.inputs[:, : shape.targets][rows])

    def _fitted(self, method: classical.Method, split: str) -> Tensor:
        if (method, split) not in self._classical:
            encoding, windows = self.encoding, self.dataset.splits[split]
            names = [column.name for column in encoding.targets]
            values = classical.forecast(method, self.table, names, windows, encoding.horizon, encoding.season)
            scales = encoding.scales(self.table.ids)[windows.locate_all()[0], None]
            standardised = np.nan_to_num((values - scales[..., 0]) / scales[..., 1])  # with no history, the mean
            self._classical[method, split] = torch.from_numpy(standardised.astype(np.float32))
        return self._classical[method, split]

    def on(self, dataset: Dataset) -> "Baselines":
        """Other windows of the same table."""
        return self if dataset is self.dataset else replace(self, dataset=dataset, _classical={})
