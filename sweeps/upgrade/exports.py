"""Opens an exported model of any format. It is converted in memory, since it may lie in a registry."""

import json
from pathlib import Path

from sweeps.errors import InputError
from sweeps.trainers.state.portable import loaded
from sweeps.upgrade import records
from sweeps.upgrade.records import Json


def open_export(path: Path) -> tuple[Json, Json, Path]:
    """Its description, its tensors, and the folder of the user's code."""
    path = path.resolve()
    if (path / "task.json").exists():
        return _task(json.loads((path / "task.json").read_bytes()), path)
    if (path / "final.json").exists():
        return _final(json.loads((path / "final.json").read_bytes()), path)
    description = json.loads((path / "model.json").read_bytes())
    if description["format"] > 3:
        raise InputError(f"{path} is from a newer version. Upgrade sde-sweeps to load it.")
    if description["format"] == 3:
        return description, _tensors(path / "weights.pt"), path / "code"
    fitted = {"correlations": {"final": _tensors(file)}} if (file := path / "correlation.pt").exists() else {}
    tensors = {"trials": {description["trial"]: _snapshot(path)}, "refits": {}, "fitted": fitted}
    return {"trials": [_trial(path)], "final": None}, tensors, path / "code"


def _task(old: Json, path: Path) -> tuple[Json, Json, Path]:
    attempt, stored = old["attempt"], _tensors(path / "weights.pt")
    recipe = attempt | {"config": records.config(attempt["model"], attempt["train"]), "data_seed": old["data_seed"]}
    snapshot = records.snapshot(stored["weights"], stored["numbers"])
    return {"recipe": recipe}, {"snapshot": snapshot, "left": records.left_by_data(snapshot)}, path / "code"


def _final(old: Json, path: Path) -> tuple[Json, Json, Path]:
    weights = {member["trial"] or member["baseline"]: member["weight"] for member in old["members"]}
    final = old | {"weights": weights, "encoding": records.encoding(old["encoding"])}
    tensors = {part: {one.name: _snapshot(one) for one in path.glob(f"{part}/*")} for part in ("trials", "refits")}
    description = {"trials": list(map(_trial, path.glob("trials/*"))), "final": final}
    return description, tensors | {"fitted": _tensors(path / "final.pt")}, next(path.glob("trials/*/code"), path)


def _trial(path: Path) -> Json:
    old = json.loads((path / "model.json").read_bytes())
    return old | {"config": records.config(old["model"], {}), "encoding": records.encoding(old["encoding"])}


def _snapshot(path: Path) -> Json:
    numbers = path / "numbers.pt"
    return records.snapshot(_tensors(path / "weights.pt"), _tensors(numbers) if numbers.exists() else {})


def _tensors(file: Path) -> Json:
    return loaded(file.read_bytes())
