"""Checks a spec against its table, and fills in what it leaves to that. A stored spec has it all written out."""

import math

import numpy as np

from sweeps.errors import InputError
from sweeps.forecasting.data import split
from sweeps.forecasting.final.intervals import MANY_ZEROS
from sweeps.forecasting.spec.schema import Data, ForecastSpec, Split
from sweeps.forecasting.tables.table import Table
from sweeps.models.settings import Values

MAX_LOOKBACK = 512
MAX_CALENDAR_ROWS = 2_000_000  # past this, calendar inputs would multiply a worker's memory
ENOUGH_HORIZONS, ENOUGH_ROWS = 400, 4000  # over a whole panel, to validate on


def resolve(data: Data, table: Table, edges: np.ndarray) -> Data:
    def columns(names: list[str], key: str) -> list[str]:
        return list(dict.fromkeys(table.column(name, f"data.{key}") for name in names))

    ahead = columns(data.known_ahead, "known_ahead")
    targets = columns(data.targets, "targets") or columns([_only_target(table, [*ahead, *data.inputs])], "targets")
    inputs = columns(data.inputs, "inputs") or targets
    if ahead and data.absent == "zero":
        raise InputError(
            f'data.known_ahead: "{ahead[0]}" is not known for the rows that were left out, and a model would learn '
            "that its having a value means a sale. Give the table a row for every time, and leave out data.absent."
        )
    for name in targets:
        if name not in table.numeric:
            example = next(filter(None, table.columns[name]), "")
            raise InputError(f'{table.name}: the target "{name}" holds text, such as "{example}", and not numbers.')
        if name in ahead:
            raise InputError(f'data.known_ahead: "{name}" is a target. If it were known, it would need no forecast.')
        if data.horizon == 0 and name in inputs:
            raise InputError(f'With horizon 0 the target "{name}" cannot be an input. Name the inputs with --input.')

    _, val, test = typical_sizes(edges)
    season = data.season or table.frequency.season or 1
    horizon = max(1, min(season, 48, min(val, test) // 3)) if data.horizon is None else data.horizon
    return data.model_copy(
        update={
            "time": table.reading.time,
            "id": table.reading.id,
            "targets": targets,
            "inputs": inputs,
            "known_ahead": ahead,
            "horizon": horizon,
            "season": season,
            "calendar": len(table.times) <= MAX_CALENDAR_ROWS if data.calendar is None else data.calendar,
        }
    )


def typical_sizes(edges: np.ndarray) -> list[int]:
    """Of each part, among the series that have it."""
    return [int(np.median(sizes[sizes > 0])) if sizes.any() else 0 for sizes in np.diff(edges).T]


def _only_target(table: Table, others: list[str]) -> str:
    def is_counter(name: str) -> bool:
        return bool((np.diff(table.columns[name]) == 1).all())

    numeric = [name for name in table.numeric if name not in table.booleans] or table.numeric
    candidates = [name for name in numeric if name not in others] or numeric
    candidates = [name for name in candidates if not is_counter(name)] or candidates
    if table.problems and len(candidates) < 2:
        raise InputError(f"{table.name}: {next(iter(table.problems.values()))}")
    if len(candidates) != 1:
        listed = ", ".join(candidates[:30]) or "none"
        raise InputError(f"Say which column to forecast with --target. The numeric columns of {table.name}: {listed}.")
    return candidates[0]


def has_many_zeros(table: Table, targets: list[str], stops: np.ndarray) -> bool:
    """Whether some series has, before its stop. Its median then lies far below its mean."""
    rows = split.rows_in(table.starts, stops, len(table.times))
    zeros = np.array([np.add.reduceat(rows & (table.columns[name] == 0), table.starts, dtype=int) for name in targets])
    return bool((zeros >= np.maximum(MANY_ZEROS * (stops - table.starts), 3)).any())


def with_table_defaults(spec: ForecastSpec, table: Table) -> ForecastSpec:
    """`spec.data` has been resolved."""
    data, panel = spec.data, len(table.ids) > 1
    assert data.horizon is not None
    data = data.model_copy(update={"split": _split(data.split, table, max(1, data.horizon))})
    by_window = panel and set(data.targets) <= set(data.inputs)
    models = {name: _scaling_windows(block) if by_window else block for name, block in spec.models.items()}
    all_by_window = by_window and all(
        block.get("scale_windows") is block.get("mask") is True for block in models.values()
    )
    lookback = data.lookback or _lookback(data, table, all_by_window, searched=not models)
    scale = data.scale or ("every" if by_window and data.split.by == "time" else "series")
    chosen = data.horizon == 0 or "metric" in spec.model_fields_set
    zeros = has_many_zeros(table, data.targets, split.cut(table, data.split, data.horizon or 0)[:, 1])
    return spec.model_copy(
        update={
            "data": data.model_copy(update={"lookback": lookback, "scale": scale}),
            "models": models,
            "metric": spec.metric if chosen else "msse" if zeros else "mase" if panel else "mse",
        }
    )


def _split(written: Split, table: Table, horizon: int) -> Split:
    """A large panel needs few windows of each series, and is better off training on its latest rows."""
    if written != Split():
        return written
    if len(table.ids) > 1:
        horizons = math.ceil(max(ENOUGH_HORIZONS, ENOUGH_ROWS / horizon) / len(table.ids))
        return written.model_copy(update={"horizons": horizons})
    too_short = min(typical_sizes(split.cut(table, written))[1:]) < horizon
    return written.model_copy(update={"horizons": 1}) if too_short else written


def _scaling_windows(block: Values) -> Values:
    """Not a plug-in, nor a block that has said what it is to see of the level."""
    if block.keys() & {"class", "subtract_last", "show_last"}:
        return block
    return {"scale_windows": True, "mask": True} | block


def _lookback(data: Data, table: Table, masked: bool, searched: bool) -> int | Values:
    """Ten seasons, such as ten days of hours, as far as the series are long enough."""
    season, horizon = data.season or 1, data.horizon or 0
    train = typical_sizes(split.cut(table, data.split, horizon))[0]
    wanted = min(max(10 * season if season > 1 else 32, 2 * horizon), MAX_LOOKBACK)
    if masked:
        room = max(int(np.median(table.lengths)) // 2, 2 * horizon, 2 * season, 4)
        most = MAX_LOOKBACK
    else:
        room = max(train // 4, min(4, train - max(horizon, 1)), min(season, train // 2) if searched else 1)
        most = min(max(room, train // 3), MAX_LOOKBACK)

    def in_seasons(steps: float) -> int:
        return season * math.floor(steps / season + 1e-9) if steps > season else max(1, math.floor(steps))

    middle = in_seasons(min(wanted, room))
    if not searched:
        return middle
    factors = (0.7, 1, 1.4) if masked else (0.3, 0.7, 1.4)  # one long series differs more in what it needs
    values = sorted({in_seasons(min(factor * middle + season / 2, most)) for factor in factors})
    return {"values": values} if len(values) > 1 else middle
