"""Forecasts and errors as CSV."""

import pandas as pd

from sweeps.forecasting.tables.numbers import as_text

_AS_IN_THE_TABLE = ("cutoff", "time", "actual")  # so with all their digits


def to_csv(frame: pd.DataFrame) -> str:
    frame = frame.copy()
    for name in frame:
        if name in _AS_IN_THE_TABLE:
            frame[name] = as_text(frame[name])
        elif not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = _inert(frame[name])
    frame.columns = _inert(frame.columns.to_series())
    return frame.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def _inert(text: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    risky = text.str.match(r"[-=+@\t\r]") & ~text.str.fullmatch(r"[-+]?\d+(\.\d+)?")
    return text.mask(risky, "'" + text)
