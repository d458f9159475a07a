"""A URI's user information and its query's values are never stored or shown."""

import re

HIDDEN = "***"
# A password may hold any mark unescaped, so it runs to the last @. A web address's path or query has none.
_USER = re.compile(r"^(?!https?://[^/@]*:\d+[/?])[^/]*://(?!/)(.+)@")
_QUERY = re.compile(r"(?:[?&#](?:[^=&#@]*=)?+|;[^=&#;]*=)([^&]+)")


def _spans(uri: str) -> list[tuple[int, int]]:
    """Where the two readings overlap, as with a ? in a password or an @ in a query, all that either takes."""
    marked = [False] * len(uri)
    query = min((uri.index(mark) for mark in "?#;" if mark in uri), default=len(uri))
    for found in (*_USER.finditer(uri), *_QUERY.finditer(uri, query)):
        marked[found.start(1) : found.end(1)] = [True] * len(found[1])
    return [run.span() for run in re.finditer("x+", "".join("x" if mark else " " for mark in marked))]


def hidden(uri: str) -> str:
    for start, end in reversed(_spans(uri)):
        uri = uri[:start] + HIDDEN + uri[end:]
    return uri


def secrets_in(uri: str) -> list[str]:
    """The longest first. A user's name and password stand both together and apart."""
    whole = [uri[start:end] for start, end in _spans(uri)]
    return sorted({*whole, *(part for one in whole for part in one.split(":", 1))} - {""}, key=len, reverse=True)
