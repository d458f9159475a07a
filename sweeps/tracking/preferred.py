"""MLflow's server, with a first page that sets the browser's preferences for one sweep.

Its UI keeps its columns, and its choice between training runs and language models, in the browser alone. A link can
carry that choice, but loses it at the first click.
"""

import os
import warnings
from pathlib import Path
from typing import Any

VARIABLE = "SWEEPS_UI_PREFERENCES"  # JSON
OWNER = "sweeps.preferred"  # among them: the sweep's id, so that they are set once and the user's changes stay
_SCRIPT = """<script>{
const ours = %s, owner = "%s";
if (localStorage[owner] !== ours[owner]) Object.assign(localStorage, ours);
}</script>"""


def create_app() -> Any:
    """For `mlflow server --app-name sweeps`."""
    with warnings.catch_warnings(action="ignore"):  # of what MLflow uses
        from mlflow import server
        from mlflow.server.fastapi_app import app
        from starlette.responses import HTMLResponse

    script = _SCRIPT % (os.environ[VARIABLE].replace("<", r"\u003c"), OWNER)
    index = Path(server.__file__).with_name("js") / "build" / "index.html"
    page = index.read_text("utf-8").replace("</head>", f"{script}</head>", 1)

    async def with_preferences(scope: Any, receive: Any, send: Any) -> None:
        first = scope["type"] == "http" and scope["path"] == "/"
        await (HTMLResponse(page, headers={"Cache-Control": "no-store"}) if first else app)(scope, receive, send)

    return with_preferences
