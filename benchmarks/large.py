"""Whole sweeps of a large model and of a wide table, and the baselines of a table with a hole."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.timing import seconds
from benchmarks.watching import Watched
from sweeps.kinds import load_spec, prepare

TASK = """
import torch

class Large(torch.nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def data(self, split):
        return torch.randn(8, self.in_features)

    def loss(self, batch, step):
        return self(batch).square().mean()
"""


def swept(spec: dict[str, Any], folder: Path) -> tuple[float, float, float]:
    """The peak of the driver and of any process, and what is left in the temporary folder, in MB."""
    (file := folder / "spec.yaml").write_text(json.dumps(spec))
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        out, log = tempfile.mkdtemp(dir=folder), folder / "log"
        sweep = Watched("launch", file, "--out", out, log=log, env=os.environ | {"TMPDIR": temp, "RAY_TMPDIR": temp})
        while sweep.look():
            time.sleep(0.2)
        assert not sweep.driver.returncode, log.read_text()
        left = sum(path.lstat().st_size for path in Path(temp).rglob("*"))
    return sweep.peaks[sweep.driver] / 1e6, max(sweep.peaks.values()) / 1e6, left / 1e6


def large_model(folder: Path) -> None:
    (folder / "large.py").write_text(TASK)
    spec = {"train": {"epochs": 3, "lr": {"min": 1e-4, "max": 1e-3}}, "search": {"trials": 6, "scheduler": "none"}}
    (small, _, _), (large, _, left) = (
        swept(spec | {"models": {"net": {"task": "large.py:Large", "width": width}}}, folder) for width in (8, 3536)
    )
    checkpoint = max(path.stat().st_size for path in folder.rglob("epoch-*.pt")) / 1e6
    print(
        f"50 MB of weights: the driver peaks at {large:,.0f} MB, which is {(large - small) / checkpoint:.1f} "
        f"checkpoints of {checkpoint:.0f} MB above a tiny model's. {left:.2f} MB is left outside the sweep's folder."
    )


def waves(rows: int, columns: int) -> pd.DataFrame:
    values = np.sin(np.arange(rows) * np.pi / 12)[:, None] + np.random.default_rng(0).normal(size=(rows, columns))
    times = pd.date_range("2024-01-01", periods=rows, freq="h")
    return pd.DataFrame(values).add_prefix("y").assign(time=times)


def wide_table(folder: Path) -> None:
    waves(2645, 862).to_parquet(folder / "wide.parquet")
    data = {"path": "wide.parquet", "targets": [f"y{n}" for n in range(862)], "lookback": 336, "horizon": 720}
    spec = {"data": data, "train": {"epochs": 2, "steps_per_epoch": 3}, "search": {"trials": 2}}
    driver, most, _ = swept(spec, folder)
    print(f"862 targets, 720 steps ahead: the driver peaks at {driver:,.0f} MB, and any process at {most:,.0f} MB.")


def one_hole(_: Path) -> None:
    def baselines(table: pd.DataFrame) -> float:
        spec = load_spec({"data": {"lookback": 1024, "horizon": 720}})
        return seconds(lambda: prepare(spec, table).baselines(lambda _: None))

    whole = waves(12_000, 1)
    holed = whole.assign(y0=whole["y0"].mask(whole.index == 4000))
    _warm_up, without, with_one = map(baselines, (whole, whole, holed))
    print(f"To the baselines: {with_one:.1f} s with one missing value, {with_one / without:.2f} times as long.")


def main() -> None:
    cases = {case.__name__: case for case in (large_model, wide_table, one_hole)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
