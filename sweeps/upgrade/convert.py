"""A folder of an older format, file by file, as today's has it. Format 2 only added to format 1."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sweeps import kinds
from sweeps.errors import InputError
from sweeps.forecasting.results import Parity, as_event
from sweeps.record.events import FORMAT
from sweeps.record.folder import Folder
from sweeps.record.inputs import as_stored, read_stored
from sweeps.record.journal import damaged
from sweeps.record.secrets import hidden
from sweeps.run.launch import axes_of
from sweeps.spec.space import KEYS
from sweeps.spec.text import dump_yaml, parse_yaml
from sweeps.trainers.state.checkpoint import TrainingState
from sweeps.trainers.state.portable import dumped, loaded
from sweeps.upgrade import records
from sweeps.upgrade.records import Json
from sweeps.upgrade.scripts import convert_script_sweep


def converted_files(folder: Folder, wanted: str) -> Iterator[tuple[str, bytes]]:
    """By their paths in the folder. `wanted` is that of a note on what identifies its table."""
    entries, spec = _entries(folder), parse_yaml(read_stored(folder.spec).decode())
    created = entries[0]["event"]
    if created["format"] == 3:
        created["format"] = FORMAT
        if created["kind"] == "script":
            convert_script_sweep(spec, entries)
            yield folder.spec.name, dump_yaml(spec).encode()
        yield folder.journal.name, b"".join(json.dumps(entry).encode() + b"\n" for entry in entries)
        return
    if is_task := created.get("task") == "own":
        entries.append({"at": entries[-1]["at"], "event": _result("default_interval", "step")})
    else:
        old = json.loads(read_stored(folder.root / "data.json"))
        encoding = records.encoding(old["encoding"])
        created["data"]["season"] = encoding["season"]
        data = {"path": spec["data"]["path"], "reading": spec["data"], "split": spec["data"]["split"]}
        yield "data.json", json.dumps(old | data | {"encoding": encoding}).encode()
        yield wanted, json.dumps({"rows_digest": old.get("rows_digest")}).encode()
        spec.setdefault("final", {"ensemble": False, "refit": False})
        spec["models"] = {name: _forecasters_block(block) for name, block in spec["models"].items()}
    for owner, key in ((spec["tracking"], "uri"), (created, "tracking_uri")):
        owner[key] = owner.get(key) and hidden(owner[key])
    created |= {"kind": "task" if is_task else "forecasting", "format": FORMAT, "workdir": spec.get("workdir")}
    created |= {"seed": spec["search"]["seed"], "setup": spec["setup"], "blocks": _axes(folder, spec, created)}
    yield folder.spec.name, dump_yaml(spec).encode()
    yield folder.journal.name, b"".join(json.dumps(entry).encode() + b"\n" for entry in _converted(entries))
    for file in folder.root.glob("trials/*/*epoch-*.pt"):
        checkpoint = records.checkpoint(loaded(file.read_bytes()))
        yield str(file.relative_to(folder.root)), dumped(checkpoint)
        if left := records.left_by_data(checkpoint["latest"]):
            yield f"trials/{file.parent.name}/from-data.pt", dumped(left)


def check(old: Folder, new: Folder) -> None:
    """That it has the same trials, scores and weights."""
    events, state = [entry["event"] for entry in _entries(old)], new.state()
    if events[0]["format"] == 3:  # whose events are unchanged
        return
    scores = {event["trial"]: list[str]() for event in events if event["type"] == "trial_created"}
    for event in events:
        if event.get("report", {}).get("type") == "epoch" and not event.get("repeat"):
            scores[event["trial"]].append(str(float(event["report"]["val"]["scores"][state.sweep.metric])))
    found = {
        trial.id: [str(state.sweep.ranking.of(e.val.scores)) for e in trial.epochs] for trial in state.trials.values()
    }
    names = [str(file.relative_to(old.root)) for file in old.root.glob("trials/*/*epoch-*.pt")]
    weights = (
        TrainingState.load(new.stored(n)).best.weights.keys() == loaded(old.root / n)["best_weights"].keys()
        for n in names
    )
    if found != scores or not all(weights):
        raise InputError(f"{old.path} could not be upgraded, and is unchanged. Please report this to sde-sweeps.")


def _entries(folder: Folder) -> list[Json]:
    entries = []
    for number, line in enumerate(folder.journal.read_bytes().split(b"\n")[:-1], start=1):
        try:
            entries.append(json.loads(line))
        except ValueError:
            raise damaged(folder.journal, number) from None
    return entries


def _forecasters_block(block: Json) -> Json:
    """These keys were settings of the user's class. A `train` that is a mapping of settings was not."""
    if not (block.get("class") or block.get("dynamics")):
        return block
    train = block.get("train")
    overrides = isinstance(train, dict) and not train.keys() & {*KEYS, "parameters"}
    own = {
        key: block.pop(key)
        for key in ("task", "method", "parameters", *([] if overrides else ["train"]))
        if key in block
    }
    return block | {"parameters": own} if own else block


def _axes(folder: Folder, spec: Json, created: Json) -> Json:
    """If today's rules cannot read the spec, the report does without them."""
    with contextlib.suppress(InputError):
        kind = next(kind for kind in kinds.KINDS if kind.name == created["kind"])
        blocks = as_stored(kind.spec, spec).blocks(folder.code)
        return {name: {key: asdict(axis) for key, axis in axes.items()} for name, axes in axes_of(blocks).items()}
    return {name: {} for name in created["blocks"]}


def _converted(entries: list[Json]) -> Iterator[Json]:
    counts = list(itertools.accumulate(entry["event"]["type"] == "trial_created" for entry in entries))
    each = [_events(entry["event"], trials, counts[-1]) for entry, trials in zip(entries, counts, strict=True)]
    ends = [0, *itertools.accumulate(map(len, each))]
    for entry, events in zip(entries, each, strict=True):
        for event in events:
            yield {
                "at": entry["at"],
                "event": event | {"entries": ends[event["entries"]]} if "entries" in event else event,
            }


def _events(event: Json, trials: int, in_all: int) -> list[Json]:
    """`trials` is the number that the sweep had by then."""
    report = event.get("report", {})
    for owner in (event, report, *event.get("baselines", {}).values()):
        for split in (split for split in ("val", "test") if owner.get(split)):
            owner[split] = {"scores": owner[split].pop("scores"), "details": owner[split]}
    match event["type"]:
        case "trial_created":
            event["config"] = records.config(event.pop("model"), event.pop("train"))
        case "reported" if report["type"] == "chose":
            report["type"] = "kernels_chosen"
        case "retracked":
            event["uri"] = event["uri"] and hidden(event["uri"])
        case "illustrated":
            return [_result("excerpt", event, event["trial"])]
        case "checked":
            return [asdict(as_event(Parity(event["outcome"], event["detail"]), event["trial"]))]
        case "combined" if trials < in_all:
            return []  # a later trial ended it, and its members' weights may be gone
        case "combined" if not event["members"]:
            return [_result("no_final", {"trials": trials, "why": " ".join(event["warnings"]).partition(". ")[2]})]
        case "combined":
            members = [member["trial"] for member in event["members"] if member["trial"]]
            final = _result("final", event | {"trials": trials}) | {"needs": members}
            return [final, {"type": "refits_chosen", "trials": members if event["refit"] else []}]
    return [event]


def _result(name: str, value: Any, trial: str | None = None) -> Json:
    return {"type": "result", "name": name, "value": value, "trial": trial}
