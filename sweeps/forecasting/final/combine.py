"""At a sweep's end: chooses the final forecast on validation, calibrates it there, and scores it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sweeps.forecasting.data import classical
from sweeps.forecasting.data.baselines import Baselines
from sweeps.forecasting.data.prepare import Prepared
from sweeps.forecasting.final import weights
from sweeps.forecasting.final.excerpts import errors_by_series, excerpts
from sweeps.forecasting.final.fitted import Fitted
from sweeps.forecasting.final.intervals import Widths
from sweeps.forecasting.final.origins import refit_offsets
from sweeps.forecasting.final.validation import Validation, calibrated, correlation
from sweeps.forecasting.predict.final import BLEND_PATHS, FinalModel, Model, batch_size
from sweeps.forecasting.predict.output import to_csv
from sweeps.forecasting.predict.trained import TrainedModel
from sweeps.forecasting.results import ERRORS, FinalForecast, Member, NoFinal, result_of
from sweeps.forecasting.spec.schema import ForecastSpec
from sweeps.forecasting.sweep_models import SweepModels
from sweeps.models.forecasts import Issued
from sweeps.policy.repeats import finalists
from sweeps.record.folder import Folder, write_whole
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.trainers.forecasting.dataset import Batch
from sweeps.trainers.forecasting.ridge import Regression, fit_regression
from sweeps.trainers.forecasting.scoring import Predictor, Sums, add_up
from sweeps.trainers.reports import Evaluation
from sweeps.trainers.state.portable import dumped
from sweeps.views.wording import one_line

MAX_WINDOWS = 50_000  # of a split. This runs on the CPU, where the trials may have had GPUs.
FAIR_COVERAGE = (0.8, 0.98)  # of the 90% intervals, on the test rows


def trusted_trials(state: State, spec: ForecastSpec) -> list[Trial]:
    """Those that kept their weights, best first, but for a block whose winner does not forecast as it was scored."""
    doubted = {trial.block for trial in state.winners().values() if trial.doubted}
    kept = {trial.id for trial in finalists(state, spec.search)}
    return [trial for trial in state.ranking() if trial.id in kept and trial.block not in doubted]


def combine(
    folder: Folder, state: State, prepared: Prepared, tick: Callable[[], None] = lambda: None
) -> FinalForecast | NoFinal:
    """A fault here leaves the sweep its best trial, and its report."""
    try:
        return _combine(folder, state, prepared, tick)
    except OSError:
        raise  # a full disk, after which `resume` tries again
    except Exception as error:
        return NoFinal(state.revision, f"{type(error).__name__}: {one_line(str(error))}")


def _combine(folder: Folder, state: State, prepared: Prepared, tick: Callable[[], None]) -> FinalForecast | NoFinal:
    spec, best, models = prepared.spec, state.ranking()[0], SweepModels(folder, state)
    # A trial's weights may have been dropped before those above it lost their ranks.
    kept = (trial for trial in trusted_trials(state, spec) if folder.has_weights(trial))
    trials = {trial.id: models.of_trial(trial) for trial in kept}
    baselines, notes = _within_reach(prepared.baselines)
    validation = Validation(baselines.dataset, prepared.encoding.season, batch_size(prepared.encoding), tick)
    for name, trained in trials.items():
        try:
            if spec.final.ensemble or name == best.id or trained.config().family == "lstm":
                validation.add(name, trained.predictor(baselines, "val", BLEND_PATHS))
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            notes.append(f"Trial {name} is left out: on the CPU, {type(error).__name__}: {one_line(str(error))}")
    if not (spec.final.ensemble or best.id in validation.forecasts):
        return NoFinal(state.revision, " ".join(notes) or "That does not forecast as it was scored.")
    lstms = [name for name in validation.forecasts if trials[name].config().family == "lstm"]
    correlations = {name: correlation(validation, Widths.of(**vars(validation.forecasts[name]))) for name in lstms}

    members = _members(validation, baselines, spec.metric) if spec.final.ensemble else [Member(1.0, best.id)]
    as_scored = not (spec.final.ensemble or spec.final.refit)
    refit = spec.final.refit and not (spec.search.time_limit and state.elapsed >= spec.search.time_limit)
    if spec.final.refit and not refit:
        notes.append("The time limit left no time to train the final forecast again on all rows.")
    learnt = Fitted(correlations=correlations)
    if as_scored:
        model: Model = trials[best.id]
    else:
        learnt = calibrated(validation, members, spec.metric, prepared.encoding.median)
        regressions = _regressions(members, prepared, refit)
        learnt = replace(learnt, correlations=correlations | learnt.correlations, regressions=regressions)
        model = FinalModel(models.blend(members, refitted=False), trials, learnt)
        if refit:
            usual, sparse = refit_offsets(model, baselines, validation)
            learnt = replace(learnt, refit_offsets=usual, refit_sparse_offsets=sparse)
    val, test = (_scored(model, baselines, split, tick) for split in ("val", "test"))

    replaces_one = result_of(state, FinalForecast) is not None  # which is served until this one is in the journal
    fitted = f"final-{state.revision}.pt" if replaces_one else FinalForecast.fitted
    write_whole(folder.root / fitted, dumped(learnt.packed()))
    write_whole(folder.root / ERRORS, to_csv(errors_by_series(prepared.table, spec.data.targets, val, test)).encode())
    scores = val.summary(spec.metric, detailed=False), test.summary(spec.metric, detailed=True)
    if as_scored and best.best and best.test:
        scores = best.best.val, best.test
    shown = excerpts(prepared, test, lambda few: _predictor(model, few, "test"))
    return FinalForecast(
        state.revision,
        members,
        refit,
        *scores,
        as_scored,
        notes,
        _coverage_warnings(scores[1]),
        shown,
        fitted,
        replaces_one,
    )


def _coverage_warnings(test: Evaluation) -> list[str]:
    held = test.scores["coverage90"]
    if held is None or FAIR_COVERAGE[0] <= held <= FAIR_COVERAGE[1]:
        return []
    verdict = "too narrow, and should not be trusted" if held < 0.9 else "wider than they need be"
    return [f"The 90% intervals had a coverage of {held:.0%} on the test rows. They are {verdict}."]


def _within_reach(baselines: Baselines) -> tuple[Baselines, list[str]]:
    dataset = baselines.dataset
    if max(len(dataset.splits[split]) for split in ("val", "test")) <= MAX_WINDOWS:
        return baselines, []
    thinned = {split: dataset.splits[split].thinned(MAX_WINDOWS) for split in ("val", "test")}
    note = f"The final forecast is scored on about {MAX_WINDOWS:,} evenly spaced windows, and the trials on all."
    return baselines.on(replace(dataset, splits=dataset.splits | thinned)), [note]


def _members(validation: Validation, baselines: Baselines, metric: str) -> list[Member]:
    names = [name for name in baselines.names if name != "seasonal" or baselines.encoding.season > 1]
    labels = {baselines.label(name): name for name in reversed(names)}
    for name in labels.values():
        validation.add(name, baselines.predictor(name, "val"))
    candidates = validation.candidates(metric)
    safe = [place for place, name in enumerate(validation.forecasts) if name in classical.METHODS]
    shares = weights.hedged(weights.choose(candidates), candidates, safe, validation.periods)
    members, blended = [], candidates.of(shares) or 1.0
    for name, weight, alone in zip(validation.forecasts, shares.tolist(), np.eye(len(shares)), strict=True):
        if weight:
            others = candidates.of(shares * (1 - alone) / (1 - weight)) / blended if weight < 0.999 else None
            trial, baseline = (None, name) if name in labels.values() else (name, None)
            members.append(Member(weight, trial, baseline, candidates.of(alone) / blended, others))
    return sorted(members, key=lambda member: -member.weight)


def _regressions(members: list[Member], prepared: Prepared, refit: bool) -> dict[str, Regression]:
    if not any(member.baseline == "ridge" for member in members):
        return {}
    assert prepared.baselines.regression
    again = {"refitted": fit_regression(prepared.dataset.training_on_everything())} if refit else {}
    return {"scored": prepared.baselines.regression} | again


def _predictor(model: Model, baselines: Baselines, split: str) -> Predictor:
    if isinstance(model, TrainedModel):
        return model.predictor(baselines, split, BLEND_PATHS)
    return model.predictor(baselines, split)


def _scored(model: Model, baselines: Baselines, split: str, tick: Callable[[], None]) -> Sums:
    predict = _predictor(model, baselines, split)

    def ticking(batch: Batch, number: int) -> Issued:
        tick()
        return predict(batch, number)

    return add_up(ticking, baselines.dataset, split, batch_size(baselines.encoding))
