"""The upgrade of a folder: killed, read-only, held by a driver, and with a password."""

import fcntl
import itertools
import os
import shutil
import signal
import sys

import pytest

import sweeps
from sweeps.record.folder import Folder
from sweeps.upgrade import convert
from sweeps.upgrade.folders import WANTED, upgrade
from tests.formats.test_stored_sweeps import HERE, as_stored, assert_forecasts, assert_gives_what_it_did, expected
from tests.sweeping import command

pytestmark = pytest.mark.slow
FIXTURES = sorted(path.parent.relative_to(HERE).as_posix() for path in HERE.glob("[12m]*/**/sweep"))  # older formats


def copied(name, to):
    return shutil.copytree(HERE / name / "sweep", to)


def contents(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}


def is_killed_at(step, folder):
    """Before that change to the disk, in a process of its own."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return bool(code)
    steps = itertools.count()

    def count(event, _):
        if event in ("os.rename", "os.rmdir") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(count)
        upgrade(folder)
    finally:
        steps = itertools.repeat(None)  # a coverage tool writes its data at exit
        os._exit(sys.exc_info()[0] is not None)


@pytest.mark.parametrize("name", FIXTURES)
def test_after_a_kill_at_any_step_the_folder_comes_out_byte_for_byte_as_without_one(tmp_path, name, monkeypatch):
    # The conversion reads only the old files, so it is the same at every step.
    files = list(convert.converted_files(Folder(copied(name, tmp_path / "original")), WANTED))
    monkeypatch.setattr(convert, "converted_files", lambda *_: files)
    upgrade(spared := copied(name, tmp_path / "spared"))
    before, after = contents(HERE / name / "sweep"), contents(spared)
    for step in itertools.count():
        if not is_killed_at(step, folder := copied(name, tmp_path / str(step))):
            break
        assert (folder / "upgrade.ready").exists() or before.items() <= contents(folder).items()
        upgrade(folder)
        assert contents(folder) == after
    assert step > 5


@pytest.mark.parametrize("name", ["1", "2-export", "2-task"])
@pytest.mark.parametrize("obstacle", ["read-only", "a driver"])
def test_a_folder_that_may_not_be_changed_opens_whole_and_stays_as_it_is(tmp_path, name, obstacle):
    folder, wanted = copied(name, tmp_path / "sweep"), expected(name)
    with (folder / "journal.jsonl").open("rb") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX) if obstacle == "a driver" else folder.chmod(0o555)
        sweep = sweeps.open_sweep(folder)
        assert as_stored(sweep.status()["trials"], wanted["trials"]) == wanted["trials"]
        if name == "1":
            assert_forecasts(sweep, "lstm", wanted["forecasts"]["lstm"])
        else:
            assert_gives_what_it_did(sweep, wanted)
        with pytest.raises((sweeps.InputError, PermissionError), match=r"in use by a running sweep|read-only|denied"):
            sweep.resume(9, address="in-process")
    assert contents(folder) == contents(HERE / name / "sweep")


def test_a_sweep_that_an_older_driver_is_running_shows_as_running(tmp_path):
    file = copied("2-interrupted", tmp_path / "sweep") / "journal.jsonl"
    file.write_text("".join(line for line in file.read_text().splitlines(True) if "driver_stopped" not in line))
    with file.open("rb") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        assert sweeps.open_sweep(file.parent).status()["state"] == "running"


def test_the_password_that_format_1_stored_is_gone_from_the_folder(tmp_path):
    folder, uri = copied("1", tmp_path / "sweep"), '"http://ann:s3cr3t@127.0.0.1:9"'
    for file, key in ((folder / "spec.yaml", "uri: "), (folder / "journal.jsonl", '"tracking_uri":')):
        file.write_text(file.read_text().replace(f"{key}null", key + uri))
        assert "s3cr3t" in file.read_text()
    assert sweeps.open_sweep(folder).status()["tracking_uri"] == "http://***@127.0.0.1:9"
    assert not [name for name, content in contents(folder).items() if content and b"s3cr3t" in content]


@pytest.mark.parametrize("file", ["journal.jsonl", "trials/0002/epoch-0002.pt", "data.json"])
def test_a_damaged_folder_gets_an_error_and_is_left_as_it_is(tmp_path, file):
    folder = copied("1", tmp_path / "sweep")
    content = (folder / file).read_bytes()
    (folder / file).write_bytes(content[: len(content) // 2] + b"\n")
    before, done = contents(folder), command("status", folder)
    assert (done.returncode, "damaged" in done.stderr, contents(folder)) == (2, True, before)


def test_settings_that_only_older_specs_could_name_so_still_reach_the_class(tmp_path):
    folder = copied("1-plugin", tmp_path / "sweep")
    spec, code = folder / "spec.yaml", folder / "code/1/warming.py"
    spec.write_text(spec.read_text().replace("{class:", "{task: a, train: {value: 2}, class:"))
    code.write_text(code.read_text().replace("self, shape", "self, shape, task=None, train=None"))
    trials = sweeps.open_sweep(folder).resume(2, address="in-process", quiet=True).status()["trials"]
    assert trials[1]["status"] == "completed"
    assert trials[1]["config"]["model"].items() >= {"task": "a", "train": 2}.items()
