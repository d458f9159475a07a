"""A trial trains as a plain loop would, and the winner is the trial that deserves it."""

import statistics

import pytest
from scipy import stats

import sweeps
from tests.kit import on_sim
from tests.sweeping import client_of, command
from tests.tasks.written import launched, refusal_of, trials_of, write_task

pytestmark = pytest.mark.slow
SGD = {"optimizer": "sgd", "lr": 0.05}
AFTER_TWO_STEPS = 0.2 + 0.05 * (0.9 * 4 + 3.6)  # the weight, with that optimiser
SCHEDULED = """
from torch.optim.lr_scheduler import *

class Task(Base):
    def optimizers(self):
        sgd = torch.optim.SGD(self.parameters(), 0.1, weight_decay=0.01)
        return [sgd, {}]
"""


def only_trial(sweep):
    (trial,) = sweep.status()["trials"]
    return trial


def test_a_scheduler_steps_at_its_interval_and_the_rate_is_logged(tmp_path):
    code = SCHEDULED.format('{"scheduler": StepLR(sgd, 1, 0.5), "interval": "epoch"}')
    assert launched(write_task(tmp_path, code, train={"epochs": 3, "batch_size": 2})).returncode == 0
    sweep, weight = sweeps.open_sweep(tmp_path / "sweep"), 0.0
    for rate in [0.1] * 4 + [0.05] * 4 + [0.025] * 4:
        weight -= rate * (2 * (weight - 2) + 0.01 * weight)
    assert sweep.module().weight.item() == pytest.approx(weight)
    points = client_of(sweep).get_metric_history(only_trial(sweep)["mlflow_run_id"], "train/lr")
    assert {point.step: point.value for point in points} == {1: 0.1, 5: 0.05, 9: 0.025, 10: 0.025}


def test_a_scheduler_may_stand_in_a_dict_beside_its_optimiser(tmp_path):
    code = SCHEDULED.replace("[sgd, {}]", '{"optimizer": sgd, "scheduler": OneCycleLR(sgd, 0.3, 9)}')
    assert only_trial(trials_of(write_task(tmp_path, code)))["config"]["train"]["schedule"] == "OneCycleLR by step"


def test_a_trial_with_its_own_optimiser_is_recorded_with_that(tmp_path):
    assert launched(write_task(tmp_path, SCHEDULED.format("OneCycleLR(sgd, 0.3, 9)"))).returncode == 0
    sweep = sweeps.open_sweep(tmp_path / "sweep")
    ran = {"optimizer": "sgd", "lr": 0.3, "weight_decay": 0.01, "schedule": "OneCycleLR by step"}
    logged = client_of(sweep).get_run(only_trial(sweep)["mlflow_run_id"]).data.params
    assert {key: only_trial(sweep)["config"]["train"][key] for key in ran} == ran
    assert {key: logged[f"train.{key}"] for key in ran} == {key: str(value) for key, value in ran.items()}


LIGHTNING = "class LightningModule(nn.Linear): pass\nclass Task({}):\n    def __init__(self): super().__init__(1, 1)"
UNFIT = {
    "must say when StepLR steps": SCHEDULED.format("StepLR(sgd, 1)"),
    'and no "frequency"': SCHEDULED.format('{"scheduler": StepLR(sgd, 1), "interval": "step", "frequency": 2}'),
    "LBFGS, which needs a closure": SCHEDULED.format("torch.optim.LBFGS(self.parameters())"),
    "a DataLoader. Return its dataset": "class Task(Base):\n    def data(self, split): return DataLoader([1, 2])",
    "an IterableDataset. Return a map": "class Task(Base, IterableDataset):\n    __iter__ = data = lambda s, _: s",
    'a split "valid"': "class Task(Base):\n    def data(self): return {'train': [1], 'valid': [2]}",
    "task: Task is a LightningModule": LIGHTNING.format("LightningModule"),
    "m: Task is a LightningModule": LIGHTNING.format("globals()['LightningModule']"),
}


@pytest.mark.parametrize("words", UNFIT)
def test_what_a_task_cannot_be_is_refused_before_any_trial_of_any_block(tmp_path, words):
    models = {"sound": {"task": "task.py:Base"}, "m": {"task": "task.py:Task"}}
    assert words in refusal_of(write_task(tmp_path, UNFIT[words], models=models))


def test_on_ray_a_task_is_refused_too_and_leaves_no_folder(cluster, tmp_path):
    spec = write_task(tmp_path, UNFIT["LBFGS, which needs a closure"])
    with pytest.raises(sweeps.InputError, match="LBFGS"):
        sweeps.launch(spec, out=tmp_path / "sweep", address=cluster.address, quiet=True)
    assert not (tmp_path / "sweep").exists()


def test_names_that_differ_are_different_curves_in_mlflow(tmp_path):
    code = """
    class Task(Base):
        def __init__(self, **settings):
            super().__init__()
            self.μ, self.Σ, self.total = nn.Linear(1, 1), nn.Linear(1, 1), nn.Parameter(torch.ones(()))

        def loss(self, batch, step):
            loss = self.μ.bias.sum() + 2 * self.Σ.bias.sum() + 2 * self.total
            return {"loss": loss, "top@1": 4, "top#1": 5, "top_1": 6, "lr": 7, "损失": 8}
    """
    assert launched(write_task(tmp_path, code, {"λ": 1, "β": 2}, train={"lr": 0.5})).returncode == 0
    sweep = sweeps.open_sweep(tmp_path / "sweep")
    run = client_of(sweep).get_run(only_trial(sweep)["mlflow_run_id"]).data
    norms = [run.metrics[f"grad_norm/{layer}"] for layer in ("μ", "Σ", "model.total", "total")]
    assert (norms, run.params["model.λ"], run.params["model.β"]) == ([1, 2, 2, 3], "1", "2")
    logged = [value for key, value in run.metrics.items() if key.startswith("train/") and key != "train/loss"]
    assert sorted(logged) == [0.5, 4, 5, 6, 7, 8]


LUCKY = """
class Task(Base):
    def __init__(self, flag=0, gain=0.0):
        super().__init__()
        self.luck = torch.randn(()).item()
        self.score = self.luck + gain * (1 + 0.1 * torch.randn(()).item())

    def evaluate(self, batches):
        return {"loss": 10 - self.score}
"""


def by_seed(sweep):
    return [trial["repeats"]["scores"] for trial in sweep.status()["trials"]]


def test_trials_share_their_seeds_so_a_flag_that_does_nothing_gains_nothing(tmp_path):
    sweep = trials_of(write_task(tmp_path, LUCKY, {"flag": {"values": [0, 1]}}, search={"repeats": 3}))
    first, second = by_seed(sweep)
    assert (first == second, len(set(first))) == (True, 3)
    assert "level with the runner-up" in command("status", sweep.path).stdout


def test_repeats_are_compared_in_pairs_and_so_find_a_gain_far_below_the_luck_of_a_seed(tmp_path):
    sweep = trials_of(write_task(tmp_path, LUCKY, {"gain": {"values": [0.0, 0.05]}}, search={"repeats": 3}))
    unpaired, paired = (test(*by_seed(sweep)).pvalue for test in (stats.ttest_ind, stats.ttest_rel))
    assert (sweep.status()["best"]["trial"], unpaired > 0.5) == ("0002", True)
    assert f"more than noise across seeds, p = {paired:.2g}" in command("status", sweep.path).stdout


def test_trials_with_seeds_of_their_own_get_welchs_test(tmp_path):
    sweep = trials_of(write_task(tmp_path, LUCKY, train={"seed": {"values": [1, 2]}}, search={"repeats": 3}))
    wanted = stats.ttest_ind(*by_seed(sweep), equal_var=False).pvalue
    assert f"p = {wanted:.2g}" in command("status", sweep.path).stdout


def test_a_trial_does_not_win_by_losing_an_unlucky_seed(tmp_path):
    code = LUCKY + "    def after_step(self, step):\n        assert self.luck > -0.7 or self.score > self.luck\n"
    sweep = trials_of(write_task(tmp_path, code, {"gain": {"values": [0.0, 0.01]}}, search={"repeats": 8}))
    worse, better = by_seed(sweep)
    assert (len(worse) < 8, statistics.mean(worse) < statistics.mean(better)) == (True, True)
    assert sweep.status()["best"]["trial"] == "0002"


HOLDERS = {
    "a dict": ('{"mean": torch.zeros(1)}', 'self.kept["mean"].lerp_(self.weight[0], 0.5)', 'self.kept["mean"]'),
    "a tuple": ("None", "self.kept = ((self.kept[0] if self.kept else 0) / 2 + self.weight[0] / 2,)", "self.kept[0]"),
    "a tensor": ("torch.zeros(1)", "self.kept.data.lerp_(self.weight[0], 0.5)", "self.kept"),
    "a deque": ("deque([0.0], 1)", "self.kept.append((self.kept[0] + self.weight[0]) / 2)", "self.kept[-1]"),
}
AVERAGES = """
from collections import deque

class Task(Base):
    def __init__(self):
        super().__init__()
        self.kept = {}

    def after_step(self, step):
        {}

    def evaluate(self, batches):
        return {{"loss": ({} - 2).square().sum()}}
"""


@pytest.mark.parametrize("holder", HOLDERS)
def test_state_in_a_plain_container_reaches_the_test_and_the_module(tmp_path, holder):
    sweep = trials_of(write_task(tmp_path, AVERAGES.format(*HOLDERS[holder]), train=SGD | {"epochs": 4}))
    weight = velocity = mean = 0.0
    for _ in range(4):
        velocity = 0.9 * velocity + 2 * (weight - 2)
        weight -= 0.05 * velocity
        mean = (mean + weight) / 2
    best = sweep.status()["best"]
    found = [best["val"]["loss"], best["test"]["loss"], sweep.module().evaluate(None)["loss"].item()]
    assert (found, only_trial(sweep)["warnings"]) == (pytest.approx([(mean - 2) ** 2] * 3), [])


@pytest.mark.parametrize(
    "parts",
    [
        ("type('Box', (), {'mean': torch.zeros(1)})()", "self.kept.mean = self.weight[0].clone()", "self.kept.mean"),
        ("(lambda held: lambda: held)(torch.zeros(1))", "self.kept().copy_(self.weight[0])", "self.kept()"),
    ],
    ids=["an object", "a closure"],
)
def test_a_trial_whose_restored_module_scores_otherwise_fails(tmp_path, parts):
    trial = only_trial(trials_of(write_task(tmp_path, AVERAGES.format(*parts), train=SGD)))
    assert trial["status"] == "failed"
    assert "scores 4 where it scored 3.24" in trial["error"]["message"] and "see kept" in trial["error"]["message"]


def test_a_score_that_draws_from_a_generator_of_its_own_is_no_lost_state(tmp_path):
    parts = "np.random.default_rng(0)", "self.kept.normal()", "self.weight + 0.01 * self.kept.normal()"
    sweep = trials_of(write_task(tmp_path, AVERAGES.format(*parts), train=SGD | {"epochs": 10}))
    assert only_trial(sweep)["status"] == "completed"


def test_a_count_that_a_generator_of_its_own_moves_now_and_then_is_no_lost_state(tmp_path):
    parts = "np.random.default_rng(3)", "self.kept.normal()", "torch.tensor(float(self.kept.random() < 0.15))"
    sweep = trials_of(write_task(tmp_path, AVERAGES.format(*parts), train=SGD | {"epochs": 40}))
    assert only_trial(sweep)["status"] == "completed"


def test_state_in_an_object_that_data_made_reaches_the_test_and_the_module(tmp_path):
    code = AVERAGES.format("None", "self.kept.mean = self.weight.item()", "torch.tensor(self.kept.mean)") + (
        "    def data(self, split):\n        self.kept = Box()\n        return super().data(split)\n"
        "class Box:\n    def __init__(self): self.mean = 0.0"
    )
    sweep = trials_of(write_task(tmp_path, code, train=SGD))
    assert sweep.module().kept.mean == pytest.approx(AFTER_TWO_STEPS)
    assert sweep.status()["best"]["test"]["loss"] == pytest.approx((AFTER_TWO_STEPS - 2) ** 2)


def test_a_container_that_a_hook_fills_stays_the_modules_own(tmp_path):
    code = """
    class Task(Base):
        def __init__(self):
            super().__init__()
            self.seen = seen = {}
            self.register_forward_hook(lambda module, inputs, output: seen.update(output=output))

        def loss(self, batch, step):
            self(batch[0])
            return (self.seen["output"] - batch[1]).square().mean()
    """
    assert trials_of(write_task(tmp_path, code, train=SGD)).module().weight.item() == pytest.approx(AFTER_TWO_STEPS)


LATE = """
class Task(Base):
    def loss(self, batch, step):
        spoilt = self.flag and self.training and step.number == 3
        if spoilt and self.flag == 2:
            torch.distributions.Normal(self.weight * torch.nan, 1.0)
        return super().loss(batch, step) * (torch.nan if spoilt else 1 if self.flag else 0.01)

    def evaluate(self, batches):
        return {"loss": (self.weight - 2).square().sum()}
"""


@pytest.mark.parametrize(("flag", "ending"), [(1, "diverged"), (2, "failed")])
def test_a_trial_that_meets_a_nan_late_is_ranked_tested_and_kept_by_its_best_epoch(tmp_path, flag, ending):
    sections = {"train": SGD | {"epochs": 4}, "search": {"keep": 2, "repeats": 2}, **on_sim()}
    sweep = trials_of(write_task(tmp_path, LATE, {"flag": {"values": [flag, 0]}}, **sections))
    trial, best = sweep.status()["trials"][0], sweep.status()["best"]
    assert (best["trial"], trial["status"], trial["triage"]["verdict"]) == ("0001", ending, "reproduces_on_cpu")
    assert [best["test"]["loss"], *best["repeats"]["scores"]] == pytest.approx([(AFTER_TWO_STEPS - 2) ** 2] * 3)
    assert sweep.module().weight.item() == pytest.approx(AFTER_TWO_STEPS)


HUNGRY = """
class Task(Base):
    def data(self, split):
        return torch.randn(96, 1)[{{"train": slice(32), "val": slice(32, 64), "test": slice(64, 96)}}[split]]

    def loss(self, x, step):
        if self.flag and len(x) > 8:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return {}
"""
CONTRASTIVE = "nn.functional.cross_entropy(self(x) @ x.T, torch.arange(len(x)))"


def test_micro_batches_are_no_cure_where_they_change_the_loss(tmp_path):
    train = {"batch_size": 32, "lr": 1e-9}  # with a weight of 0 the loss is the logarithm of the batch's size
    sweep = trials_of(write_task(tmp_path, HUNGRY.format(CONTRASTIVE), {"flag": {"values": [0, 1]}}, train=train))
    assert [trial["status"] for trial in sweep.status()["trials"]] == ["completed", "failed"]
    said = command("status", sweep.path).stdout
    assert "micro_batch is no cure: it changes the loss, which is 1.3863 for a batch of 4 and 0.69315" in said


@pytest.mark.parametrize(
    "noise",
    [
        "torch.randn_like(x)",
        "torch.tensor(np.random.randn(len(x), 1))",
        "next(draw for draw in iter(lambda: torch.rand(()), None) if draw < 0.2)",
    ],
)
def test_micro_batches_cure_a_mean_over_items_that_draws(tmp_path, noise):
    loss = f"(nn.functional.dropout(self(x) + 1, 0.5) + {noise} - x).square().mean()"
    trial = only_trial(trials_of(write_task(tmp_path, HUNGRY.format(loss), {"flag": 1}, train={"batch_size": 32})))
    assert (trial["status"], trial["triage"]["continued_with"]) == ("completed", "micro_batch")


def test_the_batch_size_is_not_swept_by_a_score_that_falls_with_it(tmp_path):
    spec = write_task(tmp_path, HUNGRY.format(CONTRASTIVE), train={"batch_size": {"values": [8, 32]}})
    assert "is 2.0794 for a batch of 8 and 1.3863 for its halves" in refusal_of(spec)


def test_a_first_config_that_fails_does_not_hide_that_from_the_preflight(tmp_path):
    code = HUNGRY.format(CONTRASTIVE) + "    def __init__(self, n):\n        super().__init__()\n        1 / n"
    models = {"m": {"task": "task.py:Task", "n": {"values": [0, 1]}}}
    spec = write_task(tmp_path, code, models=models, train={"batch_size": {"values": [8, 32]}})
    assert "train.batch_size is swept" in refusal_of(spec)


def test_gradients_that_are_wrong_on_the_device_are_a_failure_that_gets_the_experiments(tmp_path):
    code = """
    class Task(Base):
        def loss(self, batch, step):
            output = self(batch[0])
            if output.requires_grad and not output.is_cpu and torch.backends.cudnn.enabled:
                output.register_hook(lambda grad: 3 * grad)
            return (output - batch[1]).square().mean()
    """
    sweep = trials_of(write_task(tmp_path, code, train=SGD | {"epochs": 1}, **on_sim()))
    assert sweep.module().weight.item() == pytest.approx(0.2)
    found = only_trial(sweep)["triage"]
    assert (found["verdict"], found["continued_with"]) == ("accelerator_only", "cudnn_off")


def test_with_the_last_weights_the_last_epoch_is_scored_and_kept_and_patience_still_counts(tmp_path):
    code = "class Task(Base):\n    def evaluate(self, batches): return {'loss': self.weight.sum()}"
    sweep = trials_of(write_task(tmp_path, code, train=SGD | {"epochs": 9, "patience": 1, "weights": "last"}))
    trial, weight = only_trial(sweep), pytest.approx(AFTER_TWO_STEPS)
    assert (trial["epochs"], trial["best_epoch"], trial["val"]["loss"]) == (2, 2, weight)
    assert (sweep.module().weight.item(), sweep.status()["best"]["test"]["loss"]) == (weight, weight)


def test_a_model_does_not_start_from_the_draws_of_its_data(tmp_path):
    code = """
    class Task(Base):
        def __init__(self):
            self.start = torch.randn(()).item()
            super().__init__()

        def data(self, split):
            self.teacher = torch.randn(()).item()
            return super().data(split)
    """
    module = trials_of(write_task(tmp_path, code, train={"seed": 0})).module()
    assert module.start != module.teacher
