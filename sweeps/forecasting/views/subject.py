"""What the summary and the report say of a forecasting sweep."""

from typing import Any

from sweeps.forecasting.results import (
    ERRORS,
    NoFinal,
    Parity,
    TableFacts,
    by_target,
    chosen_final,
    has_current_final,
    result_of,
    whole_final,
)
from sweeps.forecasting.views.baselines import against_baselines
from sweeps.forecasting.views.final import final_json, final_lines, served
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.views.subject import Subject
from sweeps.views.wording import command, counted, one_line


def data_line(facts: TableFacts, lookback: str | None = None) -> str:
    series = f" in {counted(facts.series, 'series')}" if facts.series > 1 else ""
    return one_line(
        f"{', '.join(facts.targets)} from {facts.name}: {counted(facts.rows, 'row')}{series}, "
        f"{facts.frequency}; look-back {lookback or f'up to {facts.lookback}'}, horizon {facts.horizon}",
        limit=400,
    )


def _lookbacks(state: State, longest: int) -> str | None:
    """Those that its trials have used."""
    if not any("data.lookback" in axes for axes in state.sweep.blocks.values()):
        return str(longest)
    used = sorted({trial.config["data"].get("lookback", longest) for trial in state.trials.values()})
    return " to ".join(map(str, dict.fromkeys((used[0], used[-1])))) if used else None


def subject(folder: Folder, state: State) -> Subject:
    blend, blend_lost = final_lines(state)
    comparisons, lost = against_baselines(state, bool(blend))
    checks = [(trial, found) for trial in state.winners().values() if (found := result_of(trial, Parity))]
    alarms = [
        f"Do not trust the scores of trial {trial.id} ({trial.block}): predict does not give the forecasts that "
        f"were scored, so its block ranks last. {check.detail}"
        for trial, check in checks
        if check.alarming
    ]
    notes = [
        f"Whether predict gives trial {trial.id}'s scored forecasts was not checked. {check.detail}"
        for trial, check in checks
        if check.outcome == "skipped"
    ]
    if same := ", ".join(trial.id for trial, check in checks if check.outcome == "same"):
        notes.append(f"Checked for {same}: from the raw table, predict gives the forecasts that were scored.")
    steps = {"forecast": command("predict", folder), "check it": command("backtest", folder, "--out", "backtest.csv")}
    line = data_line(facts := TableFacts.of(state.sweep), _lookbacks(state, facts.lookback))
    if chosen := chosen_final(state):
        notes, alarms = notes + chosen.notes, alarms + chosen.warnings
        if chosen.trials < state.revision:
            notes.append("The final forecast is from before the search went on.")
    if (failed := result_of(state, NoFinal)) and failed.trials == state.revision and not has_current_final(state):
        lacking = "no new final forecast" if chosen else "no final forecast, so predict serves the best trial"
        alarms.append(f"There is {lacking}. {failed.why} To try again: {command('resume', folder)}")
    if final := whole_final(state):
        steps["errors"] = str(folder.path / ERRORS)
    winners = {
        trial.id: {
            "own_units": trial.test and by_target(state.sweep, trial.test),
            "check": (check := result_of(trial, Parity)) and vars(check),
        }
        for trial in state.winners().values()
    }
    words = line, state.sweep.metric.upper(), comparisons, blend_lost if blend else lost, alarms, notes, blend, steps
    status = {"final": final and final_json(folder, state, final)}
    return Subject(*words, status, winners, served(folder, state, final) if final else None)


def page(folder: Folder, state: State) -> Any:
    from sweeps.forecasting.views.report import additions  # matplotlib need not delay `status`

    return additions(folder, state)
