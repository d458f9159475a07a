"""A whole default sweep on ETTh1 against a plain script, and how the driver's cost grows with the trials."""

import gc
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import sweeps
from benchmarks.timing import arguments, ett, seconds
from benchmarks.watching import run_quietly
from sweeps.forecasting.views.subject import subject
from sweeps.kinds import load_spec, prepare, reopen
from sweeps.record import journal
from sweeps.record.events import Concluded
from sweeps.record.folder import Folder
from sweeps.record.state import fold
from sweeps.views.status import status_json


def launch(spec: dict[str, object], out: Path) -> float:
    """Wall time of the command, from a cold start to its exit."""
    file = out.with_suffix(".yaml")
    file.write_text(json.dumps(spec))
    return seconds(lambda: run_quietly("launch", file, "--out", out))


def plain_search(data: Path) -> dict[str, object]:
    """The default one, less what the plain script lacks: several look-backs, scaled windows and a final forecast."""
    default = prepare(load_spec({"data": ett(data, lookback=240)})).spec
    lacking = {"scale_windows": False, "mlp": 0, "volatility": False}
    return {
        "data": ett(data, lookback=240),
        "train": default.train | {"epochs": 8, "patience": 3, "steps_per_epoch": None},
        "models": {name: block | lacking for name, block in default.models.items()},
        "final": {"ensemble": False, "refit": False},
    }


def against_plain_tune(data: Path, device: str, scratch: Path) -> None:
    folder = Folder(scratch / "default")
    ours = launch(plain_search(data) | {"resources": {"device": device}}, folder.path)
    state, trials = folder.state(), sweeps.open_sweep(folder.path).status()["trials"]
    attempts = [attempt for trial in state.trials.values() for attempt in trial.attempts]
    span = max(attempt.ended for attempt in attempts) - min(attempt.started for attempt in attempts)
    slots = max(sum(other.started <= a.started < other.ended for other in attempts) for a in attempts)
    training, validating = (
        sum(trial[key] for trial in trials) / (slots * span) for key in ("train_seconds", "val_seconds")
    )
    print(
        f"From the first trial on, training takes {training:.0%} of the time of {slots} slots and validation "
        f"{validating:.0%}, over {span:.0f} s."
    )

    dataset = reopen(folder).prepared.dataset
    job = {part: (int(windows.first[0]), len(windows)) for part, windows in dataset.splits.items()}
    job |= {"values": dataset.inputs, "window": (dataset.shape.lookback, dataset.shape.horizon), "device": device}
    job["trials"] = [{"config": trial["config"], "epochs": trial["epochs"]} for trial in trials]
    (scratch / "job").write_bytes(pickle.dumps(job))
    command = [sys.executable, str(Path(__file__).with_name("plain_tune.py")), str(scratch / "job")]
    theirs = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    epochs = sum(trial["epochs"] for trial in trials)
    print(
        f"{len(trials)} trials, {epochs} epochs: {ours:.0f} s, against {theirs:.0f} s for the plain script: "
        f"{theirs / ours:.2f} times as fast."
    )


def sde_engines(data: Path, device: str, scratch: Path) -> None:
    """The default search's first SDE, on each engine by turns, with the same epochs."""
    block = prepare(load_spec({"data": ett(data)})).spec.blocks()["sde"]
    config = block.config(block.centre())
    sde = {name: value for name, value in config["model"].items() if value is not None}
    spec = {
        "data": ett(data, **config["data"]),
        "final": {"ensemble": False, "refit": False},
        "search": {"method": "grid", "scheduler": "none", "concurrency": 1},
        "train": config["train"] | {"epochs": 2, "lr": {"values": [1e-3, 2e-3, 3e-3]}},
        "models": {engine: sde | {"type": "sde", "engine": engine} for engine in ("fused", "torchsde")},
        "resources": {"device": device},
    }
    launch(spec, scratch / "engines")
    trials = sweeps.open_sweep(scratch / "engines").status()["trials"]
    ours, theirs = (sum(t["train_seconds"] for t in trials if t["engine"] == name) for name in ("fused", "torchsde"))
    print(f"The default SDE trains in {ours:.1f} s, against {theirs:.1f} s on torchsde: {theirs / ours:.2f} times.")


def gpu_gains(data: Path, device: str, scratch: Path) -> None:
    """The default sweep, against one with torchsde and a whole GPU for each trial, and against the cores alone."""
    default = prepare(load_spec({"data": ett(data)})).spec
    plain = default.models | {"sde": default.models["sde"] | {"engine": "torchsde"}}
    others = {
        "torchsde, one trial a GPU": {
            "data": ett(data, lookback=default.data.lookback),
            "search": default.search.model_dump(include={"grace", "keep"}),
            "train": default.train,
            "models": plain,
            "resources": {"device": device, "gpus": 1},
        },
        "the cores alone": {"resources": {"device": "cpu"}},
    }
    ours = launch({"data": ett(data), "resources": {"device": device}}, scratch / "shared")
    for number, (name, spec) in enumerate(others.items()):
        theirs = launch({"data": ett(data), **spec}, scratch / f"other-{number}")
        print(f"The default sweep takes {ours:.0f} s, against {theirs:.0f} s for {name}: {theirs / ours:.2f} times.")


def growth(device: str, scratch: Path) -> None:
    """Trials of one step, so that the time between them is the driver's."""
    spec = {
        "data": {"lookback": 4, "horizon": 1, "split": {"train": 40, "val": 10, "test": 10}},
        "search": {"trials": 1000},
        "train": {"epochs": 1, "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 0.1}},
        "models": {"lstm": {"layers": 1, "hidden": {"min": 2, "max": 8}}},
        "resources": {"device": device},
    }
    folder = Folder(scratch / "tiny")
    launch(spec, folder.path)
    entries = journal.read(folder.journal)
    ends = [place for place, entry in enumerate(entries) if isinstance(entry.event, Concluded)]
    driver, status = {}, {}
    gc.freeze()  # `status` does not have torch and Ray in its heap
    gc.set_threshold(100_000)
    for count in (100, 1000):
        driver[count] = (entries[ends[count - 1]].at - entries[ends[9]].at) / (count - 10)  # once the workers are up
        content = b"".join(map(journal.encode, entries[: ends[count - 1] + 1]))
        timings = [
            seconds(
                lambda c=content: json.dumps(
                    status_json(folder, state := fold(journal.decode(c)), subject(folder, state))
                )
            )
            for _ in range(7)
        ]
        status[count] = sorted(timings)[3] / count
    for name, cost in {"The driver": driver, "`status`, less its start-up,": status}.items():
        print(
            f"{name} takes {1000 * cost[100]:.3g} ms a trial at 100 trials and {1000 * cost[1000]:.3g} at "
            f"1,000: {cost[1000] / cost[100]:.2f} times."
        )
    print(f"The report of 1,000 trials is {folder.report.stat().st_size / 2**20:.1f} MiB.")


def main() -> None:
    options = arguments(__doc__, data=True).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        against_plain_tune(options.data, options.device, Path(scratch))
        sde_engines(options.data, options.device, Path(scratch))
        if options.device != "cpu":
            gpu_gains(options.data, options.device, Path(scratch))
        growth(options.device, Path(scratch))


if __name__ == "__main__":
    main()
