"""From a spec and its table to all that a sweep needs of the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sweeps.errors import InputError
from sweeps.forecasting.data import split
from sweeps.forecasting.data.baselines import Baselines, fits_classical
from sweeps.forecasting.data.defaults import has_many_zeros, resolve, with_table_defaults
from sweeps.forecasting.data.encoding import Encoding
from sweeps.forecasting.data.fitting import fit_encoding
from sweeps.forecasting.data.grid import check_absent, on_grid, settled
from sweeps.forecasting.data.mase import naive_errors
from sweeps.forecasting.data.synthetic import example_table
from sweeps.forecasting.results import TableFacts
from sweeps.forecasting.spec.defaults import Outline, with_default_search
from sweeps.forecasting.spec.schema import Data, ForecastSpec
from sweeps.forecasting.tables.frequency import Frequency, as_numbers
from sweeps.forecasting.tables.table import Table, read_table
from sweeps.trainers.forecasting.dataset import Dataset, Windows
from sweeps.trainers.forecasting.ridge import fit_regression, fit_ridge

MAX_WEIGHT = 100  # of a series in the loss, against the median one


@dataclass(frozen=True)
class Prepared:
    spec: ForecastSpec  # with nothing left to a default that depends on the data
    as_read: Table
    table: Table  # on its grid
    encoding: Encoding
    dataset: Dataset

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines(self.table, self.encoding, self.dataset, fit_regression(self.dataset))

    def facts(self) -> TableFacts:
        data, table = self.spec.data, self.table
        return TableFacts(
            table.name,
            len(table.times),
            len(table.ids),
            str(table.frequency),
            data.targets,
            data.inputs,
            self.encoding.shape.lookback,
            self.encoding.horizon,
            {part: len(windows) for part, windows in self.dataset.splits.items()},
            table.notes,
            self.encoding.season,
        )


def prepare(
    spec: ForecastSpec, source: Table | pd.DataFrame | None = None, encoding: Encoding | None = None
) -> Prepared:
    """`source` stands in for the spec's data file. A sweep that goes on passes the `encoding` it began with."""
    if isinstance(source, Table):
        table = source
    else:
        table = settled(read_table(spec.data.path or example_table() if source is None else source, spec.data))
    if source is None and not spec.data.path:
        table.name = "the synthetic example"
    table = on_grid(as_read := table)
    shares = split.cut(table, spec.data.split.model_copy(update={"horizons": None}))
    spec = spec.model_copy(update={"data": resolve(spec.data, table, shares)})
    for name in () if encoding else spec.data.targets:
        check_absent(as_read, name)
    spec = spec if encoding else with_table_defaults(spec, table)
    data = spec.data
    edges = split.cut(table, data.split, data.horizon or 0)
    training = split.rows_in(edges[:, 0], edges[:, 1], len(table.times))
    if not encoding and not table.frequency.even:
        table.frequency = _by_training_gaps(table, training)
    windows = split.windows(table, edges, data)
    for index, part in enumerate(split.PARTS):
        stops = np.where(windows[part].count, edges[:, index + 1], 0)
        rows = split.rows_in(windows[part].first, stops, len(table.times))
        for name in data.targets:
            if np.isnan(table.columns[name][rows]).all():
                raise InputError(
                    f'{table.name}: the target "{name}" has no value in the {part} part. Change data.split.'
                )

    least = int(split.least_history(table, data).min())
    median = spec.metric in ("mae", "mase")
    encoding = encoding or fit_encoding(table, data, training, least, median).knowing(table, windows["test"])
    table.notes += [note for column in encoding.inputs + encoding.ahead for note in column.unknown(table, ~training)]
    table.notes += _unscored(data, windows)
    dataset = encoding.dataset(table, windows)
    dataset = replace(
        dataset,
        weights=_loss_weights(table, encoding, dataset, edges[:, 1]) if spec.metric == "mase" else None,
        naive_squares=encoding.naive_errors(table, windows, power=2) if spec.metric == "msse" else {},
        everything=split.windows_between(table, data, table.starts, table.stops, training=True),
    )
    name = spec.name or (Path(data.path).name.partition(".")[0] if data.path else "example" if source is None else "")
    spec = with_default_search(
        spec.model_copy(update={"name": name or "sweep"}), _outline(table, encoding, dataset, edges[:, 1])
    )
    if not fits_classical(dataset):
        table.notes.append(
            "Theta and ETS are not scored as baselines, since validation or the test has too many values for them."
        )
    return Prepared(spec, as_read, table, encoding, replace(dataset, ridge=fit_ridge(dataset)))


def _outline(table: Table, encoding: Encoding, dataset: Dataset, stops: np.ndarray) -> Outline:
    scalable = dataset.shape.autoregressive and table.frequency.even
    panel = len(table.ids) > 1 and dataset.shape.autoregressive
    positive = all(one.non_negative for one in encoding.targets)
    positive = positive and not has_many_zeros(table, [one.name for one in encoding.targets], stops)
    windows, even = len(dataset.splits["train"]), table.frequency.even
    return Outline(windows, panel, scalable, even, bool(encoding.cycles), positive, bool(encoding.ahead))


def _unscored(data: Data, windows: dict[str, Windows]) -> list[str]:
    val, test = (windows[part].count == 0 for part in ("val", "test"))
    if data.split.by == "series" or not (val | test).any():
        return []
    lacking = {"a validation window": val.sum(), "a test window": test.sum()}
    listed = " and ".join(f"{count:,} for {what}" for what, count in lacking.items() if count)
    return [f"Of the {len(val):,} series, some are too short to be scored: {listed}. They are forecast all the same."]


def _loss_weights(table: Table, encoding: Encoding, dataset: Dataset, stops: np.ndarray) -> np.ndarray | None:
    """Each series counts in the loss as it does in MASE."""
    names = [column.name for column in encoding.targets]
    weights = dataset.deviations / naive_errors(table, names, encoding.season, stops, stops)
    if np.isnan(weights).all():
        return None
    usual = np.nanmedian(weights)
    return (np.nan_to_num(weights, nan=usual) / usual).clip(max=MAX_WEIGHT).astype(np.float32)


def _by_training_gaps(table: Table, training: np.ndarray) -> Frequency:
    """The typical gap scales an input, so like any scale it must not depend on later rows."""
    gaps = np.diff(as_numbers(table.times))[training[1:] & table.same_series]
    return replace(table.frequency, step=float(np.median(gaps))) if len(gaps) else table.frequency
