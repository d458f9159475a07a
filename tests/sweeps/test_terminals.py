"""A sweep on a Ray of its own, in the terminals and containers that people have."""

import os
import pty
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import sweeps
from sweeps.record.folder import Folder
from sweeps.run.options import IN_PROCESS
from tests.sweeping import (
    SMALL_LSTM,
    SMALL_SDE,
    SWEEPS,
    all_runs,
    cli,
    client_of,
    epochs_done,
    plug_in,
    wait_for,
    write_spec,
)

pytestmark = pytest.mark.slow


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def endless(tmp_path):
    file = write_spec(tmp_path / "spec.yaml", {"net": plug_in("Slow")}, train={"epochs": 999, "patience": None})
    return ["launch", file, "--out", tmp_path / "sweep"]


@pytest.fixture
def ray_temp(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


def is_tracked(out):
    return epochs_done(out) and Folder(out).state().trials["0001"].run_id


def assert_stopped_cleanly(out):
    sweep = sweeps.open_sweep(out)
    assert "Interrupted: " in (out / "report.html").read_text()
    assert [run.info.status for run in all_runs(client_of(sweep))] == ["KILLED"] * 2


@pytest.mark.cold_start
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_stops_a_sweep_and_leaves_no_process_and_no_file(start, endless, ray_temp, number, code):
    out, driver = endless[-1], start(*endless, *["--no-dashboard"] * (code != 130))
    wait_for(lambda: is_tracked(out))
    family = psutil.Process(driver.pid).children(recursive=True)
    listening = {
        c.laddr.ip for p in [psutil.Process(driver.pid), *family] for c in p.net_connections() if c.status == "LISTEN"
    }
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert any(ray_temp.glob("ray-*/session_*"))
    (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)  # a terminal signals the whole group
    assert driver.wait(60) == code
    wait_for(lambda: not alive(family), 60)
    assert sweeps.open_sweep(out).status()["trials"][0]["status"] == "interrupted"
    assert not any(ray_temp.glob("ray-*"))
    if code > 0:
        output = driver.stdout.read()
        assert f"{sys.executable} -m sweeps resume {out}" in output and f"{out}/report.html" in output
        assert "Traceback" not in output
        assert_stopped_cleanly(out)


def test_a_closed_terminal_stops_a_sweep_cleanly_and_fails_no_trial(start, endless):
    ours, theirs = pty.openpty()
    driver = start(*endless, "--no-dashboard", terminal=os.ttyname(theirs))
    wait_for(lambda: os.read(ours, 1 << 16) and is_tracked(endless[-1]))
    family = psutil.Process(driver.pid).children(recursive=True)
    os.close(theirs)
    os.close(ours)  # which sends it SIGHUP
    assert driver.wait(60) == 129
    wait_for(lambda: not alive(family), 60)
    assert [attempt.outcome for attempt in Folder(endless[-1]).state().trials["0001"].attempts] == [None]
    assert_stopped_cleanly(endless[-1])


def test_a_second_ctrl_c_does_not_wait_for_a_step_that_hangs(start, tmp_path):
    out, variables = tmp_path / "sweep", os.environ | {"RANK": "0", "WORLD_SIZE": "1"}
    file = write_spec(tmp_path / "spec.yaml", {"net": plug_in("Hangs", marker=str(tmp_path / "hung"))})
    driver = start("launch", file, "--out", out, "--address", IN_PROCESS, env=variables)
    wait_for((tmp_path / "hung").exists)
    for _ in range(2):
        assert driver.poll() is None
        os.kill(driver.pid, signal.SIGINT)
        time.sleep(0.5)
    assert driver.wait(15) == 130  # the first one's deadline is later


@pytest.mark.cold_start
def test_a_sweep_outlasts_its_reader_with_no_home_a_long_tmpdir_and_nowhere_to_keep_its_kernels(tmp_path):
    (temp := tmp_path / ("long" * 30)).mkdir()
    variables = {"HOME": "/proc/none", "TMPDIR": str(temp), "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator"}
    file = write_spec(tmp_path / "spec.yaml", {"sde": SMALL_SDE})
    arguments = [*SWEEPS, "launch", file, "--out", tmp_path / "sweep", "--no-dashboard"]
    driver = psutil.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | variables)
    driver.stdout.readline()
    driver.stdout.close()
    assert driver.wait(300) == 0
    assert [trial["status"] for trial in sweeps.open_sweep(tmp_path / "sweep").status()["trials"]] == ["completed"]
    assert sum(path.stat().st_size for path in temp.rglob("*")) < 1e6


def test_a_ray_that_does_not_start_is_named_with_its_logs_and_leaves_the_folder_free(tmp_path, ray_temp):
    file = write_spec(tmp_path / "spec.yaml", {"lstm": SMALL_LSTM})
    variables = os.environ | {"RAY_OVERRIDE_RESOURCES": "no JSON"}
    done = cli("launch", file, "--out", tmp_path / "sweep", "--no-dashboard", env=variables)
    (logs,) = ray_temp.glob("ray-*")
    assert (done.returncode, "Traceback" in done.stderr, (tmp_path / "sweep").exists()) == (2, False, False)
    assert "Ray did not start" in done.stderr and str(logs) in done.stderr
