"""What it costs a task to have its data and its state checked."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.task import FILE
from benchmarks.timing import as_a_worker, seconds
from sweeps.trainers import loop
from sweeps.trainers.attempt import Attempt, KnownData
from sweeps.trainers.config import Config
from sweeps.trainers.reports import Failure, Fingerprint
from sweeps.trainers.run import run
from sweeps.trainers.state import attributes
from sweeps.trainers.tasks import data, guard
from sweeps.trainers.tasks.left import Left
from sweeps.trainers.tasks.task_objective import task_program
from sweeps.trainers.user_code import local_imports, opened_files
from sweeps.trainers.worker import Worker

# Every place where a trial enters them. None calls another.
GUARDS = [
    (data, "sample_of"),
    (Left, "of"),
    (Left, "sample"),
    (opened_files.Opened, "files"),
    (guard, "repeats_draws"),
    (attributes.Watch, "__init__"),
    (attributes.Watch, "changed"),
    (loop, "check_restored"),
    (local_imports.Copies, "uncopied"),
]
LARGE = """
import numpy as np, torch

class Task(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 1)

    def data(self, split):
        table = torch.from_numpy(np.load({file!r}))
        rows = table.split([9_980_000, 10_000, 10_000])[["train", "val", "test"].index(split)]
        return torch.utils.data.TensorDataset(rows[:, :3], rows[:, 3:])

    def loss(self, batch, step):
        return (self(batch[0]) - batch[1]).square().mean()
"""


def timed(attempt: Attempt, code: Path) -> tuple[float, float, list[object]]:
    """The seconds of the whole attempt and of its guards, and its reports."""
    spent: list[float] = []
    reports: list[object] = []

    def clocked(guard):
        def call(*arguments, **options):
            result = []
            spent.append(seconds(lambda: result.append(guard(*arguments, **options))))
            return result[0]

        return call

    patches = [patch.object(owner, name, clocked(getattr(owner, name))) for owner, name in GUARDS]
    for one in patches:
        one.start()
    whole = seconds(lambda: reports.extend(run(task_program(0), attempt, Worker(code))))
    patch.stopall()
    assert not isinstance(reports[-1], Failure), reports[-1].traceback
    return whole, sum(spent), reports


def measure(name: str, attempt: Attempt, code: Path, rounds: int) -> None:
    whole, guards, reports = timed(replace(attempt, kind="preflight", known_data=KnownData()), code)
    print(f"| {name}: its preflight | {whole:.3g} s | {guards:.3g} s | |")
    (fingerprint,) = (report for report in reports if isinstance(report, Fingerprint))
    trial, times = replace(attempt, known_data=KnownData((fingerprint,), fingerprint.files)), []
    for _ in range(rounds):
        opened_files._sha256.cache_clear()  # as in a new worker
        times.append(timed(trial, code)[:2])
    whole, guards = map(statistics.median, zip(*times, strict=True))
    print(f"| {name}: a trial | {whole:.3g} s | {guards:.3g} s | {guards / (whole - guards):.1%} |", flush=True)


def main() -> None:
    as_a_worker()
    print("| work | in all | the guards | they add |\n| --- | --- | --- | --- |")
    train = {"epochs": 9, "batch_size": 64, "schedule": "constant", "patience": None}
    smallest = Config({"model": {"layers": 2, "hidden": 24}, "train": train}, f"{FILE.name}:Classifier")
    measure("the example's smallest classifier", Attempt("train", smallest), FILE.parent, rounds=5)
    with tempfile.TemporaryDirectory() as scratch:
        np.save(file := f"{scratch}/table.npy", np.random.default_rng(0).random((10_000_000, 4), np.float32))
        Path(scratch, "task.py").write_text(LARGE.format(file=file))
        large = Attempt(
            "train", Config({"model": {}, "train": train | {"epochs": 1, "steps_per_epoch": 1000}}, "task.py:Task")
        )
        measure("ten million items from a 160 MB file", large, Path(scratch), rounds=5)


if __name__ == "__main__":
    main()
