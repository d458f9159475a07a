"""Odd errors, forks, exits, full disks and a slow Ray."""

import os
import shutil
import signal
import subprocess

import pytest

import sweeps
from tests.forking.client import python
from tests.sweeping import SWEEPS, cli, command
from tests.tasks.written import launched, write_task

pytestmark = pytest.mark.slow
HERE = ("--address", "in-process")
FLAGS = {"flag": {"values": [1, 0]}}


def at_a_step(body, top=""):
    """A task whose first trial does that after each step."""
    return f"{top}\nclass Task(Base):\n    def after_step(self, step):\n        if self.flag:\n            {body}\n"


def statuses(folder):
    return [trial["status"] for trial in sweeps.open_sweep(folder / "sweep").status()["trials"]]


def test_an_error_that_names_a_file_which_is_not_utf8_fails_only_its_trial(tmp_path):
    done = launched(write_task(tmp_path, at_a_step("raise ValueError(os.fsdecode(b'caf\\xe9.csv'))"), FLAGS))
    assert (done.returncode, statuses(tmp_path), "MLflow lacks" in done.stdout) == (0, ["failed", "completed"], False)
    assert r"caf\udce9.csv" in (tmp_path / "sweep/trials/0001/triage.md").read_text()


FORKS = """
import multiprocessing, time

def fork():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply_async(time.sleep, [60])
        assert pool.map(abs, [-1]) == [1]
    if not (child := os.fork()):
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    if not (child := os.fork()):
        return
    os.waitpid(child, 0)
    if not (child := os.fork()):
        os.closerange(1, 3)
        time.sleep(300)
        os._exit(0)
    print(child, file=open("orphans", "a"))
"""


def test_a_tasks_children_are_no_drivers_and_an_orphan_holds_nothing(tmp_path):
    spec = write_task(tmp_path, at_a_step("fork()", FORKS), FLAGS, train={"epochs": 1})
    try:
        done = cli("launch", spec, "--trials", 1, "--out", tmp_path / "sweep", *HERE)
        assert (done.returncode, "Stopped by" in done.stdout, done.stdout.count("Best: trial")) == (0, False, 1)
        assert command("resume", tmp_path / "sweep", "--trials", 2, *HERE).returncode == 0
        assert statuses(tmp_path) == ["completed"] * 2
    finally:
        for orphan in (tmp_path / "orphans").read_text().split():
            os.kill(int(orphan), signal.SIGKILL)


def test_a_trial_that_exits_with_zero_fails_and_the_sweep_goes_on(tmp_path):
    spec = write_task(tmp_path, at_a_step("os._exit(0)"), FLAGS)
    assert cli("launch", spec, "--out", tmp_path / "sweep", *HERE).returncode == 0
    assert statuses(tmp_path) == ["failed", "completed"]


def test_a_trial_that_takes_the_driver_along_three_times_is_a_crash(tmp_path):
    spec = write_task(tmp_path, at_a_step("os.kill(os.getpid(), 9)"), FLAGS)
    codes = [cli("launch", spec, "--out", tmp_path / "sweep", *HERE).returncode]
    codes += [cli("resume", tmp_path / "sweep", *HERE).returncode for _ in range(3)]
    assert (codes, statuses(tmp_path)) == ([-9, -9, -9, 0], ["failed", "completed"])


ON_A_SMALL_DISK = """
size=$1 disk=$2; shift 2
mount -t tmpfs -o size=$size tmpfs "$disk" || exit 77
"$@" launch spec.yaml --out "$disk/sweep" --address in-process; echo "exit $?"
"$@" status "$disk/sweep" | head -1
mount -o remount,size=99m "$disk"
if [ -e "$disk/sweep" ]; then again="resume $disk/sweep"; else again="launch spec.yaml --out $disk/sweep"; fi
"$@" $again --address in-process; echo "exit $?"
ls "$disk/sweep"
"""


def on_a_disk_of(size, folder):
    """Launches there, and goes on once the disk has grown."""
    (folder / "disk").mkdir()
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    own_mounts = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh"]
    done = subprocess.run([*own_mounts, size, "disk", *SWEEPS], cwd=folder, capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare:"):
        pytest.skip("cannot mount a small disk here")
    assert "No space left on device" in done.stderr and "Traceback" not in done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(("size", "code", "state"), [("4k", 2, None), ("5m", 1, "interrupted")])
def test_a_disk_that_fills_while_the_folder_or_the_export_is_made_is_named_and_the_sweep_can_go_on(
    tmp_path, size, code, state
):
    task = "class Task(Base):\n    def __init__(self): super().__init__(); self.large = nn.Buffer(torch.ones(500_000))"
    write_task(tmp_path, task, train={"epochs": 1})
    lines = on_a_disk_of(size, tmp_path)
    assert [line for line in lines if line.startswith("exit")] == [f"exit {code}", "exit 0"]
    assert not state or lines[lines.index("exit 1") + 1].startswith(f"Task: {state}, 1 of 1 trial done")
    assert "model" in lines and "model.part" not in lines


SLOW_TO_START = """
import sys, ray._private.node as node
start, starts = node.Node.start_ray_processes, []

def late(self):
    start(self)
    starts.append(1)
    if len(starts) == 1:
        raise Exception("The current node timed out during startup.")

node.Node.start_ray_processes = late
from sweeps.cli import main
main()
"""


def test_ray_is_started_again_after_a_time_out_and_its_dashboard_starts_under_a_long_tmpdir(tmp_path):
    (temp := tmp_path / ("long" * 32)).mkdir()
    spec = write_task(tmp_path, at_a_step("import tempfile; print(tempfile.gettempdir())"), {"flag": 1})
    variables = os.environ | {"TMPDIR": str(temp)}
    done = python("-c", SLOW_TO_START, "launch", spec, "--out", tmp_path / "sweep", env=variables)
    assert (done.returncode, "Ray dashboard: http" in done.stdout) == (0, True), done.stderr
    assert str(temp) in (tmp_path / "sweep/trials/0001/output.log").read_text()
