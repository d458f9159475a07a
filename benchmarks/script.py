"""What it costs a script to be swept: in each step, at its start, and in waiting for a verdict."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sweeps
from benchmarks.timing import arguments
from sweeps.record.folder import Folder

# Swept, it starts a twin that is not watched. The two take turns, so that a change in the load falls on both.
SCRIPT = """
import json, os, subprocess, sys, time, torch, torchsde
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"

class LSTM(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.rnn, self.head = nn.LSTM(8, hidden, 2), nn.Linear(hidden, 8)
    def forward(self, x):
        return self.head(self.rnn(x)[0])

class SDE(nn.Module):
    noise_type, sde_type = "diagonal", "ito"
    def __init__(self):
        super().__init__()
        self.drift, self.diffusion = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 8)), nn.Linear(8, 8)
    def f(self, t, y):
        return self.drift(y)
    def g(self, t, y):
        return self.diffusion(y).sigmoid()
    def forward(self, x):
        return torchsde.sdeint(self, x[0], torch.tensor([0.0, 1.0], device=device), dt=1 / 16, method="euler")

models = {"LSTM of 32": LSTM(32), "LSTM of 128": LSTM(128), "SDE of 16 steps": SDE()}
optimizers = {name: torch.optim.Adam(model.to(device).parameters()) for name, model in models.items()}

def step_time(name, steps=10):
    began = time.perf_counter()
    for step in range(steps):
        optimizers[name].zero_grad()
        loss = models[name](torch.randn(32, 32, 8).to(device)).square().mean()
        loss.backward()
        optimizers[name].step()
    loss.item()
    return (time.perf_counter() - began) / steps

def twins(name):
    print(name, file=twin.stdin, flush=True)
    return float(twin.stdout.readline())

step_time("LSTM of 32", 1)
times = {"start": time.time()}
if sys.argv[1:] == ["twin"]:
    for name in sys.stdin:
        print(step_time(name.strip()), flush=True)
    sys.exit()
if "SWEEPS_TRIAL" in os.environ:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    twin = subprocess.Popen([sys.executable, __file__, "twin"], env=os.environ | {"SWEEPS_TRIAL": ""}, **pipes)
    times["steps"] = {name: [(step_time(name), twins(name)) for _ in range(43)][3:] for name in models}
    print("loss", times["start"])  # identical scores would stop the sweep
json.dump(times, open("times.json", "w"))
"""


def start_alone(folder: Path, device: str) -> float:
    variables = os.environ | {"OMP_NUM_THREADS": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    began = time.time()
    subprocess.run([sys.executable, "train.py"], cwd=folder, env=variables, check=True, capture_output=True)
    return json.loads((folder / "times.json").read_text())["start"] - began


def swept(folder: Path, device: str, out: Path) -> list[dict]:
    """A start counts from the driver's decision to run the trial. The first trial also waits for Ray's worker."""
    block = {"script": str(folder / "train.py"), "printed": {"loss": r"loss (\S+)"}, "turn": {"values": [0, 1, 2]}}
    search = {"method": "grid", "scheduler": "none", "concurrency": 1}
    spec = {"metric": "loss", "models": {"train": block}, "search": search, "resources": {"device": device, "cpus": 1}}
    sweep, found = sweeps.launch(spec, out=out, quiet=True), []
    for trial in list(Folder(sweep.path).state().trials.values())[1:]:
        times = json.loads((sweep.files(trial.id) / "times.json").read_text())
        found.append(times | {"start": times["start"] - trial.attempts[0].started})
    return found


def triage_seconds(step: int) -> tuple[float, str]:
    """From the failing step to the end of `sweeps check`, on the simulated device."""
    root = Path(__file__).parent.parent / "tests"
    check = ["check", "--json", "--steps=0", "--device=sim", f"--setup={root}/accelerator/flawed.py"]
    script = ["faulty.py", "--fault=late", f"--at={step}", f"--steps={step}"]
    with subprocess.Popen(
        [sys.executable, "-m", "sweeps", *check, *script],
        cwd=root / "scripts" / "programs",
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as running:
        failed = [time.time() for line in running.stderr if line.startswith("Traceback")]
        found = json.loads(running.stdout.read())
    return time.time() - failed[0], f"{found['verdict']}, {found['module']}"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--failing-at", type=int, nargs="*", default=[5, 5000])
    given, ours, theirs = parser.parse_args(), [], []
    os.environ["MALLOC_TOP_PAD_"] = str(256 << 20)  # or each process's page faults, a matter of luck, swamp the rest
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "script")).mkdir()
        (folder / "train.py").write_text(SCRIPT)
        for turn in range(given.rounds):
            theirs.append(start_alone(folder, given.device))
            ours += swept(folder, given.device, Path(scratch, f"sweep{turn}"))
            theirs.append(start_alone(folder, given.device))
    print("| | swept | alone | added |\n| --- | --- | --- | --- |")
    own, other = statistics.median(one["start"] for one in ours), statistics.median(theirs)
    print(f"| until its first step is done | {own:.2f} s | {other:.2f} s | {own - other:.2f} s |")
    for name in ours[0]["steps"]:
        pairs = [pair for one in ours for pair in one["steps"][name]]
        own, other = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
        low, middle, high = statistics.quantiles([swept / alone - 1 for swept, alone in pairs], n=4)
        print(f"| a step of an {name} | {own:.3g} ms | {other:.3g} ms | {middle:.1%} ({low:.1%} to {high:.1%}) |")
    for step in given.failing_at:
        print("A failure at step {:,} has its verdict after {:.1f} s: {}.".format(step, *triage_seconds(step)))


if __name__ == "__main__":
    main()
