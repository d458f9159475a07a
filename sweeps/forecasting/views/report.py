"""The report of a forecasting sweep."""

from pathlib import Path

from sweeps.forecasting.results import ERRORS, Excerpt, TableFacts, chosen_final, result_of, whole_final
from sweeps.forecasting.views import charts, tables
from sweeps.forecasting.views.baselines import strongest
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.report.page import PageParts
from sweeps.report.tables import compared
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.views.wording import command


def additions(folder: Folder, state: State) -> PageParts:
    facts, final, chosen = TableFacts.of(state.sweep), whole_final(state), chosen_final(state)
    blend = final if final and not final.as_scored else None
    backtest, backprops, errors = charts.backtest(state, facts), _by_backprop(state), folder.root / ERRORS
    winners = (result_of(trial, Excerpt) for trial in state.winners().values())
    drawn = [*(chosen.excerpts if chosen else ()), *filter(None, winners)]
    served = final.test if final else next((trial.test for trial in state.winners().values()), None)
    by_metric, other_scores = tables.scores(state, blend)
    context = {
        "facts": facts,
        "as_scored": final and final.as_scored,
        "by_metric": by_metric,
        "other_scores": other_scores,
        "by_target": tables.targets(state, served) if served else [],
        "members": tables.members(state, blend) if blend else [],
        "by_series": tables.series(errors, len(facts.targets) > 1)
        if final and facts.series > 1 and errors.exists()
        else [],
        "only_direct": backprops and all(name.startswith("direct") for name in backprops),
        "targets_drawn": len(drawn[0].values["truth"]) if drawn else 0,
        "backtest_command": command("backtest", folder, "--out", "backtest.csv"),
    }
    figures = {
        "backtest": backtest,
        "winners": charts.winners(state, facts, 1 if backtest else None),
        "errors": charts.errors(state),
    }
    groups = [compared("SDE backprop, engine", backprops, state.sweep.metric.upper())]
    return PageParts(
        Path(__file__).with_name("forecasts.html.jinja"), context, figures, strongest(state, "val"), groups
    )


def _by_backprop(state: State) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in state.trials.values():
        if trial.best and ModelConfig.of(trial.config).family == "sde":
            engine = next((attempt.began.engine for attempt in trial.attempts if attempt.began), None)
            groups.setdefault(f"{trial.config['model']['backprop']}, {engine}", []).append(trial)
    return dict(sorted(groups.items()))
