"""The Python API. Heavy imports wait until they are needed, so that opening a sweep is quick."""

from __future__ import annotations

import datetime
import numbers
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from sweeps import kinds
from sweeps.errors import InputError
from sweeps.record.folder import Folder, write_whole
from sweeps.record.state import State, choose_trial
from sweeps.run.options import Options
from sweeps.tasks.subject import module_call
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.upgrade.folders import find_table
from sweeps.views.console import sweep_console
from sweeps.views.leaderboard import print_summary
from sweeps.views.progress import Progress
from sweeps.views.status import status_json

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from sweeps.forecasting.sweep_models import SweepModels

    type Table = pd.DataFrame | str | os.PathLike[str] | None


class Sweep:
    """A sweep's folder. Each call reads it afresh, so a running sweep can be followed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        self._opened()

    def _opened(self) -> tuple[Folder, State]:
        return kinds.opened(self.path)[:2]

    def _models(self, command: str, data: Table = None) -> tuple[SweepModels, pd.DataFrame | Path | None]:
        """For a command that only forecasting has. With the table, unless it is the sweep's own."""
        folder, state = self._opened()
        if state.sweep.kind == "script":
            raise InputError(f"{command} is for forecasts of a table, and this sweep is of a script. See Sweep.files.")
        if state.sweep.kind != "forecasting":
            raise InputError(
                f"{command} is for forecasts of a table, and this sweep is of your own task. Sweep.module gives its "
                f"trained module, in Python: {module_call(folder)}"
            )
        from sweeps.forecasting.sweep_models import SweepModels

        source = Path(data) if isinstance(data, str | os.PathLike) else data
        if isinstance(source, Path | None):
            find_table(folder, source)
        return SweepModels(folder, state), source

    @override
    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r})"

    def status(self) -> dict[str, Any]:
        """What `sweeps status --json` prints."""
        folder, state = self._opened()
        return status_json(folder, state, kinds.kind_of(state).subject(folder, state))

    def trials(self) -> pd.DataFrame:
        """One row a trial, indexed by id, with columns such as `status`, `val.mse` and `config.train.lr`."""
        import pandas as pd

        trials = self.status()["trials"]
        rows = [{key: value for key, value in trial.items() if value is not None} for trial in trials]
        return pd.json_normalize(rows).set_index("id") if rows else pd.DataFrame()

    def module(self, trial: str | int | None = None) -> nn.Module:
        """The best trial's module, or that of the one named: on the CPU, in eval mode, as its best epoch left it."""
        folder, state = self._opened()
        return kinds.kind_of(state).workload().module(folder, state, choose_trial(state, trial))

    def files(self, trial: str | int | None = None) -> Path:
        """The folder of what the best trial's script, or that of the one named, has made or changed."""
        folder, state = self._opened()
        if state.sweep.kind != "script":
            raise InputError("Only a script's trials have files. Sweep.module gives a trial's trained module.")
        return folder.files(choose_trial(state, trial).id)

    def predict(
        self,
        data: Table = None,
        *,
        trial: str | int | None = None,
        model: str | None = None,
        samples: int = 0,
        quantiles: str | float | Iterable[float] | None = None,
    ) -> pd.DataFrame:
        """Forecast past the end of `data`, or of the sweep's own table, with the final forecast or a trial."""
        from sweeps.forecasting.predict.forecast import forecast

        models, table = self._models("predict", data)
        return forecast(models.chosen(trial, model), models.or_own(table), samples, quantiles)

    def backtest(
        self,
        data: Table = None,
        *,
        start: str | float | datetime.date | None = None,
        stride: int | None = None,
        trial: str | int | None = None,
        model: str | None = None,
    ) -> pd.DataFrame:
        """Forecast from many cut-offs, `stride` rows apart: by default through the test rows, one horizon apart.

        `start` is the first time to forecast. The table has the columns of `predict`, `cutoff` and `actual`,
        and its `attrs["scores"]` are those of `status`.
        """
        from sweeps.forecasting.predict.backtest import backtest_sweep

        if stride is not None and not (isinstance(stride, numbers.Integral) and stride >= 1):
            raise InputError(f"--stride is a number of rows, 1 or more, not {stride!r}.")
        models, table = self._models("backtest", data)
        return backtest_sweep(models, models.or_own(table), None if start is None else str(start), stride, trial, model)

    def report(self) -> Path:
        """Write the HTML report, and return its path."""
        folder, state = self._opened()
        return kinds.kind_of(state).write_report(folder, state)

    def export_onnx(
        self, file: str | os.PathLike[str], *, trial: str | int | None = None, series: str | None = None
    ) -> Path:
        """Write the best LSTM, or the one named, as an ONNX graph that includes its scaling."""
        from sweeps.forecasting.predict.onnx_export import export_onnx

        models = self._models("export")[0]
        lstms = (one for one in models.state.ranking() if ModelConfig.of(one.config).family == "lstm")
        chosen = next(lstms, None) if trial is None else choose_trial(models.state, trial)
        if chosen is None:
            raise InputError("No LSTM trial has completed, and only an LSTM can be exported to ONNX.")
        write_whole(Path(file), export_onnx(models.of_trial(chosen), series))
        return Path(file)

    def export_mlflow(self) -> Path:
        """Write the MLflow model again, with this version's code: in the folder, and on the sweep's run."""
        from sweeps.forecasting.export import export_again

        return export_again(self._models("export")[0].folder)

    def resume(
        self,
        trials: int | None = None,
        *,
        spec: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        time_limit: float | str | None = None,
        data: str | os.PathLike[str] | None = None,
        tracking_uri: str | None = None,
        address: str | None = None,
        quiet: bool = False,
    ) -> Sweep:
        """Finish the sweep, or extend it to `trials` in all. `data` is its table, if that has moved.

        `spec` is another search space or budget, and `time_limit` is more time, in seconds or like "2h".
        `tracking_uri` is MLflow's URI with its password, which the sweep does not keep, or a corrected one.
        """
        from sweeps.run.driver import resume

        folder, state = self._opened()
        steering = kinds.steering(folder, trials, time_limit, Path(spec) if isinstance(spec, os.PathLike) else spec)
        reopen = partial(kinds.reopen, folder, Path(data) if data else None)
        resume(folder, kinds.kind_of(state), steering, reopen, _options(address, quiet), tracking_uri)
        return self._summarised(quiet)

    def _summarised(self, quiet: bool) -> Sweep:
        if not quiet:
            folder, state = self._opened()
            print_summary(sweep_console(), folder, state, kinds.kind_of(state).subject(folder, state))
        return self


def launch(
    spec: str | os.PathLike[str] | Mapping[str, Any] | pd.DataFrame | None = None,
    *,
    task: str | None = None,
    data: Table = None,
    target: str | list[str] | None = None,
    horizon: int | None = None,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Sweep:
    """Run a sweep to its end.

    `spec` is a YAML file or a dictionary like one, or just the table. `task` is `file.py:Class` of your own.
    The other arguments override the spec, and `overrides` does so for any key, as in `{"train.epochs": 4}`.
    Raises `InputError` before any work starts.
    """
    import pandas as pd

    from sweeps.run.driver import start

    if isinstance(spec, pd.DataFrame):
        spec, data = None, spec
    frame = data if isinstance(data, pd.DataFrame) else None
    path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    if data is not None and frame is None and path is None:
        raise InputError(f"data must be a DataFrame or a path, not a {type(data).__name__}.")
    named = {"data.path": path, "data.targets": target, "data.horizon": horizon, "search.trials": trials}
    changes = {key: value for key, value in named.items() if value is not None} | dict(overrides or {})
    if task is not None and not isinstance(task, str):
        raise InputError('task is the text "file.py:Class": workers import the class from its file.')
    loaded = kinds.load_spec(Path(spec) if isinstance(spec, os.PathLike) else spec, changes, task)
    planned = kinds.plan_launch(loaded, Path(out) if out else None, frame)
    start(planned, _options(address, quiet))
    return Sweep(planned.folder.path)._summarised(quiet)


def open_sweep(path: str | os.PathLike[str]) -> Sweep:
    """Open a sweep's folder, whether it has finished or not."""
    return Sweep(path)


def spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec."""
    return kinds.json_schema()


def _options(address: str | None, quiet: bool) -> Options:
    return Options(address, progress=Progress(None if quiet else sweep_console()))
