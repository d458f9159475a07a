"""What a sweep copies of a project: all the code that its trials run, and no credential."""

import json
import shutil
import stat
import subprocess

import pytest

import sweeps
from sweeps.scripts import project_files
from tests.formats.test_stored_sweeps import HERE
from tests.scripts.kit import call_on_kernel, contents, launched, losses, output, spec_file, swept, trials, written
from tests.sweeping import command, resume

pytestmark = pytest.mark.slow
ONE_OF_TWO = {"sections": {"search": {"trials": 1}}, "n": {"values": [0, 100]}}
N = "int(sys.argv[1][4:])"
TOKEN = "hf_s3cr3tT0k3n"


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("kernel", ["full", "docker"])
def test_an_edit_changes_no_later_trial(tmp_path, kernel):
    originals = {"work/parts/model.py": "VALUE = 1", "work/config.yaml": "2", "sibling.py": "VALUE = 4"}
    originals |= {"installed/editable.py": "VALUE = 8", "tools/run.py": "print(16)"}
    for name, text in originals.items():
        written(tmp_path, text, name)
    text = f"""
        import subprocess, sys
        sys.path += ["..", "{tmp_path}/installed"]
        import editable, parts.model, sibling
        total = parts.model.VALUE + int(open("config.yaml").read()) + sibling.VALUE + editable.VALUE
        print("loss", {N} + total + int(subprocess.check_output([sys.executable, "../tools/run.py"])))
    """
    sweep = call_on_kernel(kernel, swept, tmp_path, text, **ONE_OF_TWO)
    for name in (*originals, "work/train.py"):
        written(tmp_path, "raise SystemExit('edited')", name)
    assert losses(call_on_kernel(kernel, resume, sweep, 2)) == [31, 131]


def test_code_beyond_the_limit_is_copied_when_a_trial_imports_it(tmp_path, monkeypatch):
    monkeypatch.setattr(project_files, "MAX_FILE_COUNT", 0)
    written(tmp_path, "VALUE = 4", "work/model.py")
    sweep = swept(tmp_path, f"import sys, model; print('loss', {N} + model.VALUE)", **ONE_OF_TWO)
    written(tmp_path, "VALUE = 5000", "work/model.py")
    assert losses(resume(sweep, 2)) == [4, 104]


def test_a_node_that_lacks_the_project_gets_the_code(tmp_path):
    written(tmp_path / "project/work", "VALUE = 4", "model.py")
    swept(tmp_path / "project", f"import sys, model; print('loss', {N} + model.VALUE)", **ONE_OF_TWO)
    (tmp_path / "project/sweep").rename(tmp_path / "sweep")
    shutil.rmtree(tmp_path / "project")
    assert losses(resume(sweeps.open_sweep(tmp_path / "sweep"), 2)) == [4, 104]


def test_only_the_configuration_that_is_read_and_is_not_private_is_stored(tmp_path):
    modes = {"read.json": 0o640, "unread.json": 0o644, "kaggle.json": 0o600, "private.json": 0o600}
    for name, mode in modes.items():
        written(tmp_path / "work", "1", name).chmod(mode)
    written(tmp_path, "", "unused/module.py")
    sweep = swept(tmp_path, "print('loss', int(open('read.json').read()) + int(open('private.json').read()))")
    stored = {path.name: get_mode(path) for path in (sweep.path / "code").rglob("*") if path.is_file()}
    assert (losses(sweep), stored) == ([2], {"train.py": 0o644, "read.json": 0o640})


def test_no_copy_has_a_wider_mode_than_its_original(tmp_path):
    written(tmp_path / "work", "", "keys.py").chmod(0o600)
    sweep = swept(tmp_path, "import os; os.open('token', os.O_CREAT, 0o600); open('log', 'w'); print('loss 1')")
    paths = [next(sweep.path.rglob("keys.py")), sweep.files() / "token", sweep.files() / "log", sweep.path]
    assert list(map(get_mode, paths)) == [0o600, 0o600, 0o644, 0o700]


def test_a_variable_is_shown_by_name_and_its_value_is_stored_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    text = """
        import sys
        print("arguments", sys.argv)
        assert sys.argv[2] == "--n=1", f"rejected {sys.argv[1]}"
        print("loss", len(sys.argv[1]))
    """
    launch = launched(spec_file(tmp_path, text, args=["--token=${envvar:HF_TOKEN}"], n={"values": [1, 2]}))
    sweep = sweeps.open_sweep(tmp_path / "sweep")
    shown = [launch.stdout, command("status", sweep.path, "--json").stdout]
    assert [TOKEN in text for text in shown] == [False, False]
    assert [name for name, content in contents(sweep.path).items() if TOKEN.encode() in content] == []
    assert "--token=$HF_TOKEN" in trials(sweep)[0]["command"] and "--token=$HF_TOKEN" in output(sweep)
    assert trials(sweep)[1]["error"]["message"] == "AssertionError: rejected --token=$HF_TOKEN"

    repeat = launch.stdout.partition("its command ")[2].splitlines()[0]
    assert f"loss {len('--token=' + TOKEN)}" in subprocess.check_output(repeat, shell=True, text=True)


def test_an_upgrade_removes_the_credentials_that_format_3_stored(tmp_path):
    directory = shutil.copytree(HERE / "3-script/sweep", tmp_path / "sweep")
    project = tmp_path / "project"
    for name, (text, mode) in {"secret.json": ("{}", 0o600), "load.py": ("open('secret.json')", 0o600)}.items():
        written(project, text, name).chmod(mode)
        written(directory, text, f"code/files{project}/{name}")
    written(directory, "{}", "code/files/tmp/project/script/kaggle.json")
    written(directory, TOKEN, "report.html")
    spec = directory / "spec.yaml"
    spec.write_text(spec.read_text().replace("    lr:", "    args: ['${envvar:HF_TOKEN}']\n    lr:"))

    status = sweeps.open_sweep(directory).status()
    stored = {path.name: get_mode(path) for path in (directory / "code").rglob("*") if path.is_file()}
    assert (stored.keys(), stored["load.py"]) == ({"train.py", "config.json", "load.py"}, 0o600)
    assert not (directory / "report.html").exists()
    assert status["best"]["val"] == json.loads((HERE / "3-script/expected.json").read_text())["best"]["val"]
