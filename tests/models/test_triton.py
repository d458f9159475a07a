"""The Triton kernels with no GPU. Triton decides on import whether it interprets, so each part has its own process."""

import os
import re
import subprocess
import sys

import pytest

from tests.kit import ROOT, simulator

pytest.importorskip("triton", minversion="3.6", reason="earlier ones do not print what ptxas says")
pytestmark = pytest.mark.slow


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_size_of_the_default_search_compiles_for_ampere_and_hopper_with_no_spill(tmp_path):
    from sweeps.forecasting.spec.defaults import Outline, with_default_search
    from sweeps.kinds import load_spec

    spec = load_spec({"data": {"lookback": 48}})
    sdes = [with_default_search(spec, Outline(1000, panel, True, True, True)).models["sde"] for panel in (False, True)]
    sizes = {
        f"{state},{units}" for sde in sdes for state in sde["state"]["values"] for units in sde["hidden"]["values"]
    }
    log = python("tests.models.compile_for_gpus", *sizes, TRITON_DUMP_PTXAS_LOG="1", TRITON_CACHE_DIR=str(tmp_path))
    compiled = re.findall(r"entry function '(\w+)' for '(sm_\d+)", log)
    assert set(compiled) == {(name, card) for name in ("fill", "solve", "pull_back") for card in ("sm_80", "sm_90")}
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0"] * len(compiled)


def test_in_the_interpreter_they_are_right_and_are_chosen_or_refused_on_their_merits():
    simulator()
    assert "skipped" not in python("pytest", "-q", "tests/models/in_interpreter.py", TRITON_INTERPRET="1")
