"""Times two things turn and turn about, so that a change in the machine's load falls on both."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from sweeps.trainers.devices import keep_freed_memory

ETT_SPLIT = {"train": 8640, "val": 2880, "test": 2880}


def arguments(description: str | None, data: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu")
    if data:
        folder = os.environ.get("SWEEPS_TEST_DATA")
        parser.add_argument(
            "--data", type=Path, default=folder, required=not folder, help="The folder above benchmarks/ETTh1.csv."
        )
    return parser


def ett(data: Path, **settings: object) -> dict[str, object]:
    path = data.resolve() / "benchmarks" / "ETTh1.csv"
    return {"path": str(path), "targets": ["OT"], "horizon": 24, "split": ETT_SPLIT, **settings}


def as_a_worker() -> None:
    """Set this process up as a trial's is. It holds for both sides of a comparison."""
    torch.set_num_threads(1)
    keep_freed_memory()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def race(name: str, ours: Callable[[], object], theirs: Callable[[], object], rounds: int = 15) -> None:
    """Prints a row of a Markdown table: both medians, and the ratio's median and quartiles."""
    for work in (ours, theirs, ours, theirs):
        seconds(work)
    pairs = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    low, middle, high = statistics.quantiles([other / own for own, other in pairs], n=4)
    own, other = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"| {name} | {own:.4g} ms | {other:.4g} ms | {middle:.3g} ({low:.3g} to {high:.3g}) |", flush=True)


def race_header() -> None:
    print("| work, and what it is against | ours | theirs | times as fast (quartiles) |\n| --- | --- | --- | --- |")
