"""The winner's command, pasted into a new shell in another directory, gives the winner's score."""

import os
import re
import subprocess

import pytest

from tests.forking.site.sitecustomize import SOCKET_VARIABLE
from tests.kit import ROOT
from tests.scripts.kit import losses, swept, written
from tests.sweeping import command

pytestmark = pytest.mark.slow
PARSE = """
import argparse, random
parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=0.5)
rate = parser.parse_args().rate
"""
READ_FILE = "import sys, yaml; print('loss', 1000 * yaml.safe_load(open(sys.argv[1]))['rate'])"
# The script, the rest of its block, and whether its own command is enough
CASES = {
    "no random numbers": (PARSE + "print('loss', rate)", {}, True),
    "its own seed": (PARSE + "random.seed(1); print('loss', rate + random.random())", {}, True),
    "a bare python": (PARSE + "print('loss', rate)", {"command": ["python", "${program}", "${args}"]}, True),
    "our seed": (PARSE + "print('loss', rate + random.random())", {}, False),
    "a late seed": (PARSE + "noise = random.random(); random.seed(1); print('loss', rate + noise)", {}, False),
    "our seed for numpy": (PARSE + "import numpy; print('loss', rate + numpy.random.rand())", {}, False),
    "our seed for torch": (PARSE + "import torch\nprint('loss', rate + torch.rand(1).item())", {}, False),
    "cuda": (PARSE + "import torch\nprint('loss', rate + torch.ones(1).cuda().item())", {}, False),
    "null": (PARSE + "print('loss', rate or 7)", {"rate": {"value": None}}, False),
    "wandb": ("import wandb; print('loss', wandb.init(config={'rate': 9}).config.rate)", {}, False),
    "a file": (READ_FILE, {"command": ["${interpreter}", "${program}", "${args_json_file}"], "rate": 1e-05}, False),
}


def paste_command(directory):
    """Return the command that `status` prints, and its output in a shell that has little but the default PATH."""
    line = re.search(r"its command +(.*)", command("status", directory).stdout)[1]
    kept = {
        name: value for name, value in os.environ.items() if name.startswith((SOCKET_VARIABLE, "PYTHONPATH", "COV"))
    }
    variables = kept | {"PATH": os.defpath, "HOME": os.environ["HOME"], "CUDA_VISIBLE_DEVICES": ""}
    return line, subprocess.check_output(line, shell=True, cwd="/", env=variables, text=True)


@pytest.mark.parametrize("case", CASES)
def test_it_is_the_scripts_own_only_where_that_is_enough(tmp_path, monkeypatch, case):
    text, block, is_plain = CASES[case]
    sweep = swept(tmp_path, text, **{"rate": 0.25, **block})
    monkeypatch.chdir(tmp_path)
    line, printed = paste_command("sweep")
    assert float(re.search(r"(?m)^loss (\S+)", printed)[1]) == losses(sweep)[0]
    assert (" rerun " not in line) == is_plain


def test_it_is_a_rerun_once_the_script_has_been_edited(tmp_path):
    sweep = swept(tmp_path, "print('loss 1')")
    written(tmp_path / "work", "print('loss 2')")
    assert "Its score: loss 1.000" in paste_command(sweep.path)[1]


@pytest.mark.parametrize(("name", "pattern"), [("lstm", r"val_loss (\S+)"), ("latent_sde", r"val loss (\S+)")])
def test_each_examples_command_gives_its_score(tmp_path, name, pattern):
    for suffix in ("py", "yaml"):
        written(tmp_path / "work", (ROOT / f"examples/scripts/{name}.{suffix}").read_text(), f"{name}.{suffix}")
    options = ["--trials=1", f"--set=models.{name}.args=[--epochs, 1]", "--address=in-process"]
    launch = command("launch", tmp_path / f"work/{name}.yaml", "--out", tmp_path / "sweep", *options)
    assert launch.returncode == 0, launch.stdout + launch.stderr
    stored = (tmp_path / "sweep/trials/0001/output.log").read_text()
    assert re.search(pattern, paste_command(tmp_path / "sweep")[1])[1] == re.search(pattern, stored)[1]
