import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from sweeps.models.forecasts import Gaussian
from sweeps.trainers import reports as r
from sweeps.trainers.attempt import Changes, Until
from sweeps.trainers.forecasting.scoring import evaluate
from sweeps.trainers.schedule import Schedule
from sweeps.trainers.settings import TrainSettings
from sweeps.trainers.state.checkpoint import TrainingState
from tests.kit import BUILT_IN, ROOT, attempt, faulty, final_weights, learner_of, only, reports_of, waves

LSTM = BUILT_IN["lstm"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", BUILT_IN)
def test_training_lowers_the_validation_error(name, device):
    epochs = only(r.Epoch, reports_of(attempt(BUILT_IN[name], train={"epochs": 10, "lr": 0.02}, device=device)))
    assert epochs[-1].val.scores["mse"] < 0.6 * epochs[0].val.scores["mse"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", [*BUILT_IN.values(), faulty("Healthy")], ids=[*BUILT_IN, "plug-in"])
def test_a_resumed_trial_equals_an_uninterrupted_one_on_the_cpu_bit_for_bit(model, device):
    one = attempt(model, train={"epochs": 3, "batch_size": 32}, device=device)
    whole = reports_of(one)
    resumed = reports_of(replace(one, checkpoint=only(r.Checkpoint, whole)[0].content))
    assert [epoch.epoch for epoch in only(r.Epoch, resumed)] == [2, 3]
    tolerance = 0 if device == "cpu" else 1e-4
    torch.testing.assert_close(final_weights(resumed), final_weights(whole), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", BUILT_IN)
def test_micro_batches_give_the_whole_batchs_weights_and_scores_with_missing_targets(name):
    one = attempt(BUILT_IN[name], train={"epochs": 1})
    whole, pieces = (
        reports_of(replace(one, changes=Changes(micro_batch=size)), waves(holes=True)) for size in (None, 5)
    )
    torch.testing.assert_close(final_weights(pieces), final_weights(whole), rtol=1e-3, atol=1e-5)
    assert pieces[-1].val.scores == pytest.approx(whole[-1].val.scores, rel=1e-3)


def test_logged_norms_are_each_layers_own_and_are_taken_before_clipping():
    one, dataset = attempt(LSTM, train={"clip": 1e-6}), waves()
    learner = learner_of(one, dataset)
    learner.backpropagate(learner.schedule.batch(1), step=1)
    logged = only(r.Epoch, reports_of(one))[0].log.series
    for key, module in {
        "lstm.0": learner.module.lstm[0],
        "lstm.1": learner.module.lstm[1],
        "total": learner.module,
    }.items():
        norm = torch.cat([weight.grad.flatten() for weight in module.parameters()]).norm().item()
        assert logged[f"grad_norm/{key}"][0] == pytest.approx(norm, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (BUILT_IN["sde adjoint"], {"drift", "diffusion", "encoder.0"}),
        (faulty("Healthy", layers=3), {"lstm.0", "lstm.1", "lstm.2", "head"}),
    ],
)
def test_drift_diffusion_and_each_level_of_an_lstm_have_a_norm(model, layers):
    assert {f"grad_norm/{layer}" for layer in layers} <= set(reports_of(attempt(model))[-1].log.series)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("adamw", torch.optim.AdamW),
        ("adam", torch.optim.Adam),
        ("sgd", partial(torch.optim.SGD, momentum=0.9)),
        ("rmsprop", torch.optim.RMSprop),
    ],
)
def test_training_equals_a_plain_loop_with_torchs_optimiser(name, kind):
    one, dataset = (
        attempt(LSTM, train={"optimizer": name, "weight_decay": 0.1, "schedule": "constant", "clip": 0.3}),
        waves(),
    )
    learner = learner_of(one, dataset)
    optimizer, schedule = (
        kind(learner.module.parameters(), lr=0.01, weight_decay=0.1),
        Schedule(learner.settings, 65, one.seed),
    )
    for step in range(1, 11):
        learner.backpropagate(schedule.batch(step), step)
        torch.nn.utils.clip_grad_norm_(learner.module.parameters(), 0.3)
        optimizer.step()
    torch.testing.assert_close(final_weights(reports_of(one)), learner.module.state_dict(), rtol=1e-4, atol=1e-5)


def test_a_replay_from_a_checkpoint_remembers_a_plug_ins_own_counter():
    one = attempt(faulty("BugAtStep40"), train={"epochs": 9, "patience": None})
    checkpoint = only(r.Checkpoint, reports_of(one))[-1]
    assert reports_of(replace(one, kind="replay", checkpoint=checkpoint.content, until=Until(40)))[-1].step == 40


def test_clipping_bounds_the_update():
    def distance(clip):
        settings = {"optimizer": "sgd", "lr": 1.0, "epochs": 1, "steps_per_epoch": 1, "clip": clip}
        one = attempt(LSTM, train=settings)
        before, after = (learner_of(one, waves()).module.state_dict(), final_weights(reports_of(one)))
        return torch.cat([(after[name] - before[name]).flatten() for name in before]).norm().item()

    assert distance(0.01) == pytest.approx(0.01, rel=1e-3)
    assert distance(None) > 0.1


def test_early_stopping_keeps_the_best_epochs_weights_and_those_are_tested():
    dataset = waves()
    dataset.splits["test"] = dataset.splits["val"]
    one = attempt(LSTM, train={"epochs": 60, "patience": 2, "lr": 0.3, "schedule": "constant"})
    reports = reports_of(one, dataset)
    scores = [epoch.val.scores["mse"] for epoch in only(r.Epoch, reports)]
    assert reports[-1].ended_by == "early_stopping"
    assert int(np.argmin(scores)) == len(scores) - 3
    tested = reports_of(replace(one, kind="test", checkpoint=reports[-2].content), dataset)[-1]
    assert tested.test.scores["mse"] == pytest.approx(min(scores))


def test_a_time_limit_ends_the_trial_within_an_epoch_with_a_score():
    last = reports_of(attempt(LSTM, time_limit=1e-9))[-1]
    assert (last.ended_by, last.step, last.improved) == ("time_limit", 1, True)


def test_a_replay_stops_at_its_step_or_says_that_it_ran_out_of_time():
    assert reports_of(attempt(faulty("BugAtStep40"), "replay", {"epochs": 9}, until=Until(39)))[-1] == r.Passed()
    assert reports_of(attempt(faulty("BugAtStep40"), "replay", {"epochs": 9}, until=Until(40)))[-1].step == 40
    assert reports_of(attempt(LSTM, "replay", until=Until(5), time_limit=1e-9))[-1].cause == "out_of_time"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["lstm", "sde fused", "sde adjoint"])
def test_mixed_precision_trains_to_about_the_same_score(name, precision, device):
    full, mixed = (
        reports_of(attempt(BUILT_IN[name], train={"precision": p, "epochs": 4}, device=device))
        for p in ("float32", precision)
    )
    assert mixed[-1].val.scores["mse"] == pytest.approx(full[-1].val.scores["mse"], rel=0.25)
    assert mixed[-1].val.scores["mse"] != full[-1].val.scores["mse"]
    assert (TrainingState.load(mixed[-2].content).optimizer["scaler"].get("scale", 1) > 1) == (
        precision == "float16" or device == "cuda"
    )
    assert torch.backends.mkldnn.enabled


def test_a_loss_scalers_overflow_skips_the_step_and_is_no_failure():
    dataset = waves()
    dataset.inputs[:] *= 100
    reports = reports_of(attempt(faulty("Healthy"), train={"precision": "float16", "epochs": 4}), dataset)
    assert reports[-1].ended_by == "epochs"
    assert TrainingState.load(reports[-2].content).optimizer["scaler"]["scale"] < 2**16


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8536, 0.5, 0.1464])],
)
def test_the_learning_rate_warms_up_and_decays(schedule, rates):
    settings = TrainSettings(epochs=1, batch_size=1, lr=1, warmup=0.5, schedule=schedule)
    found = [Schedule(settings, 8, 0).learning_rate(step) for step in range(1, 9)]
    assert found == pytest.approx([0.25, 0.5, 0.75, 1, *rates], abs=1e-4)


def test_scores_equal_a_plain_loop_over_every_observed_target():
    dataset = waves(holes=True)
    first, count = dataset.splits["test"].first[0], dataset.splits["test"].count[0]
    errors = np.array(
        [dataset.targets[row : row + 4] - dataset.inputs[row - 1, :2] for row in range(first, first + count)]
    )

    def last_value(batch, _):
        return dataset.issue(Gaussian(batch.inputs.past[:, -1:, :2].expand(-1, 4, -1), torch.tensor(0.5)), batch)

    result = evaluate(last_value, replace(dataset, deviations=np.array([[10.0, 1.0]])), "test", "mse", size=7)
    seen = errors[~np.isnan(errors)]
    assert result.scores["mse"] == pytest.approx((seen**2).mean())
    assert result.scores["mae"] == pytest.approx(abs(seen).mean())
    assert result.scores["coverage90"] == pytest.approx((abs(seen) <= 0.5 * 1.644854).mean())
    assert result.details["mse_by_step"] == pytest.approx(np.nanmean(errors**2, axis=(0, 2)), rel=1e-5)
    assert result.details["own_units"][0]["mae"] == pytest.approx(10 * np.nanmean(abs(errors[..., 0])))


@pytest.mark.slow
def test_training_and_resuming_import_neither_torchs_compiler_nor_the_sweeps_libraries():
    script = (
        "import sys; from tests.kit import *; one = attempt(BUILT_IN['lstm'])\n"
        "saved = only(Checkpoint, reports_of(one))[0].content\n"
        "assert final_weights(reports_of(attempt(BUILT_IN['lstm'], checkpoint=saved)))\n"
        "assert 'torch._dynamo' not in sys.modules\n"
        "assert final_weights(reports_of(attempt(BUILT_IN['sde adjoint'])))\n"
        "print(sorted({'ray', 'mlflow', 'pandas', 'pydantic', 'optuna'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "[]"
