"""The MLflow UI on a sweep."""

import json
import os
import socket
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any
from urllib.parse import quote, urlencode

from sweeps.errors import InputError
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.tracking import preferred, store, uris
from sweeps.tracking.runs import PLACE, safe_key
from sweeps.views.leaderboard import ordered


def _view(client: Any, state: State) -> tuple[str, dict[str, str]]:
    """The address of its trials, best first, and the preferences that a browser should start with."""
    try:  # a deleted experiment's successor has another name, so the sweep's run is asked
        experiment = client.get_run(state.run_id).info.experiment_id if state.run_id else None
        runs = [trial.run_id for trial in ordered(state)[:1] if trial.run_id and state.stopped]
        placed = any(PLACE in client.get_run(run).data.metrics for run in runs)
    except store.import_mlflow().MlflowException:
        experiment = None
    if not experiment:
        return "", {}
    score = safe_key(f"best_val/{state.sweep.metric}")
    view = {
        "workflowType": "machine_learning",  # or it opens on its pages for language models
        # Under a filter and an order, the UI neither folds the trials away nor lists the sweep's own run.
        "searchFilter": f"tags.`mlflow.parentRunId` = '{state.run_id}'",
        "orderByKey": f"metrics.`{PLACE if placed else score}`",
        "orderByAsc": "true" if placed or state.sweep.goal == "minimize" else "false",
    }
    columns = [
        *(f"metrics.`{key}`" for key in ("repeats/mean", score)),
        *(f"tags.`{key}`" for key in ("warnings", "triage.verdict")),
    ]
    preferences = {
        "mlflow.workflowType_v1": json.dumps(view["workflowType"]),
        f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment}"]-ReactComponentState': json.dumps(
            {"selectedColumns": columns}
        ),
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": "true",  # or its panel covers those columns
        preferred.OWNER: state.sweep.id,
    }
    return f"/#/experiments/{experiment}/runs?{urlencode(view, quote_via=quote)}", preferences


def serve(folder: Folder, host: str, port: int, say: Callable[[str], None]) -> None:
    """Becomes the server, so that a signal to this process reaches it."""
    state = folder.state()
    uri = folder.tracking_uri(state)
    if uri.startswith(("http", "databricks")):
        say(f"This sweep is tracked on a server of its own: open {uri}")
        if state.run_id:
            say(f"To list its trials alone, search its experiment for tags.`mlflow.parentRunId` = '{state.run_id}'")
        return
    if state.sweep.tracking_uri is None and not folder.database.exists():
        raise InputError(f"{folder.path} has no MLflow database yet.")
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port.") from None
    try:
        uri = uris.whole(uri)
    except uris.NoPassword as error:
        raise InputError(f"{error}.") from None
    store.relocate(folder)
    mlflow = store.import_mlflow()
    page, preferences = _view(mlflow.MlflowClient(uri), state)
    say(f"MLflow UI: http://{host}:{port}{page} (it takes some seconds to start; Ctrl-C stops it)")
    # One worker and no job runner: a sixth of the memory, and a third of the time to start.
    variables = os.environ | store.QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    variables["MLFLOW_BACKEND_STORE_URI"] = uri  # anyone can read a process's arguments
    arguments = ["--host", host, "--port", str(port), "--workers", "1"]
    arguments += ["--no-serve-artifacts", "--default-artifact-root", store.artifact_root(folder)]
    arguments += ["--uvicorn-opts", "--log-level warning"]
    if preferences and entry_points(group="mlflow.app", name="sweeps"):
        variables[preferred.VARIABLE] = json.dumps(preferences)
        arguments += ["--app-name", "sweeps"]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "mlflow", "server", *arguments], variables)
