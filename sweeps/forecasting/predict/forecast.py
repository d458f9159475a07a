"""Forecasts in the data's own units."""

import numbers
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sweeps.errors import ForecastWarning, InputError
from sweeps.forecasting.data.baselines import Baselines
from sweeps.forecasting.final import paths
from sweeps.forecasting.predict import doubts
from sweeps.forecasting.predict.final import Model
from sweeps.forecasting.predict.history import as_trained, check_ranges, last_windows
from sweeps.forecasting.tables.series_ids import as_columns
from sweeps.forecasting.tables.table import Table, read_table
from sweeps.models.forecasts import Gaussian, Issued, Quantiles, Samples
from sweeps.models.noise import derive_seed
from sweeps.trainers.forecasting.dataset import Batch, Windows

MAX_SAMPLES, MAX_QUANTILES = 10_000, 1_000
SPLIT = "test"  # what the windows to forecast are called


@dataclass(frozen=True)
class Extras:
    """The columns that were asked for, beyond the forecast and its 90% interval."""

    samples: int = 0
    levels: tuple[float, ...] = ()

    @staticmethod
    def of(samples: int, quantiles: str | float | Iterable[float] | None) -> "Extras":
        if not 0 <= samples <= MAX_SAMPLES:
            raise InputError(f"--samples must be between 0 and {MAX_SAMPLES:,}.")
        if isinstance(quantiles, str):
            quantiles = quantiles.replace(",", " ").split()  # type: ignore[assignment]
        given = [quantiles] if isinstance(quantiles, numbers.Real) else [] if quantiles is None else list(quantiles)  # type: ignore[arg-type]
        levels = pd.to_numeric(pd.Series(given, dtype=object), errors="coerce").round(10)
        if (wrong := ~levels.between(0, 1, inclusive="neither")).any():
            raise InputError(
                f'--quantiles: "{given[wrong.argmax()]}" is not between 0 and 1. Write them like 0.1,0.5,0.975.'
            )
        if len(levels) > MAX_QUANTILES:
            raise InputError(f"--quantiles takes at most {MAX_QUANTILES:,}.")
        return Extras(samples, tuple(sorted(set(levels) - {0.05, 0.95})))

    @property
    def names(self) -> list[str]:
        percents = (f"{100 * level:011.8f}".rstrip("0").removesuffix(".") for level in (0.05, 0.95, *self.levels))
        return ["forecast", *(f"q{text}" for text in percents), *(f"sample_{n + 1}" for n in range(self.samples))]


def forecast(
    trained: Model,
    source: str | Path | pd.DataFrame,
    samples: int = 0,
    quantiles: str | float | Iterable[float] | None = None,
) -> pd.DataFrame:
    """One row for each series, future time and target."""
    extras = Extras.of(samples, quantiles)
    return warned(forecast_table(trained, read_table(source, trained.description.reading), extras, doubting=True))


def forecast_table(model: Model, table: Table, extras: Extras | None = None, doubting: bool = False) -> pd.DataFrame:
    table, windows, left_out = last_windows(as_trained(table, model.encoding), model.encoding)
    if doubting:
        check_ranges(table, model.encoding, windows)
    forecasts = Forecasts(model, table, windows, extras or Extras())
    for batch in windows.in_order(model.batch_size):
        forecasts.add(forecasts.dataset.batch(SPLIT, batch), int(batch[0]))
    return forecasts.frame(left_out)


def warned(frame: pd.DataFrame) -> pd.DataFrame:
    for message in frame.attrs["warnings"]:
        warnings.warn(message, ForecastWarning, stacklevel=4)  # the caller of the API
    return frame


class Forecasts:
    """Gathers a model's forecasts of a table's windows, in their order."""

    def __init__(self, model: Model, table: Table, windows: Windows, extras: Extras) -> None:
        self.model, self.table, self.windows, self.extras = model, table, windows, extras
        self.encoding = model.encoding.knowing(table, windows)
        self.dataset = self.encoding.dataset(table, {SPLIT: windows})
        self.baselines = Baselines(table, self.encoding, self.dataset, None)
        self.predict = model.predictor(self.baselines, SPLIT)
        self._parts: list[Tensor] = []
        self._floors: list[Tensor] = []

    @torch.no_grad()
    def add(self, batch: Batch, number: int) -> Issued:
        """`number` is that of the batch's first window."""
        issued = self.predict(batch, number)
        if issued.is_point and self.extras != Extras():
            flag = "--samples" if self.extras.samples else "--quantiles"
            raise InputError(f"{flag}: this model gives a point forecast, and has no distribution to draw from.")
        columns = [*issued.with_interval(), *map(issued.quantile, self.extras.levels)]
        if self.extras.samples:
            columns += issued.floored(self._paths(issued, batch, number)[: self.extras.samples])
        self._parts.append(torch.stack(columns, dim=-1))
        self._floors += [] if batch.floor is None else [batch.floor]
        return issued

    def _paths(self, issued: Issued, batch: Batch, number: int) -> Tensor:
        if isinstance(issued.distribution, Gaussian | Quantiles):
            seed = derive_seed("samples", number)
            return paths.sample(issued.distribution, self.model.correlation, self.extras.samples, seed)
        found: list[Tensor] = []
        while len(found) < self.extras.samples:
            again = self.predict(batch, derive_seed(number, len(found))).distribution
            assert isinstance(again, Samples)
            found += again.paths.chunk(2)[0] if again.mirrored else again.paths  # independent ones only
        return torch.stack(found)

    def frame(self, warnings: list[str]) -> pd.DataFrame:
        """One row for each window, step and target. `attrs["notes"]` has all there is to say, warnings included."""
        table, encoding, windows, names = self.table, self.encoding, self.windows, self.extras.names
        shape, (series, origins) = encoding.shape, windows.locate_all()
        scales, standardised = encoding.scales(table.ids)[series, None, :, None], torch.cat(self._parts).numpy()
        values = standardised * scales[..., 1] + scales[..., 0]
        if self._floors:  # where rounding would leave a trace either side of zero
            floors = torch.cat(self._floors).numpy()[..., None]
            values = np.where(standardised <= floors, 0, np.maximum(values, np.where(np.isfinite(floors), 0, -np.inf)))
        rows = origins[:, None] + np.arange(shape.horizon)
        ids = as_columns(table.ids, table.reading.id_columns).iloc[series.repeat(shape.horizon * shape.targets)]
        keys = ids.reset_index(drop=True).assign(
            time=time_column(table, rows.repeat(shape.targets)),
            target=[column.name for column in encoding.targets] * rows.size,
        )
        frame = pd.concat([keys, pd.DataFrame(values.reshape(-1, len(names)), columns=names)], axis=1)
        warnings = [
            *warnings,
            *doubts.unknown_categories(table, encoding, windows),
            *doubts.far_outside(table, encoding, series, values[..., 0]),
        ]
        frame.attrs = {"trial": self.model.trial, "notes": table.notes + warnings, "warnings": warnings}
        return frame


def time_column(table: Table, rows: np.ndarray) -> pd.Series:
    times = pd.Series(table.times[rows])
    if table.utc:
        return times.dt.tz_localize("UTC")
    return times.astype(int) if not table.frequency.dated and (times % 1 == 0).all() else times
