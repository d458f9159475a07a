"""Peak memory above a warmed-up process, each case in a process of its own. Linux only."""

import multiprocessing
import pickle
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import as_a_worker
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.forecasting.forecast_objective import forecast_program
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.run import run
from sweeps.trainers.settings import Metric
from sweeps.trainers.worker import Worker

ROWS = 10_000_000


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_above_idle(work: Callable[[], object], device: str) -> int:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        idle = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - idle
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    idle = _resident("VmRSS")
    work()
    return _resident("VmHWM") - idle


def train(small: Path, large: Path) -> int:
    """An idle worker is one that has run a tiny trial. The table's own bytes count."""
    as_a_worker()
    model = ModelConfig("lstm", {"patch": 24, "layers": 1})
    attempt = Attempt("train", model.config({"train": {"epochs": 1, "batch_size": 256}}), Metric("mse"), log_every=100)

    def epoch(file: Path) -> None:
        with file.open("rb") as stream:
            dataset = pickle.load(stream)
        assert list(run(forecast_program(dataset), attempt, Worker()))[-1].ended_by == "epochs"

    epoch(small)
    return peak_above_idle(lambda: epoch(large), "cpu")


def store_dataset(rows: int, file: Path) -> None:
    import pandas as pd

    from sweeps.forecasting.data.prepare import prepare
    from sweeps.kinds import load_spec

    values = np.sin(np.arange(rows) / 30) + np.random.default_rng(0).normal(size=rows)
    frame = pd.DataFrame({"time": pd.date_range("2000-01-01", periods=rows, freq="min"), "y": values})
    data = {"lookback": 96, "horizon": 24, "calendar": None if rows == ROWS else False}
    file.write_bytes(pickle.dumps(prepare(load_spec({"data": data}), frame).dataset, protocol=5))


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool, tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "small"), Path(folder, "large")
        list(pool.map(store_dataset, (5000, ROWS), files))
        peak = pool.submit(train, *files).result()
        print(
            f"An epoch over {ROWS:,} rows peaks at {peak / 2**20:.0f} MiB: {peak / (4 * ROWS):.2f} times their "
            "float32 values."
        )


if __name__ == "__main__":
    main()
