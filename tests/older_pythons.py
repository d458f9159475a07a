"""`make test-older-pythons` runs this on Python 3.12 and torch 2.11, with a Python 3.11 that has only torch."""

import importlib
import pkgutil
import subprocess
import sys

import torch

import sweeps
from tests.kit import ROOT, on_sim
from tests.scripts.kit import PROGRAMS, output, swept, trials
from tests.sweeping import SMALL_LSTM, SMALL_SDE, launch

SCRIPT_PYTHON = ROOT / ".venv-3.11" / "bin" / "python"
COMMAND = [str(SCRIPT_PYTHON), "${program}", "${args}"]


def test_these_are_the_oldest_supported_versions():
    assert (sys.version_info[:2], torch.__version__[:4]) == ((3, 12), "2.11")
    assert subprocess.check_output([SCRIPT_PYTHON, "--version"], text=True).startswith("Python 3.11.")


def test_every_module_imports():
    names = [module.name for module in pkgutil.walk_packages(sweeps.__path__, "sweeps.")]
    assert "sweeps.trainers.scripts.inside.watch" in names
    for name in names:
        if not name.endswith(("pyfunc", "sitecustomize")):  # MLflow and Python run those files as programs
            importlib.import_module(name)


def test_both_built_in_models_are_swept_tracked_and_exported(tmp_path):
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM, "sde": SMALL_SDE}, whole=True)
    assert [(trial["status"], bool(trial["mlflow_run_id"])) for trial in trials(sweep)] == [("completed", True)] * 2
    assert sweep.predict()["forecast"].notna().all() and (sweep.path / "model" / "MLmodel").exists()


def test_a_script_on_python_3_11_imports_all_instrumentation_and_is_scored(tmp_path):
    source = """
        import argparse, importlib, pkgutil, torch, wandb
        from sweeps.trainers.scripts import inside
        for module in pkgutil.iter_modules(inside.__path__, f"{inside.__name__}."):
            importlib.import_module(module.name)
        parser = argparse.ArgumentParser()
        parser.add_argument("--tied", action="store_true")
        torch.nn.Linear(1, 1)(torch.ones(1)).backward()
        wandb.init().log({"loss": 1 + parser.parse_intermixed_args().tied})
    """
    sweep = swept(tmp_path, source, command=COMMAND, printed={}, tied={"values": [False, True]})
    assert [(trial["val"], trial["step"]) for trial in trials(sweep)] == [({"loss": 1}, 1), ({"loss": 2}, 1)], output(
        sweep
    )


def test_a_script_on_python_3_11_is_triaged(tmp_path):
    source = (PROGRAMS / "on_a_card.py").read_text()
    sweep = swept(tmp_path, source, on_sim(), command=[*COMMAND, "state_on_host"])
    triage = trials(sweep)[0]["triage"]
    assert (triage["verdict"], triage["module"]) == ("accelerator_only", "rnn"), output(sweep)
