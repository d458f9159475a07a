"""At a sweep's end: does `predict`, from the raw table, give the forecasts that were scored?"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from sweeps.forecasting.data.encoding import Encoding
from sweeps.forecasting.data.prepare import Prepared
from sweeps.forecasting.final.excerpts import excerpt
from sweeps.forecasting.predict.forecast import forecast_table
from sweeps.forecasting.predict.history import observed, present
from sweeps.forecasting.predict.trained import PATHS, TrainedModel
from sweeps.forecasting.results import Excerpt, Parity
from sweeps.forecasting.sweep_models import SweepModels
from sweeps.forecasting.tables.table import Table
from sweeps.forecasting.tables.times import show_time
from sweeps.models.forecasts import Issued
from sweeps.record.events import AttemptStarted
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.run.attempts import build_attempt
from sweeps.trainers.forecasting.dataset import Batch
from sweeps.trainers.forecasting.forecast_objective import ForecastObjective
from sweeps.trainers.state.moving import HOST
from sweeps.trainers.worker import Worker
from sweeps.views.wording import counted, number, one_line

WINDOWS = 3
NEIGHBOURS = 4  # on each side of a window, in the batch that scores it
TOLERANCE = 1e-3  # in standardised units, and relative past one


def examine_winner(folder: Folder, state: State, trial: Trial, prepared: Prepared) -> list[Parity | Excerpt]:
    """With some of its forecasts, for the report."""
    try:
        trained = SweepModels(folder, state).of_trial(trial)
        series = int(prepared.dataset.splits["test"].count.argmax())
        return [
            _parity(trained, trial, prepared),
            excerpt(prepared, series, lambda few: trained.predictor(few, "test")),
        ]
    except (Exception, SystemExit) as error:  # whatever it is, the sweep must still end and say so
        return [Parity("failed", f"On the CPU it raises {type(error).__name__}: {one_line(str(error))}")]


def _askable(prepared: Prepared) -> np.ndarray:
    """A few test windows that `predict` can be asked for: after an observation, and with all that is known ahead."""
    table, encoding, windows = prepared.table, prepared.encoding, prepared.dataset.splits["test"]
    origins = windows.locate_all()[1]
    needed = [column for column in encoding.ahead if not column.often_blank]
    holes = np.append(0, (~present(table, needed).all(0)).cumsum())
    fit = observed(table, encoding)[origins - (encoding.horizon > 0)]
    numbers = np.flatnonzero(fit & (holes[origins + encoding.horizon] == holes[origins]))
    return numbers[np.linspace(0, len(numbers) - 1, min(WINDOWS, len(numbers)), dtype=int)]


def _parity(trained: TrainedModel, trial: Trial, prepared: Prepared) -> Parity:
    windows = _askable(prepared)
    if not len(windows):
        return Parity("skipped", "No test window follows an observation and has its inputs known ahead.")
    raw, table, encoding = prepared.as_read, prepared.table, prepared.encoding
    series, origins = prepared.dataset.splits["test"].locate(windows)
    served = [
        forecast_table(trained, _cut(raw, table, encoding, *window)) for window in zip(series, origins, strict=True)
    ]
    for index, frame, scored in zip(series, served, _scored(trained, trial, prepared, windows), strict=True):
        mean, deviation = encoding.scales([table.ids[index]])[0].T[..., None]
        values = frame[["forecast", "q05", "q95"]].to_numpy().reshape(scored.shape)
        same = np.isclose((values - mean) / deviation, scored, TOLERANCE, TOLERANCE, equal_nan=True)
        if not same.all():
            step, target, band = place = tuple(np.argwhere(~same)[0])
            row = frame.iloc[step * len(encoding.targets) + target]
            which = f' of series "{table.ids[index]}"' if table.reading.id else ""
            detail = (
                f'For "{row["target"]}"{which} at {show_time(row["time"])}, its {("forecast", "q05", "q95")[band]} is '
                f"{number(values[place])}, where {number((scored * deviation + mean)[place])} was scored."
            )
            if trial.config.source:
                detail += " A forecast must depend on its own window alone: not on its batch, nor on earlier calls."
            return Parity("different", detail)
    return Parity("same", f"Compared on {counted(len(windows), 'test window')}.")


def _cut(raw: Table, gridded: Table, encoding: Encoding, series: int, origin: int) -> Table:
    """One series of the table as it was read, as a user would have had it before row `origin` of the grid."""
    start = raw.starts[series]
    times = raw.times[start : start + raw.lengths[series]]
    times = times[times <= gridded.times[origin + encoding.shape.horizon - 1]]
    coming = times > gridded.times[origin - (encoding.horizon > 0)]
    columns = {name: values[start : start + len(times)].copy() for name, values in raw.columns.items()}
    for name in set(columns) - {column.name for column in encoding.ahead}:
        columns[name][coming] = np.nan if name in raw.numeric else ""
    return replace(raw, times=times, starts=np.array([0]), ids=[raw.ids[series]], columns=columns)


def _scored(trained: TrainedModel, trial: Trial, prepared: Prepared, windows: np.ndarray) -> list[np.ndarray]:
    """Each window's mean and interval as the test works them out, `[horizon, targets, 3]`."""
    attempt = build_attempt(prepared.spec, trial.created, AttemptStarted(trial.id, "test", "cpu"))
    attempt = replace(attempt, config=trained.config(PATHS).config(trial.config.sections))
    objective = ForecastObjective(prepared.dataset, attempt, Worker(trained.code))
    dataset = objective.dataset

    def scorer() -> Callable[[Batch, int], Issued]:
        return partial(objective.predict, objective.restore(trained.snapshot, HOST), HOST)

    found = []
    with trained.settings():
        # The test forecasts a window among its neighbours. But a random model gets the same noise only for it alone.
        first = dataset.batch("test", windows[:1])
        one, other = (torch.stack(scorer()(first, seed).with_interval()).nan_to_num() for seed in (0, 1))
        random = not torch.equal(one, other)  # mirrored noise may leave the mean alone
        reach, predict = 0 if random else min(NEIGHBOURS, objective.settings.batch_size // 2), scorer()
        for window in windows:
            numbers = np.arange(max(0, window - reach), min(window + reach + 1, len(dataset.splits["test"])))
            predicted = predict(dataset.batch("test", numbers), 0)
            found.append(torch.stack(predicted.with_interval(), dim=-1)[window - numbers[0]].double().numpy())
    return found
