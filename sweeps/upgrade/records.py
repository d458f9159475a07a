"""What the folders and the exports of formats 1 and 2 share, as format 3 has it."""

from typing import Any

from sweeps.forecasting.tables.frequency import Frequency

Json = dict[str, Any]
# The settings of `train` that format 3 added, as they then were.
_TRAIN = {"shuffle": True, "momentum": None, "weights": "best", "seed": None}


def config(model: Json, train: Json) -> Json:
    sections = {"train": _TRAIN | train, "model": model["settings"] | model["options"]}
    details = {"family": model["family"], "options": list(model["options"])}
    if model["family"] == "task":
        sections["train"].pop("loss", None)
        details = {}
    return {
        "sections": sections | ({"data": model["data"]} if model.get("data") else {}),
        "source": model["source"],
        "details": details,
    }


def encoding(old: Json) -> Json:
    return old | {"season": old.get("season") or Frequency(**old["frequency"]).season or 1}


def snapshot(weights: Json, numbers: dict[str, Json]) -> Json:
    attributes = {
        (path, name): value for path, some in numbers.items() for name, value in some.items() if name != "training"
    }
    return {"weights": weights, "attributes": attributes}


def checkpoint(old: Json) -> Json:
    """Format 1 kept only the last epoch's numbers. Its optimiser's state has a layout of its own, and starts afresh."""
    numbers, best_numbers = old.pop("numbers", {}), old.pop("best_numbers", None)
    best = snapshot(old.pop("best_weights"), numbers if best_numbers is None else best_numbers)
    latest, optimizer = snapshot(old.pop("weights"), numbers), old.pop("optimizer")
    return old | {"best": best, "latest": latest, "optimizer": {} if "moments" in optimizer else optimizer}


def left_by_data(snapshot: Json) -> Json:
    """Format 2 kept nothing of it, and called a task's `data` again."""
    return {"needs_data": True} if snapshot["attributes"].get(("", "_data_added_to_it")) else {}
