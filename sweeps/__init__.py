"""Hyperparameter sweeps for neural SDEs and LSTMs. The names in `__all__` are the whole public API."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeps.api import Sweep, launch, open_sweep, spec_schema
    from sweeps.checking import CheckResult, check
    from sweeps.errors import ForecastWarning, InputError
    from sweeps.models.sde.solve.sdeint import sdeint

__all__ = [
    "CheckResult",
    "ForecastWarning",
    "InputError",
    "Sweep",
    "check",
    "launch",
    "open_sweep",
    "sdeint",
    "spec_schema",
]
_HOMES = {"CheckResult": "checking", "check": "checking", "ForecastWarning": "errors", "InputError": "errors"}


def __getattr__(name: str) -> Any:
    # Lazy, so that sweeps.trainers and sweeps.models import with nothing but torch and torchsde.
    if name == "sdeint":  # which an export has too
        return importlib.import_module("sweeps.models.sde.solve.sdeint").sdeint
    if name in __all__:
        if not Path(__file__).with_name("api.py").exists():  # this is an export's part of the package, loaded first
            sys.path[:] = [path for path in sys.path if Path(path, "sweeps") != Path(__file__).parent]
            for loaded in [one for one in sys.modules if one.partition(".")[0] == "sweeps"]:
                del sys.modules[loaded]
        return getattr(importlib.import_module(f"sweeps.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
