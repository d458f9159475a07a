"""What a sweep keeps of a backtest: its errors by series, and some stretches for the report to draw."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from sweeps.forecasting.data.baselines import Baselines
from sweeps.forecasting.data.prepare import Prepared
from sweeps.forecasting.results import Excerpt
from sweeps.forecasting.tables.series_ids import as_columns
from sweeps.forecasting.tables.table import Table
from sweeps.forecasting.tables.times import show_time
from sweeps.trainers.forecasting.dataset import Windows
from sweeps.trainers.forecasting.scoring import Predictor, Sums

MAX_CHARTS = 24  # of series times targets
ROWS = 200  # that are forecast, unless the horizon is longer


def excerpts(prepared: Prepared, test: Sums, predictor: Callable[[Baselines], Predictor]) -> list[Excerpt]:
    chosen = _ranked(test)
    return [
        replace(excerpt(prepared, series, predictor, MAX_CHARTS // len(chosen)), standing=standing)
        for series, standing in chosen.items()
    ]


def _ranked(test: Sums) -> dict[int, Any]:
    errors = test.of_each_series()
    by_series = pd.DataFrame(errors["mase" if np.isfinite(errors["mase"]).any() else "mae"]).mean(axis=1)
    order = by_series.dropna().sort_values().index.tolist()
    if len(order) < 2:
        return dict.fromkeys(order, "only")
    typical = {order[len(order) // 2]: "typical"} if len(order) > 2 else {}
    return {order[0]: "best", **typical, order[-1]: "worst"}


@torch.no_grad()
def excerpt(
    prepared: Prepared, series: int, predictor: Callable[[Baselines], Predictor], targets: int = MAX_CHARTS
) -> Excerpt:
    table, encoding, dataset = prepared.table, prepared.encoding, prepared.dataset
    tested, horizon = dataset.splits["test"], dataset.shape.horizon
    count = min(math.ceil(tested.count[series] / horizon), max(1, ROWS // horizon), 8 if horizon > 1 else ROWS)
    first = tested.first + tested.count - 1 - (count - 1) * horizon
    windows = Windows(first, np.where(np.arange(len(first)) == series, count, 0), horizon)
    baselines = prepared.baselines.on(replace(dataset, splits=dataset.splits | {"test": windows}))
    predict = predictor(baselines)
    issued = [predict(baselines.dataset.batch("test", numbers), int(numbers[0])) for numbers in windows.in_order(8)]

    history = min(first[series] - table.starts[series], max(2 * horizon, 16, 2 * min(encoding.season, 24)))
    rows = np.arange(first[series] - history, first[series] + count * horizon)
    mean, deviation = encoding.scales([table.ids[series]])[0].T[..., None]
    values = {"truth": np.stack([table.columns[column.name][rows] for column in encoding.targets])}
    names = ("mean",) if issued[0].is_point else ("mean", "q05", "q95")
    for name, parts in zip(names, zip(*(one.with_interval() for one in issued), strict=True), strict=False):
        band = torch.cat(parts).flatten(0, 1).T.numpy() * deviation + mean
        values[name] = np.pad(band, ((0, 0), (history, 0)), constant_values=np.nan)
    rounded = {
        name: [[float(f"{value:.6g}") for value in row] for row in band[:targets]] for name, band in values.items()
    }
    return Excerpt(table.ids[series], list(map(show_time, table.times[rows])), rounded)


def errors_by_series(table: Table, targets: list[str], val: Sums, test: Sums) -> pd.DataFrame:
    """A row for each series and target. It is of the test windows, or of validation's in a series that has none."""
    tested, validated = (sums.by_series["count"] > 0 for sums in (test, val))
    on_val, on_test = val.of_each_series(), test.of_each_series()
    columns = {
        "target": np.tile(targets, len(table.ids)),
        "split": np.select([tested, validated], ["test", "val"], ""),
        "values": np.where(tested, test.by_series["count"], val.by_series["count"]).astype(int),
        **{name: np.where(tested, on_test[name], on_val[name]) for name in on_test},
    }
    ids = as_columns(table.ids, table.reading.id_columns).iloc[np.arange(len(table.ids)).repeat(len(targets))]
    return ids.reset_index(drop=True).assign(**{name: values.ravel() for name, values in columns.items()})
