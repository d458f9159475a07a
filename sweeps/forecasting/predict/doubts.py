"""Reasons to doubt a forecast that was made without an error."""

import numpy as np

from sweeps.forecasting.data.encoding import Encoding
from sweeps.forecasting.tables.table import Table
from sweeps.trainers.forecasting.dataset import Windows

FAR = 10  # times


def unknown_categories(table: Table, encoding: Encoding, windows: Windows) -> list[str]:
    """Among the rows that the windows read."""
    series, origins = windows.locate_all()
    ends = origins + (encoding.horizon == 0)
    starts = np.maximum(table.starts[series], ends - encoding.lookback)
    found = []
    for columns, stops in ((encoding.inputs, ends), (encoding.ahead, ends + encoding.horizon)):
        if texts := [column for column in columns if column.categories is not None]:
            size = len(table.times) + 1
            read = (np.bincount(starts, minlength=size) - np.bincount(stops, minlength=size)).cumsum()[:-1] > 0
            found += [note for column in texts for note in column.unknown(table, read)]
    return found


def far_outside(table: Table, encoding: Encoding, series: np.ndarray, means: np.ndarray) -> list[str]:
    """`means: [windows, horizon, targets]` in the data's own units; `series` is each window's.

    A forecast is far out when it misses its series' range by ten times that range's width, and is also ten times
    larger or smaller than the nearest value. A flat series has no width, and one that touches zero no ratio.
    """
    found = []
    for column, forecasts in zip(encoding.targets, means.transpose(2, 0, 1), strict=True):
        low, high = (end.reduceat(table.columns[column.name], table.starts)[series, None] for end in (np.fmin, np.fmax))
        nearest = forecasts.clip(low, high)
        alike = (
            (forecasts * nearest > 0) & (abs(nearest) / FAR <= abs(forecasts)) & (abs(forecasts) <= FAR * abs(nearest))
        )
        far = (abs(forecasts - nearest) > FAR * (high - low)) & ~alike
        if far.any():
            window, step = np.unravel_index(np.where(far, abs(forecasts - nearest), 0).argmax(), far.shape)
            name, affected = table.ids[series[window]], np.isin(np.arange(len(table.ids)), series[far.any(1)])
            pooled = table.reading.id and name not in (column.by_series or {})
            found.append(
                f'The forecast of "{column.name}"{f" for {table.named(affected)}" if table.reading.id else ""} is '
                f"far outside its own range. {f'For {name!r} it' if affected.sum() > 1 else 'It'} reaches "
                f"{forecasts[window, step]:,.4g}, where the values lie from {low[window, 0]:,.4g} to "
                f"{high[window, 0]:,.4g}. Do not trust it."
                + (" That series has no scale of its own, and took the panel's pooled one." if pooled else "")
            )
    return found
