"""Reads the parameters of the user's functions."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _OPTIONS["annotation_format"] = Format.FORWARDREF


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function`, even if an annotation names something imported under TYPE_CHECKING."""
    return inspect.signature(function, **_OPTIONS).parameters  # noqa: TID251
