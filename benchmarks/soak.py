"""Many short trials, with kills, a hang and an MLflow outage at seeded moments. It exits 1 if anything is amiss."""

import argparse
import contextlib
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

import psutil

import sweeps
from benchmarks.watching import Watched, run_quietly
from sweeps.cluster.cleanup import end_processes
from sweeps.record.folder import Folder
from sweeps.tracking.store import QUIET, import_mlflow

EPOCHS = 2
OUTAGE = 15  # seconds
MAX_GROWTH = 1.1  # of the last driver's memory
TASK = """
import pathlib, time, torch

class Line(torch.nn.Linear):
    def __init__(self, hang):
        super().__init__(4, 1)
        self.hang = pathlib.Path(hang)

    def data(self, split):
        return torch.randn(32, 4)

    def loss(self, batch, step):
        try:
            self.hang.unlink()
            time.sleep(3600)
        except FileNotFoundError:
            return (self(batch) - batch.sum(1, keepdim=True)).square().mean()
"""


class Soak:
    def __init__(self, folder: Path, trials: int) -> None:
        self.folder, self.out, self.trials = folder, Folder(folder / "sweep"), trials
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.uri, self.back_at = f"http://127.0.0.1:{self.port}", float("inf")
        (folder / "line.py").write_text(TASK)
        spec = {
            "models": {"line": {"task": "line.py:Line", "hang": str(folder / "hang")}},
            "train": {"epochs": EPOCHS, "batch_size": 8, "lr": {"min": 0.001, "max": 0.1}},
            "search": {"trials": trials, "method": "random", "scheduler": "none"},
            "resources": {"step_time_limit": 8},
            "tracking": {"uri": self.uri},
        }
        (folder / "spec.yaml").write_text(json.dumps(spec))
        self.drivers: list[Watched] = []
        self.memory: list[int] = []  # the latest driver's, while trials run

    def drive(self, *arguments: object) -> None:
        self.drivers.append(Watched(*arguments, "--no-dashboard", log=self.folder / "log"))
        self.memory = []

    def start_server(self) -> None:
        command = ["-m", "mlflow", "server", f"--port={self.port}", "--workers=1", "--backend-store-uri=sqlite:///m.db"]
        variables = os.environ | QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        quiet, self.back_at = subprocess.DEVNULL, float("inf")
        self.server = psutil.Popen(
            [sys.executable, *command], cwd=self.folder, env=variables, stdout=quiet, stderr=quiet
        )
        while self.server.poll() is None:
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.uri}/health", timeout=5):
                return
            time.sleep(0.5)
        raise RuntimeError("The MLflow server did not start.")

    def stop_server(self) -> None:
        if self.server.poll() is None:
            end_processes([*self.server.children(recursive=True), self.server])
            self.server.wait()
        self.back_at = time.monotonic() + OUTAGE

    def kill_driver(self) -> None:
        self.drivers[-1].driver.kill()
        self.drivers[-1].driver.wait()
        self.drive("resume", self.out.path)

    def kill_worker(self) -> None:
        began = [one.began for trial in self.out.state().trials.values() for one in trial.attempts if one.began]
        end_processes([process for process in self.drivers[-1].peaks if process.pid == began[-1].places[0].pid])

    def hang(self) -> None:
        (self.folder / "hang").touch()

    def run(self, seed: int) -> None:
        """The faults fall in the first three fifths, which leaves the last driver long enough to judge its memory."""
        faults = [self.kill_driver, self.kill_driver, self.kill_worker, self.kill_worker, self.hang, self.stop_server]
        moments = random.Random(seed).sample(range(5, self.trials * 3 // 5), len(faults))
        due = sorted(zip(moments, faults, strict=True), key=lambda pair: pair[0])
        self.drive("launch", self.folder / "spec.yaml", "--out", self.out.path)
        before = 0
        while self.drivers[-1].look():
            done = self.out.journal.read_bytes().count(b'"concluded"') if self.out.journal.exists() else 0
            if before < done < self.trials:
                self.memory.append(self.drivers[-1].driver.memory_info().rss)
                if due and due[0][0] <= done:
                    print(f"After {done} trials: {due[0][1].__name__}", flush=True)
                    due.pop(0)[1]()
            if time.monotonic() > self.back_at:
                self.start_server()
            before = done
            time.sleep(0.3)
        if "MLflow lacks part" in (self.folder / "log").read_text():
            self.send_the_rest()

    def send_the_rest(self) -> None:
        """On a fast machine the outage outlasts the sweep, which then asks for a `resume`."""
        print("The sweep ended during the outage: resume", flush=True)
        if self.server.poll() is not None:
            self.start_server()
        run_quietly("resume", self.out.path)

    def checks(self) -> dict[str, bool]:
        status, client = sweeps.open_sweep(self.out.path).status(), import_mlflow().MlflowClient(self.uri)
        trials, runs = status["trials"], client.search_runs([one.experiment_id for one in client.search_experiments()])
        endings = Counter((trial["status"], trial["error"]["cause"] if trial["error"] else None) for trial in trials)
        completed = [trial for trial in trials if trial["status"] == "completed"]
        points = {len(client.get_metric_history(trial["mlflow_run_id"], "val/loss")) for trial in completed}
        third = len(self.memory) // 3
        early, late = (statistics.median(part) / 1e6 for part in (self.memory[third:-third], self.memory[-third:]))
        return {
            "the sweep finished": status["state"] == "finished" and not self.drivers[-1].driver.returncode,
            f"one trial hung, and the others completed: {dict(endings)}": (
                endings == {("completed", None): self.trials - 1, ("failed", "hang"): 1}
            ),
            "no config came twice": len({json.dumps(trial["config"]) for trial in trials}) == self.trials,
            "each trial has one run in MLflow": (
                sorted(run.info.run_id for run in runs) == sorted(one["mlflow_run_id"] for one in (status, *trials))
            ),
            "each run has ended, with each epoch once": (
                points == {EPOCHS} and all(run.info.status != "RUNNING" for run in runs)
            ),
            "no process is left": not [process for driver in self.drivers for process in driver.survivors()],
            f"the driver's memory is level: {early:.0f} MB, then {late:.0f} MB": late < MAX_GROWTH * early,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), options.trials)
        soak.start_server()
        try:
            soak.run(options.seed)
            checks = soak.checks()
        finally:
            soak.stop_server()
            end_processes([watched.driver for watched in soak.drivers])
            print(*(soak.folder / "log").read_text().splitlines()[-30:], sep="\n", file=sys.stderr)
    for name, passed in checks.items():
        print("ok    " if passed else "FAILED", name)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
