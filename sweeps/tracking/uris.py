"""Which MLflow a sweep is tracked in, and where its password comes from."""

import contextlib
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from sweeps.errors import InputError
from sweeps.record.secrets import HIDDEN, hidden, secrets_in
from sweeps.record.state import State

VARIABLE = "MLFLOW_TRACKING_URI"


class NoPassword(Exception):
    def __init__(self, uri: str) -> None:
        super().__init__(
            f"The password or other secrets of {uri} are missing, since a sweep does not keep them. "
            f"Give the whole URI in {VARIABLE}, or to resume with --tracking-uri"
        )


def checked(uri: str | None, experiment: str, key: str) -> str | None:
    """A SQLite path is made absolute, or it would name another file when the sweep is resumed from elsewhere."""
    if not uri:
        return None
    if not re.match(r"(?!file:)[a-z][\w+.-]+:|databricks", uri):
        raise InputError(
            f'{key}: "{hidden(uri)}" is neither a server nor a database. '
            "Write it like http://host:5000 or sqlite:///mlflow.db."
        )
    if uri.startswith("databricks") and not experiment.startswith("/"):
        raise InputError(
            f'tracking.experiment: Databricks takes a path in the workspace, and not "{experiment}". '
            f"Set it like /Users/you@example.com/{experiment}."
        )
    path = uri.removeprefix("sqlite:///")
    return uri if path == uri else f"sqlite:///{Path(path).resolve()}"


def corrected(state: State, named_in_spec: bool) -> str | None:
    """The environment's, for a sweep that took its own from there, or whose own has never answered."""
    applies = state.sweep.tracking_uri and not (named_in_spec and state.run_id)
    return checked(os.environ.get(VARIABLE), state.sweep.experiment, VARIABLE) if applies else None


def whole(stored: str, given: str | None = None) -> str:
    """With its secrets."""
    for uri in (given, os.environ.get(VARIABLE), stored):
        if uri is not None and hidden(uri) == stored and HIDDEN not in uri:
            return uri
    user, password = (
        quote(os.environ.get(f"MLFLOW_TRACKING_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")
    )
    uri = stored.replace(f"://{HIDDEN}@", f"://{user}:{HIDDEN}@") if user else stored
    uri = (
        re.sub(rf"(://[^:/]*:|(?:password|passwd|pwd)=){re.escape(HIDDEN)}", rf"\g<1>{password}", uri)
        if password
        else uri
    )
    if HIDDEN in uri:
        raise NoPassword(stored)
    return uri


def scrubbed(message: str, state: State, given: str | None = None) -> str:
    """An error may quote the URI."""
    with contextlib.suppress(NoPassword):
        for secret in secrets_in(whole(state.sweep.tracking_uri or "", given)):
            for spelling in (secret, unquote(secret), quote(secret, safe="")):
                message = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", HIDDEN, message)
    return message
