"""A swept setting takes effect as it was meant, or the spec is refused."""

import json

import pytest

import sweeps
from sweeps.kinds import load_spec
from sweeps.policy.asha import is_rung
from tests.sweeping import command
from tests.tasks.written import refusal_of, trials_of, write_task

KEEPS = """
class Task(Base):
    def __init__(self, {0}):
        super().__init__()
        {1}
"""
OWN = "\n    def optimizers(self): return [torch.optim.SGD(self.parameters(), 0.1)]"


def wandb(folder, parameters, takes="", more="", **keys):
    """The file, and its task."""
    write_task(folder, KEEPS.format(takes, more))
    lines = [f"{key}: {value}" for key, value in {"method": "grid", "parameters": parameters, **keys}.items()]
    (folder / "wandb.yaml").write_text("\n".join(lines))
    return folder / "wandb.yaml", f"{folder}/task.py:Task"


def configs(file, task=None):
    (block,) = load_spec(file, task=task).blocks().values()
    points = [{name: at} for name, axis in zip(block.axes, block.grid, strict=True) for at in axis] or [{}]
    return [block.config(point) for point in points]


def test_a_rate_that_the_constructor_takes_too_is_the_rate_that_trains(tmp_path):
    parameters = "{learning_rate: {values: [0.01, 0.1]}, optimizer: {value: SGD}, epochs: {value: 1}}"
    sweep = trials_of(*wandb(tmp_path, parameters, "learning_rate", "self.rate = learning_rate"))
    found = [(module.rate, module.weight.item()) for module in map(sweep.module, (1, 2))]
    assert found == [(rate, pytest.approx(4 * rate)) for rate in (0.01, 0.1)]


@pytest.mark.parametrize("takes", ["", "momentum"])
def test_a_swept_momentum_takes_effect(tmp_path, takes):
    parameters = "{momentum: {values: [0.0, 0.5]}, optimizer: {value: sgd}, lr: {value: 0.05}, epochs: {value: 2}}"
    more = "self.unused = torch.optim.SGD(self.parameters(), momentum=momentum)" if takes else ""
    sweep = trials_of(*wandb(tmp_path, parameters, takes, more))
    wanted = [0.2 + 0.05 * (momentum * 4 + 3.6) for momentum in (0.0, 0.5)]
    assert [sweep.module(trial).weight.item() for trial in (1, 2)] == pytest.approx(wanted)


def test_a_swept_seed_takes_effect(tmp_path):
    parameters = "{seed: {values: [1, 2]}, flag: {values: [0, 1]}, epochs: {value: 1}}"
    sweep = trials_of(*wandb(tmp_path, parameters, "flag", "nn.init.normal_(self.weight)"))
    found = {(trial["config"]["train"]["seed"], trial["val"]["loss"]) for trial in sweep.status()["trials"]}
    assert sorted(seed for seed, _ in found) == [1, 2] and len({loss for _, loss in found}) == 2


def test_a_momentum_that_the_model_uses_stays_the_models(tmp_path):
    more = "self.norm = nn.BatchNorm1d(1, momentum=momentum)"
    (config,) = configs(*wandb(tmp_path, "{momentum: {value: 0.3}, optimizer: {value: sgd}}", "momentum", more))
    assert (config["model"], config["train"]["momentum"]) == ({"momentum": 0.3}, None)


@pytest.mark.parametrize(
    ("parameters", "takes", "more", "words"),
    [
        ("{dropout: {values: [0, 1]}}", "", "", "parameters.dropout: it is swept, but would have no effect"),
        ("{momentum: {values: [0, 0.9]}}", "", "", "Only sgd and rmsprop have a momentum"),
        ("{lr: {values: [0.1, 1]}}", "", OWN, "a parameter lr and use it in `optimizers`"),
        ("{lr: {values: [0.1, 1]}}", "lr", f"self.lr = lr{OWN}", "lr would have no effect"),
        ("{eval.batch_size: {values: [1, 2]}}", "", "", "a parameter eval_batch_size"),
        ("{encoder.dropout: {values: [0, 1]}, dropout: {value: 0}}", "dropout", "", "a parameter encoder_dropout"),
        ("{encoder.dropout: {value: 0}, decoder.dropout: {value: 1}}", "dropout", "", "would set the same thing"),
        ("{lr: {value: 0.1}, learning_rate: {value: 1}}", "", "", "would set the same thing"),
    ],
)
def test_a_wandb_parameter_that_would_be_lost_is_refused(tmp_path, parameters, takes, more, words):
    file, task = wandb(tmp_path, parameters, takes, more)
    assert words in refusal_of(file, "--task", task)


RATES = {"lr": {"values": [0.1, 1]}}
UNSEEN = "class Task(Base):\n    optimizers = lambda self: [torch.optim.SGD(self.parameters(), 0.1)]"
NO_EFFECT = {
    "train.lr will have no effect": (KEEPS.format("", OWN), {}, RATES),
    "train.lr would have no effect": (UNSEEN, {}, RATES),
    "lr: {same_as: train.lr}": (KEEPS.format("lr", "self.lr = lr"), RATES, {}),
    "Sweep train.lr": (KEEPS.format("lr", "pass\nif __name__ == '__main__': print(args.lr, 'lr')"), RATES, {}),
    "Sweep train.batch_size": (KEEPS.format("**rest", ""), {"batch_size": {"values": [1, 2]}}, {}),
    "would not be searched": (KEEPS.format("sizes", ""), {"sizes": [4, {"values": [8, 16]}]}, {}),
    "only sgd and rmsprop": (KEEPS.format("", ""), {}, {"momentum": 0.5}),
}


@pytest.mark.parametrize("words", NO_EFFECT)
def test_a_setting_of_our_own_spec_that_would_have_no_effect_is_refused(tmp_path, words):
    code, settings, train = NO_EFFECT[words]
    assert words in refusal_of(write_task(tmp_path, code, settings, train=train))


def test_a_rate_for_an_optimiser_within_the_loss_is_in_use(tmp_path):
    more = "self.lr = lr\n    def adapt(self): inner(self)\ndef inner(task): torch.optim.SGD([], task.lr).step()"
    done = command("launch", write_task(tmp_path, KEEPS.format("lr", more), RATES), "--dry-run")
    assert (done.returncode, done.stderr, "warning" in done.stdout) == (0, "", False)


def test_a_grid_that_no_sweep_could_finish_is_refused(tmp_path):
    spec = write_task(tmp_path, KEEPS.format("**rest", ""), {name: {"min": 1, "max": 1000} for name in "abcd"})
    assert "the grid has 1,000,000,000,000 configs" in refusal_of(spec, "--dry-run")


def test_a_solvers_setting_that_dynamics_would_swallow_is_refused_if_it_is_swept(tmp_path):
    (tmp_path / "sde.py").write_text("import torch\nclass S(torch.nn.Module):\n    def __init__(self, **rest): pass")
    spec = {"models": {"sde": {"dynamics": "sde.py:S", "dt": {"values": [0.1, 0.01]}}}}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    done = command("launch", tmp_path / "spec.yaml", "--dry-run")
    assert (done.returncode, "Set `steps` and `time_step`" in done.stderr) == (2, True)


def test_keys_that_are_numbers_reach_the_constructor_as_numbers(tmp_path):
    spec = write_task(tmp_path, KEEPS.format("classes", "self.classes = classes"), {"classes": "HERE"})
    spec.write_text(spec.read_text().replace('"HERE"', "{value: {0: 5.0, 1: [{2.5: x, null: y}], a: 1}}"))
    sweep, wanted = trials_of(spec), {0: 5.0, 1: [{2.5: "x", None: "y"}], "a": 1}
    assert sweep.module().classes == sweep.status()["trials"][0]["config"]["model"]["classes"] == wanted


def test_yes_and_no_are_what_pyyaml_makes_of_them_in_a_wandb_file(tmp_path):
    found = configs(*wandb(tmp_path, "{mode: {values: [yes, no, On, OFF, 'no', n]}}", "mode"))
    assert [config["model"]["mode"] for config in found] == [True, False, True, False, "no", "n"]


def test_in_our_own_spec_they_are_true_and_false_for_a_flag_and_otherwise_text(tmp_path):
    spec = write_task(tmp_path, KEEPS.format("bias=True, mode='on'", ""), {"bias": "no", "mode": "off"})
    assert configs(spec)[0]["model"] == {"bias": False, "mode": "off"}


def test_names_that_end_alike_stay_apart(tmp_path):
    parameters = "{eval.batch_size: {value: 512}, train.batch_size: {value: 4}, "
    parameters += "encoder.dropout: {value: 0.1}, dropout: {value: 0.2}}"
    (config,) = configs(*wandb(tmp_path, parameters, "dropout=0, encoder_dropout=0"))
    assert (config["model"], config["train"]["batch_size"]) == ({"encoder_dropout": 0.1, "dropout": 0.2}, 4)


@pytest.mark.parametrize(
    ("space", "wanted"),
    [
        ("distribution: q_uniform, min: 8, max: 32, q: 8", [8, 16, 24]),
        ("distribution: q_uniform, min: 5, max: 30, q: 10", [5, 15, 25]),
        ("distribution: q_uniform, min: 0.1, max: 0.35, q: 0.1", [0.1, 0.2, 0.3]),
        ("min: 1, max: 3", [1, 2, 3]),
    ],
)
def test_a_grid_has_wandbs_values(tmp_path, space, wanted):
    """Its grid_search.py takes `np.arange(min, max, q)`, and whole bounds make whole numbers, whatever they set."""
    assert [config["train"]["clip"] for config in configs(*wandb(tmp_path, f"{{clip: {{{space}}}}}"))] == wanted


@pytest.mark.parametrize(
    ("stopping", "brackets"),
    [
        ("max_iter: 27, s: 2", [3, 9]),
        ("max_iter: 50, s: 2", [5, 16]),
        ("max_iter: 20, s: 5", [2, 6]),
        ("max_iter: 27, s: 1, min_iter: 2", [9]),
        ("min_iter: 8, eta: 1.5", [8, 12, 18, 27, 40]),
    ],
)
def test_trials_are_pruned_at_wandbs_brackets_alone(tmp_path, stopping, brackets):
    """As its hyperband_stopping.py works them out."""
    file, task = wandb(tmp_path, "{}", early_terminate=f"{{type: hyperband, {stopping}}}")
    search = load_spec(file, task=task).search
    assert [epoch for epoch in range(1, 60) if is_rung(epoch, search)] == brackets


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 5}]}}\n" for n in range(8)),
        f"a: &a {'x' * 30_000}\nb: [{'*a,' * 15_000}]",
    ],
    ids=["merge keys", "a long text"],
)
def test_aliases_do_not_escape_the_limits_on_size(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(sweeps.InputError, match="once its aliases are expanded"):
        load_spec(tmp_path / "spec.yaml")
