"""The README's commands, in a clone and from a wheel."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import sweeps
from sweeps.forecasting.data.synthetic import example_table
from tests.kit import ROOT
from tests.sweeping import SWEEPS

UV_RUN = [Path(sys.executable).with_name("uv"), "run", "--offline", "--no-project", "--python", sys.executable]


def read_readme_commands():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


def test_the_readme_begins_with_make_targets_that_exist():
    assert read_readme_commands()[:2] == [["make", "demo"], ["make", "test"]]
    assert subprocess.run(["make", "--dry-run", "demo", "test"], cwd=ROOT, capture_output=True).returncode == 0


def create_venv(version, directory, **variables):
    command = [ROOT / ".ci/create-venv", version, directory, "--without-pip"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_an_environment_gets_the_requested_python_or_one_line_says_what_to_do(tmp_path):
    version = "{}.{}".format(*sys.version_info)
    missing = create_venv("3.99", tmp_path / "venv", PYTHON=sys.executable)
    assert (missing.returncode, missing.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert "uv python install 3.99" in missing.stderr

    assert create_venv(version, tmp_path / "venv", PYTHON=sys.executable).returncode == 0
    assert subprocess.check_output([tmp_path / "venv/bin/python", "-V"], text=True).startswith(f"Python {version}.")
    mismatched = create_venv("3.99", tmp_path / "venv")
    assert (mismatched.returncode, "delete it" in mismatched.stderr) == (1, True)


def unpack_wheel(source_directory, site_directory):
    """Build a wheel from a copy of the checkout that has no symbolic links, and unpack it."""
    ignored = shutil.ignore_patterns(".*", "runs", "build", "tests", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source_directory, symlinks=True, ignore=ignored)
    for name in ("cluster", "trainers", "models"):
        (source_directory / "sweeps" / name).unlink()
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source_directory]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(source_directory.glob("dist/*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"sweeps", "sde_sweeps"}
        wheel.extractall(site_directory)


@pytest.mark.slow
def test_the_readmes_commands_run_from_a_wheel_and_under_uv_run_beside_a_users_models_py(tmp_path):
    site_directory, project = tmp_path / "site", tmp_path / "project"
    unpack_wheel(tmp_path / "source", site_directory)
    shutil.copytree(ROOT / "examples", project / "examples")
    shutil.copy(ROOT / "examples/scripts/lstm.py", project / "train.py")
    for name in ("models", "trainers", "cluster"):
        (project / f"{name}.py").write_text("raise SystemExit('the wrong file was imported')")
    example_table(40).rename(columns={"load": "demand_mw"}).to_csv(project / "load.csv", index=False)

    def run_command(*command):
        variables = os.environ | {"PYTHONPATH": f"{site_directory}{os.pathsep}{os.environ['PYTHONPATH']}"}
        completed = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True, timeout=200)
        assert (completed.returncode, completed.stderr) == (0, ""), completed.stdout + completed.stderr
        return completed.stdout

    assert str(site_directory) in run_command(sys.executable, "-c", "import sweeps.models as m; print(m.__file__)")
    briefly = ["--trials=1", "--set=train.epochs=1", "--set=train.steps_per_epoch=5", "--set=search.repeats=1"]
    on_ray, *other_commands = (words[3:] for words in read_readme_commands() if words[:3] == ["python", "-m", "sweeps"])
    printed = run_command(*UV_RUN, *SWEEPS, *on_ray, "--trials=1", "--set=models.lstm.args=[--epochs, 1]")
    assert "Ray dashboard: http://127.0.0.1:" in printed
    assert sweeps.open_sweep(project / "runs/first").status()["best"]["trial"] == "0001"
    for arguments in other_commands:
        run_command(*SWEEPS, *arguments, *([*briefly, "--address=in-process"] if arguments[0] == "launch" else []))
    assert len((project / "forecast.csv").read_text().splitlines()) == 1 + 24
    assert (project / "runs/load/report.html").exists()
    (in_python,) = (words[1:] for words in read_readme_commands() if words[:2] == ["python", "-c"])
    assert "LSTM(1, " in run_command(sys.executable, *in_python)
