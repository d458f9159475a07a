"""ETTh1, OT, horizon 24: our default sweep against NeuralForecast's AutoLSTM, stopped after a budget of CPU time.

AutoLSTM runs its own default search with Optuna, in a process of its own. Its best finished trial, by
validation, is scored on the same standardised test windows. That scoring is not charged to it.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TRAIN, VAL, TEST, HORIZON = 8640, 2880, 2880, 24


def peer(file: str, budget: float) -> None:
    """Imports nothing of ours, so that it can run in an environment of its own."""
    import contextlib
    import copy

    import pandas as pd
    import torch
    from neuralforecast import NeuralForecast
    from neuralforecast.auto import AutoLSTM
    from pytorch_lightning import Callback

    torch.set_num_threads(1)
    table = pd.read_csv(file, parse_dates=["date"]).head(TRAIN + VAL + TEST)
    scaled = (table["OT"] - table["OT"][:TRAIN].mean()) / table["OT"][:TRAIN].std(ddof=0)
    frame = pd.DataFrame({"unique_id": "OT", "ds": table["date"], "y": scaled})
    finished = []

    class Spent(BaseException):
        pass

    class Budget(Callback):
        def on_train_batch_end(self, *_: Any) -> None:
            if time.process_time() > budget:
                raise Spent

    class Watched(AutoLSTM):
        def _fit_model(self, cls_model: Any, config: Any, *rest: Any, **named: Any) -> Any:
            quiet = {
                "callbacks": [Budget()],
                "logger": False,
                "enable_progress_bar": False,
                "enable_model_summary": False,
            }
            model = super()._fit_model(cls_model, {**config, **quiet}, *rest, **named)
            finished.append((float(model.metrics["ptl/val_loss"]), time.process_time(), copy.deepcopy(model)))
            return model

    forecaster = NeuralForecast([Watched(h=HORIZON, backend="optuna", num_samples=1000)], freq="h")
    with contextlib.suppress(Spent):
        forecaster.fit(frame.head(TRAIN + VAL), val_size=VAL)
    spent = time.process_time()
    mse = None
    if finished:
        from neuralforecast.tsdataset import TimeSeriesDataset

        best = min(finished, key=lambda trial: trial[0])[2]
        best.set_test_size(TEST)
        predicted = best.predict(TimeSeriesDataset.from_df(frame)[0], step_size=1).reshape(-1, HORIZON)
        truth = torch.tensor(scaled.to_numpy()[-TEST:]).unfold(0, HORIZON, 1).numpy()
        mse = float(((predicted - truth) ** 2).mean())
    print(json.dumps({"mse": mse, "cpu": spent, "finished_at": [round(trial[1]) for trial in finished]}))


def ours(data: Path, device: str) -> tuple[float, float]:
    """The test MSE, and the CPU time of the command and every process under it, sampled as it runs."""
    import psutil

    import sweeps
    from benchmarks.timing import ett
    from benchmarks.watching import command

    used: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "spec.yaml").write_text(json.dumps({"data": ett(data), "resources": {"device": device}}))
        launch = command("launch", f"{scratch}/spec.yaml", "--out", f"{scratch}/sweep")
        driver = psutil.Popen(launch, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in [driver, *driver.children(recursive=True)]:
                    used[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.25)
        return sweeps.open_sweep(f"{scratch}/sweep").status()["best"]["test"]["mse"], sum(used.values())


def main() -> None:
    from benchmarks.timing import arguments, ett

    parser = arguments(__doc__, data=True)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--python", default=sys.executable, help="An interpreter that has neuralforecast.")
    options = parser.parse_args()
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if options.device == "cpu" else {}
    command = [options.python, "-P", __file__, "--peer", str(ett(options.data)["path"]), str(60 * options.minutes)]
    theirs = json.loads(subprocess.check_output(command, env=os.environ | hidden, text=True).splitlines()[-1])
    print(
        f"AutoLSTM: test MSE {theirs['mse']} after {theirs['cpu']:.0f} s of CPU. Its trials ended at "
        f"{theirs['finished_at']} s."
    )
    mse, cpu = ours(options.data, options.device)
    print(f"Ours: test MSE {mse:.4f} after {cpu:.0f} s of CPU, {cpu / theirs['cpu']:.2f} of AutoLSTM's.")


if __name__ == "__main__":
    peer(sys.argv[2], float(sys.argv[3])) if sys.argv[1:2] == ["--peer"] else main()
