"""Finds a sweep's experiment and runs in MLflow, where a user may have renamed or deleted them."""

import itertools
from typing import Any

from sweeps.record.state import State

KEY = "sweeps.key"  # a run's tag: the sweep's id, and the trial's


def experiment_of(client: Any, state: State, root: str | None) -> Any:
    """That of the sweep's run, or else one by its name. A deleted one holds on to its name, so the next is numbered."""
    from mlflow.exceptions import MlflowException

    try:
        if state.run_id:
            found = client.get_experiment(client.get_run(state.run_id).info.experiment_id)
            if found.lifecycle_stage == "active":
                return found
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    wanted = state.sweep.experiment
    names = itertools.chain([wanted], (f"{wanted} ({number})" for number in itertools.count(2)))
    return next(one for name in names if (one := _named(client, name, root)).lifecycle_stage == "active")


def _named(client: Any, name: str, root: str | None) -> Any:
    from mlflow.exceptions import MlflowException

    if found := client.get_experiment_by_name(name):
        return found
    kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its traces
    try:
        return client.get_experiment(client.create_experiment(name, root, kind))
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # another sweep was quicker
            return found
        raise


def missing_runs(client: Any, experiment: str, state: State) -> int:
    wanted = {state.run_id, *(trial.run_id for trial in state.trials.values())} - {None}
    token = None
    while wanted:
        page = client.search_runs([experiment], f"tags.`{KEY}` LIKE '{state.sweep.id}/%'", page_token=token)
        wanted -= {run.info.run_id for run in page}
        if not (token := page.token):
            break
    return len(wanted)
