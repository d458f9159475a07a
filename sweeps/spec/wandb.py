"""The keys of a W&B sweep file that mean the same for any kind of work."""

import contextlib
import difflib
from typing import Any

import numpy as np

from sweeps.errors import InputError, nearest
from sweeps.spec.load import Document
from sweeps.spec.space import MAX_GRID_AXIS, parse_space

_METHODS = ("bayes", "random", "grid")
_OURS = ("search", "resources", "triage", "tracking", "setup")  # which may be added to the file
_READ = ("name", "project", "method", "metric", "parameters", "early_terminate", "run_cap")
MAX_BRACKETS = 100


def sections(file: Document, more: tuple[str, ...]) -> tuple[Document, list[str]]:
    """A spec with no `models`, and notes on what had no meaning here. The kind reads `more` keys itself."""
    known = (*_READ, *_OURS, *more)
    ignored = [key for key in file if key not in known]
    for key in ignored:
        if difflib.get_close_matches(key, known, cutoff=0.8):
            raise InputError(f"{key}: unknown key. {nearest(key, known)}")
    metric = mapping(file, "metric") if not isinstance(file.get("metric"), str) else {"name": file["metric"]}
    ignored += [f"metric.{key}" for key in metric if key.startswith("impute")]
    search = _search(file) | mapping(file, "search")
    notes = [f"These keys of the W&B file mean nothing here, and are ignored: {', '.join(ignored)}."] if ignored else []
    if "trials" not in search and search["method"] != "grid":
        notes.append("The W&B file has no run_cap, so the number of trials is that of --trials, or the default.")
    spec = {
        **{key: file[key] for key in ("name", *_OURS) if key in file},
        "metric": {key: value for key, value in metric.items() if not key.startswith("impute")},
        "search": search,
        "tracking": ({"experiment": file["project"]} if "project" in file else {}) | mapping(file, "tracking"),
    }
    return spec, notes


def mapping(owner: Document, key: str) -> Document:
    value = owner.get(key) or {}
    if not isinstance(value, dict):
        raise InputError(f"{key}: must be a mapping of keys to values, not {value!r}.")
    return value


def as_wandb_means(space: Any, grid: bool) -> Any:
    """Where that is not what our own spec would mean. See its config/schema.json and grid_search.py."""
    if not isinstance(space, dict):
        return space
    if space.keys() == {"min", "max"} and all(type(end) is int for end in space.values()):
        return space | {"distribution": "int_uniform"}
    if not (grid and space.get("distribution") == "q_uniform"):
        return space
    parse_space(space)
    low, high, q = space["min"], space["max"], space.get("q", 1)
    if (high - low) / q > MAX_GRID_AXIS:
        raise ValueError(f"a grid takes at most {MAX_GRID_AXIS:,} values of a setting.")
    return {"values": [v if isinstance(v, int) else float(f"{v:.12g}") for v in np.arange(low, high, q).tolist()]}


def _search(file: Document) -> Document:
    method = file.get("method", "random")
    if str(method) not in _METHODS:
        raise InputError(f'method: there is no "{method}" here. {nearest(method, _METHODS)}')
    search: Document = {"method": method, "scheduler": "none"}
    if "run_cap" in file:
        search["trials"] = file["run_cap"]
    if stopping := mapping(file, "early_terminate"):
        with contextlib.suppress(KeyError, TypeError, ArithmeticError, ValueError):
            if stopping["type"] == "hyperband" and stopping.get("eta", 3) > 1:
                return search | _hyperband(stopping)
        raise InputError(
            "early_terminate: needs type: hyperband, with min_iter, or with max_iter and s. max_iter is at least eta."
        )
    return search


def _hyperband(stopping: Document) -> Document:
    """As in W&B's hyperband_stopping.py: `max_iter` comes first, and gives `s` brackets below it and none above."""
    eta = stopping.get("eta", 3)
    asha = {"scheduler": "asha", "reduction": eta, "rung_score": "latest" if stopping.get("strict") else "best"}
    if "max_iter" not in stopping:
        return asha | {"grace": max(1, int(stopping["min_iter"]))}
    bracket, rungs = stopping["max_iter"], set[int]()
    for _ in range(min(stopping["s"], MAX_BRACKETS)):
        bracket /= eta
        rungs |= {int(bracket)} - {0}
    return asha | {"grace": min(rungs), "rungs": sorted(rungs)}
