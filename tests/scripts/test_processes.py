"""However a trial ends, all that its script started ends with it."""

import os
import signal

import psutil
import pytest

import sweeps
from sweeps.trainers.scripts.console import MAX_SHOWN
from tests.forking.client import Python
from tests.scripts.kit import losses, output, spec_file, swept, trials
from tests.sweeping import epochs_done, resume, wait_for

pytestmark = pytest.mark.slow
# It ignores every signal that it can, and has a child and a daemon that do too. All note their ids in a shared folder.
STUBBORN = """
    import os, signal, sys, time
    level = float(sys.argv[1].partition("=")[2])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for daemon in (False, True):
        ready, told = os.pipe()
        if not os.fork():
            if daemon:
                os.setsid()
                os.fork() and os._exit(0)
            open(f"ids/{os.getpid()}", "w")
            os.write(told, b"1")
            time.sleep(600)
        os.read(ready, 1)
    open(f"ids/{os.getpid()}", "w")
    for epoch in range(3):
        print("loss", level)
        if level > 1 and not os.path.exists("ids/go"):
            time.sleep(600)
"""
STUBBORN_BLOCK = {"shared": ["ids"], "level": {"values": [1, 2]}}


def survivors(tmp_path, started=6):
    ids = [int(path.name) for path in (tmp_path / "work/ids").glob("[0-9]*")]
    assert len(ids) == started
    alive = [process for process in psutil.process_iter(["status"]) if process.pid in ids]
    return [process for process in alive if process.info["status"] != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("search", "status"), [({"scheduler": "asha", "grace": 1}, "pruned"), ({"trial_time_limit": 2}, "completed")]
)
def test_pruning_and_a_time_limit_end_the_whole_tree(search, status, tmp_path):
    sweep = swept(tmp_path, STUBBORN, {"search": search}, **STUBBORN_BLOCK)
    assert [(trial["status"], trial["epochs"]) for trial in trials(sweep)] == [("completed", 3), (status, 1)]
    assert not survivors(tmp_path)


def test_on_ray_a_pruned_script_ends_before_its_worker_takes_the_next(cluster, tmp_path):
    counts = "import glob, psutil; print('alive', sum(psutil.pid_exists(int(p[4:])) for p in glob.glob('ids/*')))"
    search = {"scheduler": "asha", "grace": 1}
    block = STUBBORN_BLOCK | {"level": {"values": [1, 2, 0]}}
    sweep = swept(tmp_path, f"    {counts}{STUBBORN}", {"search": search}, cluster, **block)
    assert [trial["status"] for trial in trials(sweep)] == ["completed", "pruned", "completed"]
    assert "alive 0" in output(sweep, "0003") and not survivors(tmp_path, 9)


def stopped_and_resumed(tmp_path, address, number):
    out, spec = tmp_path / "sweep", spec_file(tmp_path, STUBBORN, **STUBBORN_BLOCK)
    (scratch := tmp_path / "scratch").mkdir()
    variables = os.environ | ({"TMPDIR": str(scratch)} if address == "in-process" else {})
    driver = Python("-m", "sweeps", "launch", spec, "--out", out, "--address", address, env=variables)
    try:
        wait_for(lambda: epochs_done(out) == 4)
        assert len(survivors(tmp_path)) == 3
        os.kill(driver.pid, number)
        assert driver.wait(60) is not None
    finally:
        driver.kill()
    wait_for(lambda: not survivors(tmp_path) and not list(scratch.glob("sweeps-trial-*")), 60)

    (tmp_path / "work/ids/go").touch()
    sweep = resume(sweeps.open_sweep(out))
    ends = [(trial["status"], trial["epochs"], len(trial["attempts"])) for trial in trials(sweep)]
    assert (ends, losses(sweep)) == ([("completed", 3, 1), ("completed", 3, 2)], [1, 2])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_driver_leaves_nothing_running_and_resume_starts_only_the_unfinished_again(number, tmp_path):
    stopped_and_resumed(tmp_path, "in-process", number)


def test_so_does_a_killed_driver_on_ray(cluster, tmp_path):
    stopped_and_resumed(tmp_path, cluster.address, signal.SIGKILL)


@pytest.mark.parametrize(
    ("line", "said", "where"),
    [
        ("time.sleep(600)", "No progress for 2 s", "train.py:3"),
        ("ctypes.string_at(0)", "died of SIGSEGV", "train.py:3"),
        ("os.kill(os.getpid(), 9)", "died of SIGKILL", None),
        ("sys.exit('no data here')", "status 1: no data here", None),
        ("{}['key']", "'key'", "train.py:3"),
    ],
)
def test_a_script_that_hangs_or_dies_is_reported_as_such(line, said, where, tmp_path):
    text = f"import ctypes, os, sys, time\nprint('loss 1')\n{line}"
    (trial,) = trials(swept(tmp_path, text, {"resources": {"step_time_limit": 2}}))
    assert (trial["status"], said in trial["error"]["message"], trial["error"]["where"]) == ("failed", True, where)


def test_a_flood_of_output_is_cut_and_its_scores_are_still_read(tmp_path):
    sweep = swept(tmp_path, f"for _ in range({MAX_SHOWN // 50}): print('x' * 99)\nprint('loss 3')")
    assert (losses(sweep), [one["kind"] for one in trials(sweep)[0]["warnings"]]) == ([3], ["output_flood"])
    assert len(output(sweep)) < 1.01 * MAX_SHOWN and "loss 3" in output(sweep)[-200:]


def test_a_script_that_only_floods_counts_as_hung(tmp_path):
    (trial,) = trials(swept(tmp_path, "while True: print('x' * 9999)", {"resources": {"step_time_limit": 2}}))
    assert "No progress" in trial["error"]["message"]
