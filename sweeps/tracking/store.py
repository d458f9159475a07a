"""Opens MLflow, and keeps a sweep's own database true to where the folder is now."""

import contextlib
import functools
import logging
import os
import re
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.record.folder import Folder, locking, write_whole
from sweeps.record.state import State
from sweeps.tracking import uris

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "MLFLOW_MODEL_CATALOG_URI": ""}
_DEFAULTS = {
    # With the server down, one call would otherwise block for four minutes. The follower does the retrying.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",
}
PAUSES = (1, 2, 4, 8)  # seconds between tries
_BUSY = re.compile(
    r"too many (429|50\d)|(429|50[234]) (Client|Server) Error|error code (429|50[234])|database is locked"
)
_HTTP_STATUS = re.compile(r"error code (\d{3}) !=|(\d{3}) (?:Client|Server) Error")
_importing = threading.Lock()
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def import_mlflow() -> Any:
    for name, value in (QUIET | _DEFAULTS).items():
        os.environ.setdefault(name, value)
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with _importing:  # MLflow's import cycles deadlock or break when two threads enter them together
        import mlflow

    return mlflow


def open_client(folder: Folder, state: State, given: str | None = None) -> Any:
    """`given` may have the password."""
    mlflow, uri = import_mlflow(), uris.whole(folder.tracking_uri(state), given)
    if state.sweep.tracking_uri is None:
        create_database(folder.database)
        relocate(folder)
        # MLflow remembers each run's artifact folder by its id, which a copy of the sweep shares. It has no
        # public call that forgets one.
        mlflow.tracking._tracking_service.utils._artifact_repos_cache.clear()
    elif uri.startswith("sqlite:///"):
        from sqlalchemy import make_url

        create_database(Path(make_url(uri).database or ""))
    return mlflow.MlflowClient(uri)


def patiently(call: Callable[[], object]) -> None:
    """For a call that may be repeated. MLflow's own retries would repeat any, and wait for a server that is down."""
    for pause in (*PAUSES, None):
        try:
            call()
        except Exception as error:
            if pause is None or not _BUSY.search(str(error)):
                raise
            time.sleep(pause)
        else:
            return


def get_http_status(error: Exception) -> int | None:
    """Return the status with which MLflow or a proxy answered, or that a local store's error corresponds to."""
    if quoted := _HTTP_STATUS.search(str(error)):  # MLflow turns a status that it does not know into 500
        return int(quoted[1] or quoted[2])
    return error.get_http_status_code() if isinstance(error, import_mlflow().MlflowException) else None


def artifact_root(folder: Folder) -> str:
    return (folder.root / "artifacts").as_uri()


def relocate(folder: Folder) -> None:
    """MLflow stores absolute artifact paths, and has no call that changes them."""
    if not folder.database.exists():
        return
    with contextlib.closing(sqlite3.connect(folder.database, timeout=30)) as database, database:
        try:
            row = database.execute(
                "SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file:%/artifacts'"
            ).fetchone()
        except sqlite3.OperationalError:
            return  # its tables were never made
        if row and row[0] != artifact_root(folder):
            # A sweep that was stored under MLflow 2 has fewer tables.
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            for table, column in (pair for pair in _LOCATIONS if pair[0] in tables):
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": row[0], "new": artifact_root(folder)},
                )


def rename_model(folder: Folder, model: str, name: str) -> None:
    """Nor has it a call for this, so only a sweep's own database can have it."""
    with contextlib.closing(sqlite3.connect(folder.database, timeout=30)) as database, database:
        database.execute("UPDATE logged_models SET name = ? WHERE model_id = ?", (name, model))


def create_database(path: Path) -> None:
    """Of two sweeps that start together, the second must not replace the first's."""
    if _is_blank(path):
        content = _empty_database()
        path.parent.mkdir(parents=True, exist_ok=True)
        with locking(path.parent):
            if _is_blank(path):
                write_whole(path, content)


def _is_blank(path: Path) -> bool:
    return not (path.exists() and path.stat().st_size)


@functools.cache
def _empty_database() -> bytes:
    """Made elsewhere, since MLflow cannot open a database whose migrations were cut short."""
    with tempfile.TemporaryDirectory(prefix="sweeps-mlflow-") as scratch:
        draft = Path(scratch, "mlflow.db")
        import_mlflow().MlflowClient(f"sqlite:///{draft}")
        return draft.read_bytes()
