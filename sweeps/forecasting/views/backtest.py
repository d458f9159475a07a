"""The scores that `backtest` ends with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console

from sweeps.forecasting.results import whole_final
from sweeps.record.state import State
from sweeps.views.console import plain_table
from sweeps.views.wording import counted, number, printable

if TYPE_CHECKING:
    import pandas as pd

MAX_TARGETS = 20


def print_scores(console: Console, backtest: pd.DataFrame, state: State) -> None:
    trial, scores, own_units = (backtest.attrs[key] for key in ("trial", "scores", "own_units"))
    span = f"from {backtest['time'].min()} to {backtest['time'].max()}"
    who = f"Trial {trial}" if trial else "The final forecast"
    console.print(f"{who}: {counted(backtest.attrs['cutoffs'], 'cut-off')}, forecasting {span}.", soft_wrap=True)
    table = plain_table("standardised", *(f">{name}" for name in scores))
    table.add_row("this backtest", *map(number, scores.values()))
    if test := state.trials[trial].test if trial else (final := whole_final(state)) and final.test:
        table.add_row("the sweep's test, at stride 1", *(number(test.scores.get(name)) for name in scores), style="dim")
    own = plain_table("in the data's units", ">mae", ">rmse", ">bias")
    for target, errors in list(own_units.items())[:MAX_TARGETS]:
        own.add_row(printable(target), *map(number, errors.values()))
    for part in (table, own):
        console.line()
        console.print(part)
    if len(own_units) > MAX_TARGETS:
        console.print(f"and {counted(len(own_units) - MAX_TARGETS, 'more target')}")
