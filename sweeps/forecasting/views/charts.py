"""The report's charts of forecasts."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sweeps.forecasting.results import Excerpt, TableFacts, breakdown, chosen_final, result_of, whole_final
from sweeps.record.state import State
from sweeps.report.charts import GREY, PALETTE, colour
from sweeps.report.drawing import Chart
from sweeps.trainers.reports import Evaluation

FINAL = "#5e3c99"
_FIRST_TICKS = ["", "%Y", "%-d %b", "%-d %b", "%H:%M", "%H:%M"]  # of a year, a month, a day and so on
_STANDINGS = {"best": ", the best series", "typical": ", a typical series", "worst": ", the worst series", "only": ""}


def backtest(state: State, facts: TableFacts) -> list[Chart]:
    """Of what `predict` serves."""
    excerpts = final.excerpts if (final := chosen_final(state)) else []
    return [chart for one in excerpts for chart in _forecasts(one, facts, _STANDINGS[one.standing], FINAL)]


def winners(state: State, facts: TableFacts, targets: int | None = None) -> list[Chart]:
    found: list[Chart] = []
    for trial in list(state.winners().values())[: len(PALETTE)]:
        if excerpt := result_of(trial, Excerpt):
            each = _forecasts(excerpt, facts, f": trial {trial.id} ({trial.block})", colour(state, trial.block))
            found += each[: 1 if found else targets]
    return found


def _forecasts(shown: Excerpt, facts: TableFacts, whose: str, tint: str) -> list[Chart]:
    """One for each target that the journal has."""
    series = f" of {shown.series}" if shown.series else ""
    charts = []
    for index, target in enumerate(facts.targets[: len(shown.values["truth"])]):
        values = {name: np.array(band[index], float) for name, band in shown.values.items()}
        charts.append(
            Chart(f"{target}{series}{whose}", partial(_draw, shown.times, values, facts.horizon, tint), 2.2, True)
        )
    return charts


def _draw(spelt: list[Any], values: dict[str, np.ndarray], horizon: int, tint: str, axes: Axes) -> None:
    times = np.array(spelt, "datetime64[us]" if isinstance(spelt[0], str) else float)
    first, marker = int(np.isnan(values["mean"]).argmin()), "." if len(times) < 40 else ""
    axes.plot(times, values["truth"], color="black", linewidth=1, label="actual", marker=marker)
    length = horizon if horizon > 1 else len(times)
    for start in range(first, len(times), length):
        part, hidden = slice(start, start + length), "" if start == first else "_"
        axes.plot(times[part], values["mean"][part], color=tint, label=f"{hidden}forecast", marker=marker)
        if "q05" in values:
            low, high = values["q05"][part], values["q95"][part]
            axes.fill_between(times[part], low, high, color=tint, alpha=0.2, linewidth=0, label=f"{hidden}90% interval")
    axes.margins(x=0 if len(times) > 100 else 0.01)
    if times.dtype.kind == "M":
        # The formatter's own note has the last tick's date, which may lie in the next year.
        ticks = dates.AutoDateLocator(minticks=3, maxticks=int(1.3 * axes.figure.get_figwidth()) + 1)  # type: ignore[union-attr]
        axes.xaxis.set_major_locator(ticks)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks, show_offset=False, zero_formats=_FIRST_TICKS))
        axes.set_xlabel(
            " to ".join(dict.fromkeys(f"{day.day} {day:%b} {day.year}" for day in pd.to_datetime(times[[0, -1]])))
        )


def errors(state: State) -> list[Chart]:
    """By the steps ahead, through the test rows, and of the intervals."""
    final, metric = whole_final(state), state.sweep.ranking
    tested = [("final forecast", FINAL, final.test)] if final and final.test and not final.as_scored else []
    tested += [(f"{t.id} {t.block}", colour(state, t.block), t.test) for t in state.winners().values() if t.test]
    if not tested:
        return []
    strongest = sorted(state.sweep.distinct_baselines, key=lambda one: metric.of(one.test.scores))[:2]

    def lines(field: str, across: str, up: str, axes: Axes) -> None:
        def plot(test: Evaluation, **style: Any) -> None:
            values = getattr(breakdown(test), field)
            axes.plot(np.arange(1, len(values) + 1), values, marker="o" if len(values) < 8 else "", **style)

        for label, tint, test in tested:
            plot(test, color=tint, label=label)
        top = axes.get_ylim()[1]
        for baseline, dashes in zip(strongest, ("--", ":"), strict=False):
            plot(baseline.test, color=GREY, linestyle=dashes, label=baseline.label)
        # A hopeless baseline may leave the chart, or it would flatten all that matters.
        axes.set(xlabel=across, ylabel=f"test {up}", ylim=(0, min(axes.get_ylim()[1], 2.5 * top)))
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))

    def calibration(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        for label, tint, test in tested:
            if pairs := breakdown(test).calibration:
                axes.plot(*zip(*pairs, strict=True), "o-", color=tint, markersize=4, label=label)
        axes.set(xlabel="central interval", ylabel="share of values inside")

    charts = [Chart("Error by horizon step", partial(lines, "mse_by_step", "steps ahead", "MSE"))]
    if any(trial.test and breakdown(trial.test).calibration for trial in state.winners().values()):
        charts.append(Chart("Calibration: honest intervals follow the diagonal", calibration))
    if TableFacts.of(state.sweep).series == 1 and len(breakdown(tested[0][2]).blocks) > 2:
        name = {"mase": "mae", "msse": "mse"}.get(metric.name, metric.name).upper()
        charts.append(Chart("Error through the test rows", partial(lines, "blocks", "equal stretches, in order", name)))
    return charts
