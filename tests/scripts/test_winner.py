"""The reported score is that of the weights that the user gets, and the best trial is the one that is named."""

import os
import textwrap

import pytest
import torch

import sweeps
from sweeps.record.folder import Folder
from tests.scripts.kit import launched, losses, output, spec_file, swept, trials, written
from tests.sweeping import command, resume

pytestmark = pytest.mark.slow
# Its one weight is its validation loss, which each epoch's update takes to the next of `losses`.
TRAINING = """
import copy, json, os, shutil, sys, time
import torch

model = torch.nn.Linear(1, 1, bias=False)
optimizer, best = torch.optim.SGD(model.parameters(), 1.0), float("inf")

def train(loss):
    optimizer.zero_grad()
    (model(torch.ones(1)) * (model.weight.item() - loss)).sum().backward()
    optimizer.step()

@torch.no_grad()
def validate():
    return round(model(torch.ones(1)).item(), 4)

for epoch, loss in enumerate(json.loads(sys.argv[1].partition("=")[2])):
    train(loss)
{each_epoch}
{at_end}
"""
LOG = "print('loss', validate())"
SAVE = "torch.save(model.state_dict(), 'model.pt')"
IF_BEST = "if validate() < best: best = validate(); "
OVERFITTING = [0.4, 0.24, 0.3, 5.0]


def format_script(each_epoch, at_end=""):
    return TRAINING.format(each_epoch=textwrap.indent("\n".join(each_epoch), "    "), at_end=at_end)


def get_curve(sweep, trial="0001"):
    return [epoch.val.scores["loss"] for epoch in Folder(sweep.path).state().trials[trial].epochs]


SAVING_STYLES = {
    "at the end": ([LOG], SAVE, 5.0),
    "after each score": ([LOG, SAVE], "", 5.0),
    "before each score": ([SAVE, LOG], "", 5.0),
    "when it improves": ([LOG, IF_BEST + SAVE], "", 0.24),
    "through a file object": ([LOG, IF_BEST + "torch.save(model.state_dict(), open('best', 'wb'))"], "", 0.24),
    "by a rename": ([LOG, IF_BEST + "torch.save(model.state_dict(), 'tmp'); os.replace('tmp', 'model.pt')"], "", 0.24),
    "by a copy": ([LOG, SAVE, IF_BEST + "shutil.copyfile('model.pt', 'best.pt')"], "", 0.24),
    "the last two": ([LOG, "torch.save(model.state_dict(), f'{epoch % 2}.pt')"], "", 0.3),
    "from memory": (
        [LOG, IF_BEST + "kept = copy.deepcopy(model.state_dict())"],
        "model.load_state_dict(kept); " + SAVE,
        0.24,
    ),
    "from a copy of the model": ([LOG, IF_BEST + "kept = copy.deepcopy(model)"], "model = kept; " + SAVE, 0.24),
    "with predictions": ([LOG, "torch.save(torch.ones(9), f'predictions-{epoch}.pt')"], SAVE, 5.0),
}


@pytest.mark.parametrize("style", SAVING_STYLES)
def test_the_saved_weights_give_the_reported_score(tmp_path, style):
    each_epoch, at_end, expected = SAVING_STYLES[style]
    sweep = swept(tmp_path, format_script(each_epoch, at_end), losses=OVERFITTING)
    (trial,) = trials(sweep)
    assert (get_curve(sweep), trial["val"], trial["warnings"]) == (OVERFITTING, {"loss": expected}, []), output(sweep)
    assert torch.load(sweep.files() / trial["weights"])["weight"].item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("order", [1, -1], ids=["saves first", "logs first"])
def test_a_program_with_no_backward_pass_is_scored_by_the_file_that_it_overwrites(tmp_path, order):
    statements = ["open('model.pkl', 'w').write(str(loss))", "print('loss', loss)"][::order]
    sweep = swept(tmp_path, f"for loss in (2, 1, 3): {'; '.join(statements)}")
    assert (losses(sweep), trials(sweep)[0]["weights"]) == ([3], "model.pkl")


def test_the_summary_names_the_rule_and_the_trial_whose_last_weights_are_best(tmp_path):
    sweep = swept(tmp_path, format_script([LOG], SAVE), losses={"values": [OVERFITTING, [0.5, 0.25]]})
    assert (losses(sweep), sweep.status()["best"]["trial"]) == ([5.0, 0.25], "0002")
    rule = "epoch 2 of 2, the best whose saved weights exist. The weights are in model.pt"
    assert rule in command("status", sweep.path).stdout and rule in sweep.report().read_text()


@pytest.mark.parametrize(("summary", "expected"), [(None, 0.24), ("last", 5.0), ("mean", 1.485)])
def test_a_script_that_saves_nothing_is_scored_by_its_best_epoch_or_as_the_spec_says(tmp_path, summary, expected):
    sections = {"metric": {"name": "loss", "summary": summary}}
    assert losses(swept(tmp_path, format_script([LOG]), sections, losses=OVERFITTING)) == [pytest.approx(expected)]


def test_a_rule_that_the_saved_weights_do_not_follow_gets_a_warning(tmp_path):
    sections = {"metric": {"name": "loss", "summary": "best"}}
    (trial,) = trials(swept(tmp_path, format_script([LOG], SAVE), sections, losses=OVERFITTING))
    assert (trial["val"], trial["weights"]) == ({"loss": 0.24}, None)
    assert "of epoch 2, but model.pt is of epoch 4" in trial["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("run.define_metric('loss', summary='last')", "", 3),
        ("wandb.define_metric('l*', summary='mean')", "", 2),
        ("run.define_metric('loss', summary='min')", "", 1),
        ("run.define_metric('other', summary='last')", "", 1),
        ("run.summary['loss'] = 9", "", 1),
        ("", "run.summary['loss'] = 2.5", 2.5),
    ],
)
def test_the_scripts_own_summary_makes_its_score(tmp_path, before, after, expected):
    text = f"import wandb\nrun = wandb.init()\n{before}\nfor loss in (2, 1, 3): run.log({{'loss': loss}})\n{after}"
    assert losses(swept(tmp_path, text)) == [expected]


@pytest.mark.parametrize("log", ["print('loss', {})", "import wandb; wandb.log({{'loss': {}}})"])
def test_the_values_between_two_backward_passes_are_one_epoch(tmp_path, log):
    each_epoch = [log.format(f"validate() + {noise}") for noise in (-1, 0.25, 0.75)]
    expected = [float(epoch % 7) for epoch in range(200)]
    assert get_curve(swept(tmp_path, format_script(each_epoch), losses=expected)) == pytest.approx(expected)


def test_scores_count_from_any_process_of_the_first_rank(tmp_path):
    written(tmp_path / "work", "import sys, wandb; wandb.log({'loss': float(sys.argv[1])})", "eval.py")
    each_epoch = ["os.system(f'{sys.executable} eval.py {validate()}; RANK=1 {sys.executable} eval.py 99')"]
    assert get_curve(swept(tmp_path, format_script(each_epoch), losses=[3, 1, 2])) == [3, 1, 2]


@pytest.mark.parametrize(
    ("each_epoch", "at_end", "winner"),
    [([LOG], SAVE, "0002"), ([SAVE, LOG], "", "0002"), ([LOG, IF_BEST + SAVE], "", "0001")],
)
def test_a_trial_that_diverged_wins_only_with_the_weights_of_its_score(tmp_path, each_epoch, at_end, winner):
    text = format_script(["if loss == 9: model.weight.data.fill_(float('nan'))", *each_epoch], at_end)
    sweep = swept(tmp_path, text, losses={"values": [[0.2, 9], [0.5, 0.3]]})
    status = sweep.status()
    assert (status["trials"][0]["status"], status["best"]["trial"]) == ("diverged", winner)
    assert torch.load(sweep.files() / "model.pt")["weight"].item() == pytest.approx(status["best"]["val"]["loss"], 1e-3)


def test_a_file_that_is_overwritten_until_the_kill_is_not_taken_for_its_first_version(tmp_path):
    sweep = swept(
        tmp_path, format_script(["print('loss', 'nan' if epoch else validate())", SAVE]), losses=[0.2, 9] * 999
    )
    (trial,) = trials(sweep)
    assert trial["status"] == "diverged"
    assert not trial["weights"] or torch.load(sweep.files() / "model.pt")["weight"].item() == pytest.approx(0.2)


def test_weights_whose_score_was_infinite_are_not_given_an_earlier_one(tmp_path):
    text = format_script(["print('loss', 'inf' if loss == 9 else validate())"], SAVE)
    assert swept(tmp_path, text, losses={"values": [[0.2, 9], [0.5, 0.3]]}).status()["best"]["trial"] == "0002"


SLOW_WITHOUT_FLAG = """
    import os, sys, time
    level = int(sys.argv[1][4:])
    print("loss", level) if level else None
    while level < 2 and not os.path.exists(FLAG):
        time.sleep(0.05)
    print("loss", level + 0.5)
    open("model.pkl", "w").write(str(level + 0.5))
"""


@pytest.mark.parametrize("level", [1, 0], ids=["after a score", "before any score"])
def test_a_trial_that_the_time_limit_killed_ranks_below_one_with_weights_until_resume_finishes_it(tmp_path, level):
    text = SLOW_WITHOUT_FLAG.replace("FLAG", repr(str(tmp_path / "flag")))
    launch = launched(spec_file(tmp_path, text, {"search": {"time_limit": 4}}, n={"values": [2, level]}))
    sweep = sweeps.open_sweep(tmp_path / "sweep")
    assert ([trial["status"] for trial in trials(sweep)], sweep.status()["best"]["trial"]) == (
        ["completed", "paused"],
        "0001",
    )
    assert f"resume {sweep.path}\n" in launch.stdout

    (tmp_path / "flag").touch()
    best = resume(sweep).status()["best"]
    assert (best["trial"], best["val"]["loss"]) == ("0002", float((sweep.files() / "model.pkl").read_text()))
    assert (trials(sweep)[1]["status"], trials(sweep)[1]["error"]) == ("completed", None)


def test_a_trial_that_its_own_time_limit_killed_ranks_below_one_with_weights(tmp_path):
    text = SLOW_WITHOUT_FLAG.replace("FLAG", "'absent'")
    sweep = swept(tmp_path, text, {"search": {"trial_time_limit": 2}}, n={"values": [1, 2]})
    assert (losses(sweep), sweep.status()["best"]["trial"]) == ([1, 2.5], "0002")
    assert "Trial 0001 reached 1.000, but ranks lower" in command("status", sweep.path).stdout


def test_a_trial_that_crashes_prunes_no_other(tmp_path):
    text = """
        import wandb
        for loss in wandb.config.losses:
            wandb.log({"loss": float(loss)})
    """
    curves = [[5, 5, 5], [1, "crash"], [3, 2, 0.5], [9, 9, 9]]
    sweep = swept(tmp_path, text, {"search": {"scheduler": "asha", "grace": 1}}, losses={"values": curves})
    assert [trial["status"] for trial in trials(sweep)] == ["completed", "failed", "completed", "pruned"]
    assert sweep.status()["best"]["val"] == {"loss": 0.5}


IGNORING = """
    import argparse
    parser = argparse.ArgumentParser()
    for name in ("lr", "unused", "layers", "dropout"):
        parser.add_argument(f"--{{name}}", type=float, default=0)
    a = parser.parse_args()
    for epoch in range(3):
        print("loss", {} + 1 / (1 + epoch))
"""


@pytest.mark.parametrize(
    ("method", "space"), [("grid", {"values": list(range(9))}), ("bayes", {"min": 0.0, "max": 1.0})]
)
def test_a_sweep_whose_settings_have_no_effect_stops_after_a_few_trials(tmp_path, method, space):
    launch = launched(spec_file(tmp_path, IGNORING.format("0"), {"search": {"method": method}}, lr=space))
    assert (launch.returncode, "lr has no effect" in launch.stderr, "Best:" in launch.stdout) == (2, True, False)
    status = sweeps.open_sweep(tmp_path / "sweep").status()
    assert (status["best"], len(status["trials"]) <= 4) == (None, True)


def test_a_setting_without_effect_is_named_and_gets_no_more_trials(tmp_path):
    sweep = swept(tmp_path, IGNORING.format("a.lr"), lr={"values": [0.3, 0.2, 0.1]}, unused={"values": [1, 2, 3, 4, 5]})
    assert (sweep.status()["ineffective_settings"], min(losses(sweep))) == (["unused"], pytest.approx(0.1 + 1 / 3))
    assert [trial["config"]["model"]["lr"] for trial in trials(sweep)] == [0.3, 0.3, 0.3, 0.2, 0.1]
    assert "unused has no effect" in command("status", sweep.path).stdout


@pytest.mark.parametrize(
    ("loss", "settings"),
    [
        ("-a.dropout * (a.layers > 1)", {"layers": {"values": [1, 2]}, "dropout": {"values": [0.1, 0.5]}}),
        ("(a.lr - 2) ** 2 - 0.5", {"lr": {"values": [1, 3, 2]}}),
        ("-0.5 * (a.lr > 8)", {"lr": {"values": [1, 2, 3, 4, 9]}}),
    ],
    ids=["beside another setting", "between two equal values", "at one end"],
)
def test_a_setting_that_matters_only_somewhere_is_searched_there(tmp_path, loss, settings):
    assert min(losses(swept(tmp_path, IGNORING.format(loss), **settings))) == pytest.approx(1 / 3 - 0.5)


RESUMING = """
    import argparse, os, torch
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    lr = parser.parse_args().lr
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer, checkpoint = torch.optim.SGD(model.parameters(), lr), torch.load("last.pt")
    model.load_state_dict(checkpoint["model"])
    {}
    for _ in range({}):
        model(torch.ones(1)).sum().backward()
        optimizer.step()
    print("loss", model.weight.item())
"""
LOAD_OPTIMIZER = "optimizer.load_state_dict(checkpoint['optimizer'])"


@pytest.fixture
def old_checkpoint(tmp_path):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    state = {"model": model.state_dict(), "optimizer": torch.optim.SGD(model.parameters(), 0.5).state_dict()}
    torch.save(state, path := written(tmp_path / "work", "", "last.pt"))
    os.utime(path, (0, 0))
    return path


@pytest.mark.parametrize(("step_count", "consequence"), [(1, "sets lr to 0.5, in place of 1.0"), (0, "nothing left")])
def test_resuming_an_earlier_run_stops_the_sweep_and_names_the_file(tmp_path, old_checkpoint, step_count, consequence):
    with pytest.raises(sweeps.InputError, match=f"resumes from {old_checkpoint}, .*{consequence}"):
        swept(tmp_path, RESUMING.format(LOAD_OPTIMIZER, step_count), lr={"values": [1.0, 2.0]})


@pytest.mark.parametrize("line", ["", f"{LOAD_OPTIMIZER}; optimizer.param_groups[0]['lr'] = lr"])
def test_pretrained_weights_may_be_loaded(tmp_path, old_checkpoint, line):
    assert losses(swept(tmp_path, RESUMING.format(line, 1), lr={"values": [1.0, 2.0]})) == [-1, -2]
