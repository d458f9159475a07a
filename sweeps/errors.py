"""The one exception and the one warning that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a spec, a flag, a table or a folder. The message says what, where, and what to do."""


class ForecastWarning(UserWarning):
    """A forecast was made, but there is reason to doubt it."""


def nearest(name: object, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of `known`, or lists them."""
    by_lower = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(str(name).lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[close[0]]}"?'
    names = list(by_lower.values())
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}." if names else "There are none."


def quoted(names: list[str]) -> str:
    """The first few, and a count of the rest."""
    shown = ", ".join(f'"{name}"' for name in names[:5])
    return f"{shown} and {len(names) - 5:,} more" if len(names) > 5 else shown
