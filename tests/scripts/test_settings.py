"""How settings reach a script, and what bad input does."""

import json
import re
import subprocess
import sys

import pytest
import yaml

import sweeps
from sweeps.scripts.outline import outline
from sweeps.scripts.template import commented_spec
from sweeps.trainers.scripts.script import MACROS
from tests.kit import ROOT
from tests.scripts.kit import launched, losses, result, spec_file, swept, trials, written
from tests.sweeping import command

pytestmark = pytest.mark.slow
PARSER = """
    import argparse, json
    parser = argparse.ArgumentParser()
    parser.add_argument("--log-interval", type=int)
    parser.add_argument("--tied", action="store_true")
    parser.add_argument("--no-bias", dest="bias", action="store_false")
    parser.add_argument("--norm", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--shuffle", type=bool, default=True)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--tag", action="append")
    parser.add_argument("--clip", type=float)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--shift", type=float)
    parser.add_argument("-v", "--verbose", action="count", default=0)
    parser.add_argument("--note")
    json.dump(vars(parser.parse_args()), open("result.json", "w"))
    print("loss 1")
"""


@pytest.mark.parametrize("on", [False, True])
def test_an_argparse_script_gets_what_was_meant_and_so_does_the_command_that_is_shown(on, tmp_path):
    meant = {"log_interval": 7, "tied": on, "bias": on, "norm": on, "shuffle": on, "sizes": [3, 4], "tag": ["a", "b"]}
    meant |= {"clip": None, "batch": 32.0, "shift": -1e-05, "verbose": 2, "note": "a b; $(touch x) '\"é"}
    sweep = swept(tmp_path, PARSER, parameters={name: {"value": value} for name, value in meant.items()})
    assert result(sweep) == meant
    assert "--log_interval=7" in trials(sweep)[0]["command"]

    shown = re.search(r"its command +(.*)", command("status", sweep.path).stdout)[1]
    subprocess.run(shown, shell=True, check=True)
    assert json.loads((tmp_path / "work" / "result.json").read_text()) == meant


@pytest.mark.parametrize("call", ["parse_intermixed_args()", "parse_known_intermixed_args()[0]"])
def test_settings_reach_a_script_that_parses_intermixed_arguments(tmp_path, call):
    settings = {"log_interval": {"values": [7, 8]}, "tied": False, "sizes": {"value": [3, 4]}}
    text = PARSER.replace('print("loss 1")', 'print("loss", parser.parse_args().log_interval)')
    sweep = swept(tmp_path, text.replace("parse_args()", call), **settings)
    assert losses(sweep) == [7, 8]
    assert [result(sweep)[name] for name in settings] == [7, False, [3, 4]]


def test_fire_gets_its_flags_and_hydra_its_overrides(tmp_path):
    by_fire = """
        import fire
        def main(rate=1.0, adjoint=False):
            print("loss", rate + 10 * adjoint)
        fire.Fire(main)
    """
    assert losses(swept(tmp_path / "fire", by_fire, rate=0.5, adjoint={"values": [False, True]})) == [0.5, 10.5]

    by_hydra = """
        import hydra
        @hydra.main(".", "config", version_base=None)
        def main(config):
            print("loss", config.model.rate + sum(config.sizes) + (config.clip is None))
        main()
    """
    written(tmp_path / "work", "{model: {rate: 0}, sizes: [], clip: 1}", "config.yaml")
    settings = {"model": {"parameters": {"rate": {"values": [0.25, 0.5]}}}, "sizes": [10, 20], "clip": {"value": None}}
    line = ["${interpreter}", "${program}", "${args_no_hyphens}"]
    assert losses(swept(tmp_path, by_hydra, command=line, **settings)) == [31.25, 31.5]


KNOWN_ONLY = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr-decay", type=float, default=1)
    print("loss", parser.{}.lr_decay)
"""
# The script, its block, what the error says, and the trials that may have run
BAD = {
    "no script": ("", {"script": "absent.py"}, "there is no file", 0),
    "no group": ("", {"printed": {"loss": r"loss \S+"}}, "needs one group", 0),
    "no expression": ("", {"printed": {"loss": "loss ("}}, "no regular expression", 0),
    "no macro": ("", {"command": ["${interpeter}", "${program}"]}, "interpreter", 0),
    "no program": ("", {"command": ["no-such-python", "${program}"]}, "there is no program no-such-python", 0),
    "no workdir": ("", {"workdir": "absent"}, "there is no folder", 0),
    "rejected": (KNOWN_ONLY.format("parse_args()"), {}, "unrecognized arguments: --lr=", 1),
    "swallowed": (KNOWN_ONLY.format("parse_known_args()[0]"), {}, "ignores lr", 1),
    "unread": ("print('loss 1')", {}, "ignores lr", 1),
    "not printed": ("import sys; print('error', sys.argv[1:])", {}, "printed.loss", 1),
    "other name": (
        "import wandb; wandb.log({'val/loss': wandb.config.lr, 'acc': 1})",
        {"printed": {}},
        "It logged val/loss, acc",
        1,
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_one_error_and_does_not_use_up_the_trials(case, tmp_path):
    text, block, said, at_most = BAD[case]
    spec = spec_file(tmp_path, text, lr={"values": [1, 2, 3, 4]})
    document = json.loads(spec.read_text())
    document["models"]["net"] |= block
    spec.write_text(json.dumps(document))
    ran = launched(spec)
    assert (ran.returncode, ran.stderr.count("error:"), "Traceback" in ran.stderr) == (2, 1, False), ran.stdout
    assert said in ran.stderr
    assert len(trials(sweeps.open_sweep(tmp_path / "sweep")) if (tmp_path / "sweep").exists() else []) <= at_most


def test_a_value_that_only_one_trial_has_rejected_fails_that_trial_alone(tmp_path):
    text = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, choices=[1, 3])
        print("loss", parser.parse_args().size)
    """
    assert losses(swept(tmp_path, text, size={"values": [1, 2, 3]})) == [1, None, 3]


def test_a_program_in_another_language_is_searched(tmp_path):
    written(tmp_path / "work", 'echo "loss ${1#--x=}"; echo "$PWD" > where', "run.sh")
    sweep = swept(tmp_path, "", command=["sh", "run.sh", "${args}"], x={"values": [3, 2]})
    assert (losses(sweep), sweep.status()["best"]["trial"]) == ([3, 2], "0002")
    assert (sweep.files() / "where").exists()


def test_init_writes_a_spec_that_runs_without_running_the_script(tmp_path):
    text = """
        import argparse
        open("ran", "w")
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float, default=1e-3)
        parser.add_argument("-n", "--num-layers", type=int, default=2)
        parser.add_argument("--note", default="a\\nb: #")
        parser.add_argument("--cell", choices=["lstm", "gru"])
        args = parser.parse_args()
        print("train loss {:5.2f} | valid loss {:5.2f}".format(9, args.num_layers))
    """
    script, spec = written(tmp_path / "my work", text), tmp_path / "sweep.yaml"
    assert command("init", "--script", script, "--out", spec).returncode == 0
    assert list(script.parent.iterdir()) == [script]
    spec.write_text(spec.read_text().replace("trials: 24", "trials: 3").replace("# cell", "cell"))
    assert launched(spec).returncode == 0
    for trial in trials(sweeps.open_sweep(tmp_path / "sweep")):
        drawn = trial["config"]["model"]
        assert 1e-4 <= drawn["lr"] <= 3e-3 and drawn["cell"] in ("lstm", "gru")
        assert trial["val"] == {"valid_loss": drawn["num_layers"]}


def test_init_reads_a_function_given_to_fire_and_the_names_that_are_logged(tmp_path):
    text = """
        def main(data, hidden_size=64, *, dropout=0.1):
            wandb.log({"train/loss": 1, "val/accuracy": 2})
        fire.Fire(main)
    """
    ran = command("init", "--script", written(tmp_path, text), "--out", tmp_path / "sweep.yaml")
    spec = (tmp_path / "sweep.yaml").read_text()
    assert "needs data" in ran.stdout
    assert "{name: val/accuracy, goal: maximize}" in spec and "hidden_size: {values: [32, 64, 128]}" in spec
    broken = command("init", "--script", written(tmp_path, "def (", "broken.py"), "--out", tmp_path / "other.yaml")
    assert (broken.returncode, "broken.py, line 1:" in broken.stderr) == (2, True)


def test_the_command_line_has_this_python_and_the_fixed_arguments_first(tmp_path):
    sweep = swept(tmp_path, "import sys; print('loss', len(sys.argv[1:]))", args=["--epochs", 6], lr=0.5)
    assert trials(sweep)[0]["command"] == [sys.executable, "train.py", "--epochs", "6", "--lr=0.5"]


def test_the_manual_lists_every_macro():
    manual = (ROOT / "docs" / "scripts.md").read_text()
    assert set(re.findall(r"\$\{(\w+)\}", manual)) == set(MACROS)


def initial_spec(folder, text):
    (folder / "train.py").write_text(text)
    spec, to_do = commented_spec(outline(folder / "train.py"), "train.py")
    return yaml.safe_load(spec), " ".join(to_do)


@pytest.mark.parametrize(
    ("logged", "metric"),
    [
        (["val/dice_loss"], {"name": "val/dice_loss", "goal": "minimize"}),
        (["val/dice", "Loss/test"], {"name": "val/dice", "goal": "maximize"}),
        (["Loss/train", "Loss/test"], {"name": "Loss/test", "goal": "minimize"}),
    ],
)
def test_init_ranks_by_a_held_back_score_in_the_right_direction(tmp_path, logged, metric):
    assert initial_spec(tmp_path, f"wandb.log({dict.fromkeys(logged, 1)})")[0]["metric"] == metric


def test_init_keeps_clicks_spelling_matches_what_is_printed_and_points_out_a_training_with_no_end(tmp_path):
    options = '@click.option("--hidden-size", "hidden_units", default=8)\n@click.option("--max-steps", default=-1)\n'
    spec, to_do = initial_spec(tmp_path, options + 'def main(): print(f"val_loss = {x}")')
    assert re.search(spec["models"]["train"]["printed"]["val_loss"], "val_loss = 0.5")[1] == "0.5"
    assert spec["models"]["train"]["hidden-size"] == {"values": [4, 8, 16]}
    assert "check max-steps, which is -1" in to_do
