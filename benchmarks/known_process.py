"""The default search on a process at irregular times, whose best possible forecast is known."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import sweeps
from benchmarks.timing import arguments
from sweeps.forecasting.data.prepare import prepare
from sweeps.kinds import load_spec
from sweeps.models.forecasts import Gaussian

RATE, VOLATILITY = 1.0, 1.0


def ornstein_uhlenbeck(rows: int = 8000) -> pd.DataFrame:
    """dy = -y dt + dW, sampled exactly, at exponential gaps of mean 0.5."""
    random = np.random.default_rng(0)
    gaps, values = random.exponential(0.5, rows), np.zeros(rows)
    for row in range(1, rows):
        decay, deviation = transition(gaps[row])
        values[row] = decay * values[row - 1] + deviation * random.normal()
    return pd.DataFrame({"time": gaps.cumsum(), "y": values})


def transition(elapsed: Any) -> tuple[Any, Any]:
    return np.exp(-RATE * elapsed), VOLATILITY * np.sqrt(-np.expm1(-2 * RATE * elapsed) / (2 * RATE))


def true_crps(spec: dict[str, Any]) -> float:
    """Of the process's own forecast distribution, on the same test windows."""
    ready = prepare(load_spec(spec))
    windows, times, values = ready.dataset.splits["test"], ready.table.times, ready.table.columns["y"]
    last = windows.first[0] + np.arange(len(windows))[:, None] - 1
    ahead = last + 1 + np.arange(ready.dataset.shape.horizon)
    decay, deviation = transition(times[ahead] - times[last])
    crps = Gaussian(torch.tensor(decay * values[last]), torch.tensor(deviation)).crps(torch.tensor(values[ahead]))
    return crps.mean().item() / ready.encoding.targets[0].pooled[1]


def main() -> None:
    device = arguments(__doc__).parse_args().device
    with tempfile.TemporaryDirectory() as scratch:
        ornstein_uhlenbeck().to_csv(table := Path(scratch, "ou.csv"), index=False)
        spec = {"data": {"path": str(table), "horizon": 4}, "metric": "crps", "resources": {"device": device}}
        status, truth = sweeps.launch(spec, out=Path(scratch, "sweep"), quiet=True).status(), true_crps(spec)
    print(f"The true process has a CRPS of {truth:.4f}.")
    for name, result in {**status["best_by_model"], "final forecast": status["final"]}.items():
        print(f"{name}: {result['test']['crps']:.4f}, {result['test']['crps'] / truth - 1:+.1%}")


if __name__ == "__main__":
    main()
