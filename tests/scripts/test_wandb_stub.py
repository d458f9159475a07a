"""What a script gets for `import wandb`, compared with the real client."""

import json
import os
import subprocess
import sys

import pytest

from tests.scripts.kit import PROGRAMS, losses, output, result, swept

pytestmark = pytest.mark.slow
SETTINGS = {"optimizer": {"lr": 0.1, "schedule": {"warmup": 10}}, "width": 8}


def run_with_real_client(script, directory):
    """Run `script` offline, with `SETTINGS` in the file through which a W&B agent passes them."""
    directory.mkdir()
    parameters = {"wandb_version": 1} | {name: {"value": value} for name, value in SETTINGS.items()}
    (directory / "parameters.yaml").write_text(json.dumps(parameters))
    variables = {
        "HOME": str(directory),
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SWEEP_ID": "sweep",
        "WANDB_SWEEP_PARAM_PATH": str(directory / "parameters.yaml"),
    }
    subprocess.run([sys.executable, script], cwd=directory, env=os.environ | variables, check=True, timeout=120)
    return json.loads((directory / "result.json").read_text())


def test_the_stub_answers_the_same_calls_as_the_real_client_does(tmp_path):
    script = PROGRAMS / "wandb_calls.py"
    expected = run_with_real_client(script, tmp_path / "real")
    assert expected["config"]["optimizer"] == {"lr": 0.1, "momentum": 0.9, "schedule": {"warmup": 10, "kind": "cosine"}}

    parameters = {name: {"value": value} for name, value in SETTINGS.items()}
    sweep = swept(tmp_path, script.read_text(), printed={}, parameters=parameters)
    assert losses(sweep) == [0.5], output(sweep)
    assert result(sweep) == expected


def test_run_ids_differ_between_trials_that_share_a_seed_and_an_artifact_has_a_path(tmp_path):
    source = """
        import json, wandb
        run = wandb.init()
        artifact = run.use_artifact("team/project/corpus:v2")
        ids = [run.id, wandb.util.generate_id(), wandb.util.generate_id()]
        json.dump({"ids": ids, "paths": [artifact.download(), artifact.download("data")]}, open("result.json", "w"))
        run.log({"loss": run.config.rate})
    """
    sweep = swept(tmp_path, source, printed={}, rate={"values": [1, 2]})
    assert losses(sweep) == [1, 2], output(sweep)
    assert len({*result(sweep, "0001")["ids"], *result(sweep, "0002")["ids"]}) == 6
    assert result(sweep)["paths"] == ["artifacts/corpus:v2", "data"]
    assert "artifacts/corpus:v2" in output(sweep)
