"""The final forecast as an MLflow model."""

import errno
from pathlib import Path
from typing import Any

from sweeps.forecasting.data.classical import METHODS
from sweeps.forecasting.predict.final import FinalModel, Model
from sweeps.forecasting.predict.saved import to_stored
from sweeps.forecasting.sweep_models import SweepModels
from sweeps.forecasting.tables.series_ids import output_columns
from sweeps.forecasting.views.subject import subject
from sweeps.record.folder import Folder
from sweeps.record.journal import Journal
from sweeps.record.state import State
from sweeps.tracking.models import log_model, save_model
from sweeps.tracking.store import import_mlflow, open_client
from sweeps.tracking.uris import scrubbed
from sweeps.views.wording import one_line

_REQUIRED = ("beautifulsoup4", "joblib", "numba", "pandas", "pyarrow", "ruamel.yaml")


def export_again(folder: Folder) -> Path:
    """In the folder and in MLflow. It needs neither Ray nor the table."""
    with Journal(folder.journal) as journal:  # a driver would write the same files
        save_winner(folder, state := journal.state)
        if state.run_id and (state.sweep.tracking_uri or folder.database.exists()):
            try:
                log_model(open_client(folder, state), folder, state, subject(folder, state), again=True)
            except Exception as error:  # each kind of store has errors of its own
                why = one_line(scrubbed(str(error), state), 400)
                problem = f"{folder.model} was written, but not its copy in MLflow ({why}). Try again"
                raise OSError(errno.EIO, problem) from None
    return folder.model


def save_winner(folder: Folder, state: State) -> None:
    """What `predict` serves."""
    import_mlflow()
    trained, ranking = SweepModels(folder, state).chosen(), state.ranking()
    members = trained.description.weights if isinstance(trained, FinalModel) else {trained.trial: 1.0}
    with_code = any(state.trials[name].config.source for name in members.keys() & state.trials.keys())
    requires = [*_REQUIRED, *(("scipy", "statsforecast") if members.keys() & set(METHODS) else ())]
    about = {"sweep": state.sweep.name, "trial": ranking[0].id, "members": members, "columns": _columns(trained)}
    save_model(
        folder, "pyfunc.py", to_stored(trained), with_code, requires, signature=_signature(trained), metadata=about
    )


def _signature(trained: Model) -> Any:
    """It has no inputs. Typed ones would refuse integers for a double, and dates for a string, and with untyped
    ones MLflow's server cannot read a CSV. The metadata names the columns."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    reading, encoding = trained.description.reading, trained.description.encoding
    keys = [ColSpec("string", name) for name in output_columns(reading.id_columns)]
    keys += [ColSpec("datetime" if encoding.frequency.dated else "double", "time"), ColSpec("string", "target")]
    return ModelSignature(
        outputs=Schema(keys + [ColSpec("double", name) for name in ("forecast", "q05", "q95")]),
        params=ParamSchema([ParamSpec("samples", "long", 0), ParamSpec("quantiles", "double", [], (-1,))]),
    )


def _columns(trained: Model) -> list[str]:
    reading, encoding = trained.description.reading, trained.description.encoding
    return [*reading.id_columns, *reading.time, *(column.name for column in encoding.inputs + encoding.ahead)]
