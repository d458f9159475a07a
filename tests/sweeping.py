"""Shorthands for tests that run sweeps. A sweep runs in this process, unless it is given the `cluster`."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from pathlib import Path

import psutil
import pytest

import sweeps
from sweeps import kinds
from sweeps.cli import main
from sweeps.cluster.cleanup import end_processes
from sweeps.cluster.runner import environment
from sweeps.record.events import DriverStarted
from sweeps.record.folder import Folder
from sweeps.record.journal import Journal
from sweeps.run.driver import Driver
from sweeps.run.options import IN_PROCESS, Options
from sweeps.tracking.store import import_mlflow
from sweeps.trainers.state.checkpoint import TrainingState
from tests.forking.client import python
from tests.kit import ACCELERATOR

SWEEPS = [sys.executable, "-m", "sweeps"]
WITHOUT_RAY = """
import atexit, sys, sweeps.cli
atexit.unregister(sys.modules["ray"].shutdown)  # the fork server has imported it
sys.modules |= {"ray": None, "ray.tune": None}
sweeps.cli.main()
"""
SMALL_LSTM = {"layers": 2, "hidden": 8, "patch": 2}
SMALL_SDE = {"encoder": 8, "state": 3, "hidden": 4, "paths": 4, "eval_paths": 8, "patch": 2}


def spec(models, **sections):
    """A quick sweep on the synthetic example, in which each block's grid is run through."""
    defaults = {
        "data": {"lookback": 12, "horizon": 4, "split": {"train": 700, "val": 100, "test": 100}},
        "search": {"method": "grid", "scheduler": "none", "concurrency": 1},  # a worker's start outlasts the trials
        "train": {"epochs": 2, "batch_size": 24, "steps_per_epoch": 10},
        "final": {"ensemble": False, "refit": False},
    }
    return {"models": models, **sections, **{name: defaults[name] | sections.get(name, {}) for name in defaults}}


def plug_in(name, **options):
    return {"class": f"{ACCELERATOR / 'faulty.py'}:{name}", **options}


def run_sweep(document, out, table=None, cluster=None, whole=False):
    """Only a `whole` sweep has MLflow, a report and an export, which take longer than all the rest."""
    address = cluster.address if cluster else IN_PROCESS
    if whole:
        return sweeps.launch(document, data=table, out=out, address=address, quiet=True)
    planned = kinds.plan_launch(kinds.load_spec(document), out, table)
    planned.create()
    with Journal(planned.folder.journal) as journal:
        TrialsAlone(planned.folder, journal, planned.kind, planned.workload, Options(address)).drive()
    return sweeps.open_sweep(out)


class TrialsAlone(Driver):
    def drive(self):
        self.journal.append(DriverStarted(self.journal.state.wanted, self.options.address == IN_PROCESS))
        self._run_and_record_end(preflight=False)

    def _write_results(self, state):
        pass


def launch(out, models, table=None, cluster=None, whole=False, **sections):
    return run_sweep(spec(models, **sections), out, table, cluster, whole)


def resume(sweep, trials=None, **options):
    return sweep.resume(trials, address=IN_PROCESS, quiet=True, **options)


def write_spec(path, models, **sections):
    path.write_text(json.dumps(spec(models, **sections)))
    return path


def cli(*arguments, **options):
    return python("-m", "sweeps", *arguments, **options)


def fresh_cli(*arguments, **options):
    """Like `cli`, but in a new Python. The test must be marked `cold_start` or `gpu`."""
    return subprocess.run([*SWEEPS, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def command(*arguments):
    """Like `cli`, but in this process."""
    out, errors, path = io.StringIO(), io.StringIO(), list(sys.path)
    argv, sys.argv = sys.argv, ["sweeps", *map(str, arguments)]
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors), pytest.raises(SystemExit) as end:
            main()
    finally:
        sys.argv, sys.path[:] = argv, path
    return subprocess.CompletedProcess(arguments, end.value.code, out.getvalue(), errors.getvalue())


def by_model(sweep):
    return {trial["model"]: trial for trial in sweep.status()["trials"]}


def client_of(sweep):
    return import_mlflow().MlflowClient(sweep.status()["tracking_uri"])


def artifacts_of(sweep):
    """Those of its own run, and at the top of its model."""
    status, listed = sweep.status(), import_mlflow().artifacts.list_artifacts
    places = (f"runs:/{status['mlflow_run_id']}/{part}" for part in ("", "model"))
    with environment({"MLFLOW_TRACKING_URI": status["tracking_uri"]}):
        names = [[Path(file.path).name for file in listed(uri)] for uri in places]
    return {*names[0], *(f"model/{name}" for name in names[1])}


def all_runs(client):
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def assert_tracked_once(sweep, client=None):
    client, trials = client or client_of(sweep), sweep.status()["trials"]
    children = [run for run in all_runs(client) if "mlflow.parentRunId" in run.data.tags]
    assert len(all_runs(client)) == len(trials) + 1
    assert sorted(run.info.run_id for run in children) == sorted(trial["mlflow_run_id"] for trial in trials)
    assert all(run.info.status != "RUNNING" for run in all_runs(client))
    for trial in trials:
        assert len(client.get_metric_history(trial["mlflow_run_id"], "val/mse")) == trial["epochs"]
        steps = Counter(point.step for point in client.get_metric_history(trial["mlflow_run_id"], "grad_norm/total"))
        assert set(steps.values()) == {1}


def weights_of(sweep, trial):
    folder = Folder(sweep.path)
    return TrainingState.load(folder.latest_checkpoint(folder.state().trials[trial])).latest.weights


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return found


def epochs_done(path):
    return (
        sum(len(trial.epochs) for trial in Folder(path).state().trials.values()) if Folder(path).journal.exists() else 0
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def serving(arguments, url, **options):
    """Runs a server of our own until it answers at `url`, and ends it with its children."""

    def answers():
        assert server.poll() is None
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return True

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = psutil.Popen(
        list(map(str, arguments)),
        env=os.environ | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        **options,
    )
    try:
        wait_for(answers)
        yield server
    finally:
        end_processes([*server.children(recursive=True), server])


def inspect(path, *flags):
    result = command("inspect", path, "--json", *flags)
    return json.loads(result.stdout) if result.returncode == 0 else result.stderr.replace(str(path), "")


def readings_of(folder):
    """Each entry of its expected.json that `inspect` reads, with that reading. Any other must be rightly refused."""
    for wanted in json.loads((folder / "expected.json").read_text()):
        flags = [f"--{flag}={value}" for flag in ("time", "id", "missing", "set") for value in wanted[flag]]
        found = inspect(folder / wanted["file"], *flags)
        if isinstance(found, str):
            assert wanted["refusal_ok"] and wanted["must_say"] in found.lower(), (wanted["file"], found)
            continue
        for name, column in wanted["columns"].items():
            assert {key: found["columns"][name][key] for key in column} == pytest.approx(column)
        yield wanted, found
