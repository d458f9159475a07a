"""The rules, under the real driver and journal, with made-up results in place of training."""

import dataclasses
import math
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.cluster.demand import Node
from sweeps.cluster.in_process import InProcessRunner
from sweeps.errors import InputError
from sweeps.kinds import load_spec
from sweeps.policy.plan import Situation, next_event
from sweeps.policy.search import Sampler
from sweeps.record import journal
from sweeps.record.events import AttemptStarted, Created, DriverStarted, Entry, Reported
from sweeps.record.folder import Folder, write_whole
from sweeps.record.state import State, fold
from sweeps.run.driver import run_trials
from sweeps.run.launch import axes_of
from sweeps.run.options import Options
from sweeps.run.workload import Workload
from sweeps.trainers import reports as r
from sweeps.views.failures import causes
from sweeps.views.status import status_json
from sweeps.views.subject import Subject
from sweeps.views.triage_summary import triage_summary
from tests.kit import ROOT

BAD_PARAM = r.Failure("exception", "cuDNN error: CUDNN_STATUS_BAD_PARAM", "RuntimeError", phase="backward", step=7)
BUG = r.Failure("exception", "list index out of range", "IndexError", step=7)
ALLOC_FAILED = replace(BAD_PARAM, message="CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
UNLISTED = ("test", "isolate")
LOST = r.Failure("lost", "gone")
LR = {"lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1.0}, "epochs": 4}


@dataclass
class Swept:
    state: State
    entries: list[Entry]
    spec: object
    with_weights: set[str]

    def sampler(self):
        return Sampler(self.spec.blocks(), self.spec.search)

    @property
    def trials(self):
        return list(self.state.trials.values())


@dataclass(frozen=True)
class MadeUp(Workload):
    program: object = None

    def adapt_attempt(self, state, trial, attempt):
        """Keep a test in this process, since the program reads the journal."""
        return dataclasses.replace(attempt, verification=None)


def swept(
    models,
    trials,
    score=lambda _: 1.0,
    fault=lambda *_: None,
    device="cpu",
    entries=(),
    sign=1,
    node=None,
    report=lambda *_: (),
    held=lambda _: None,
    **sections,
):
    """Two trials at a time, after `entries`. `score(trial)` and `fault(trial, plan)` stand in for the workers.

    So do `report(trial, attempt)`, an attempt's first reports, and `held(trial)`, its memory.
    """
    spec = load_spec({"models": models, "train": LR, **sections})

    def work(attempt, *_):
        epochs = attempt.config["train"]["epochs"]
        trial = next(trial for trial in record.state.live.values() if trial.config is attempt.config)
        yield from report(trial, attempt)
        for epoch in range(1 if attempt.kind == "repeat" else len(trial.epochs) + 1, epochs + 2):
            result = r.Evaluation({"mse": sign * (score(trial) + 1 / epoch)})
            if attempt.kind == "test":
                yield r.Tested(result)
            elif attempt.kind == "isolate":
                yield r.Isolated("lstm", "LSTM")
            elif failure := fault(trial, trial.attempts[-1].plan):
                yield failure
            elif attempt.until:
                yield r.Passed()
            else:
                yield r.Checkpoint(epoch, b"weights")
                ended_by = "epochs" if epoch == epochs else None
                yield r.Epoch(epoch, epoch, result, True, train_seconds=100, memory=held(trial), ended_by=ended_by)

    goals = {"goal": spec.ranking.goal, "others": [one.metric for one in spec.other_metrics]}
    created = Created("id", "name", "made up", "mse", axes_of(spec.blocks()), trials, **goals)
    entries = entries or [Entry(0.0, created)]
    room = 2 * spec.resources.ranks
    with tempfile.TemporaryDirectory() as path:
        folder = Folder(Path(path))
        folder.journal.write_bytes(b"".join(map(journal.encode, entries)))
        for trial in fold(entries).trials.values():
            write_whole(folder.checkpoint(trial.id, len(trial.epochs)), b"weights")
        with journal.Journal(folder.journal) as record, pytest.MonkeyPatch.context() as patch:
            patch.setattr("sweeps.cluster.in_process.run", lambda program, attempt, _: program(attempt))  # no device
            record.append(DriverStarted(trials))
            runner = InProcessRunner(node or Node(room, room if device == "cuda" else 0))
            run_trials(folder, record, MadeUp(spec, work), runner, Options())
        kept = {path.parent.name for path in folder.path.glob("trials/*/epoch-*")}
    return Swept(record.state, record.entries, spec, kept)


def bowl(trial):
    return (math.log10(trial.config["train"]["lr"]) + 3) ** 2


LANDSCAPES = {
    "a bowl": bowl,
    "a bowl near an end": lambda trial: abs(math.log10(trial.config["train"]["lr"]) + 0.4),
    "a bowl and a choice": lambda trial: bowl(trial) + 3 * (trial.config["model"]["hidden"] != 4),
}


@pytest.mark.parametrize("landscape", LANDSCAPES)
@pytest.mark.parametrize("method", ["bayes", "tpe"])
def test_a_model_closes_in_on_the_best_value_where_random_search_does_not(landscape, method):
    def late_mean(method, seed):
        models, search = {"lstm": {"hidden": {"values": [4, 8, 16]}}}, {"method": method, "seed": seed}
        trials = swept(models, 30, LANDSCAPES[landscape], search=search, train=LR | {"epochs": 1}).trials
        return sum(map(LANDSCAPES[landscape], trials[15:])) / 15

    ratios = [late_mean(method, seed) / late_mean("random", seed) for seed in range(3)]
    assert max(ratios) < 1 and sum(ratios) / 3 < 0.6


@pytest.mark.parametrize("method", ["bayes", "tpe", "random", "grid"])
def test_a_small_space_is_used_up_with_no_config_twice_and_none_invalid(method):
    sde = {
        "solver": {"values": ["euler", "heun", "milstein"]},
        "sde_type": {"values": ["ito", "stratonovich"]},
        "noise": {"values": ["diagonal", "general"]},
    }
    sweep = swept({"sde": sde}, 50, train={"epochs": 1}, search={"method": method})
    drawn = sorted(tuple(trial.config["model"][key] for key in sde) for trial in sweep.trials)
    assert drawn == [
        ("euler", "ito", "diagonal"), ("euler", "ito", "general"),
        ("heun", "stratonovich", "diagonal"), ("heun", "stratonovich", "general"),
        ("milstein", "ito", "diagonal"), ("milstein", "stratonovich", "diagonal"),
    ]  # fmt: skip
    assert "has been tried" in sweep.state.search_ended


def test_a_stored_trial_that_lacks_a_newer_setting_is_not_drawn_again():
    arguments = {"models": {"lstm": {"hidden": {"values": [4, 8]}}}, "trials": 5, "train": {"epochs": 1}}
    first = swept(**arguments | {"trials": 2})
    for trial in first.trials:
        del trial.config.sections["model"]["patch_calendar"]
    assert len(swept(**arguments, entries=first.entries).trials) == 2


def test_winners_are_tested_in_turn_so_that_no_worker_is_started_for_it():
    sweep = swept({"lstm": {}, "sde": {}}, 4)
    assert [entry.event.type for entry in sweep.entries[-4:]] == ["attempt_started", "reported"] * 2


def test_a_weak_block_gets_a_fair_first_trial_a_share_of_the_rest_and_a_completed_trial():
    models = {"lstm": {"hidden": {"values": [4, 8, 32]}}, "sde": {}}
    sweep = swept(models, 40, lambda trial: bowl(trial) + 100 * (trial.block == "lstm"))
    assert [trial.block for trial in sweep.trials[:2]] == ["lstm", "sde"]
    assert (sweep.trials[0].config["model"]["hidden"], sweep.trials[0].config["train"]["lr"]) == (
        32,
        pytest.approx(10**-2.5, rel=1e-4),
    )
    assert 9 <= Counter(trial.block for trial in sweep.trials)["lstm"] < 20
    assert {trial.id for trial in sweep.trials if trial.test} == {trial.id for trial in sweep.state.winners().values()}
    assert list(sweep.state.winners()) == ["sde", "lstm"]


def test_asha_prunes_most_trials_at_its_rungs_and_never_the_best():
    sweep = swept({"lstm": {}}, 30, bowl, search={"method": "random"})
    pruned = [trial for trial in sweep.trials if trial.ending == "pruned"]
    assert len(pruned) >= 15
    assert {len(trial.epochs) for trial in pruned} == {1, 3}
    assert min(sweep.trials, key=bowl).ending == "completed"
    assert {trial.ending for trial in swept({"lstm": {}}, 9, bowl, search={"scheduler": "none"}).trials} == {
        "completed"
    }


def test_a_task_to_maximise_is_searched_and_pruned_as_its_mirror_image_is():
    def run(sign, goal):
        models = {"net": {"task": f"{ROOT}/tests/tasks/samples.py:Line"}}
        sweep = swept(models, 16, bowl, sign=sign, metric={"name": "mse", "goal": goal})
        return [(trial.created.point, trial.ending) for trial in sweep.trials], sweep.state.ranking()[0].id

    assert run(-1, "maximize") == run(1, "minimize") != run(1, "maximize")


def test_no_trial_starts_once_one_has_reached_the_target():
    models = {"net": {"task": f"{ROOT}/tests/tasks/samples.py:Line"}}
    sweep = swept(models, 50, bowl, metric={"name": "mse", "target": 0.6})
    reached = [trial for trial in sweep.trials if trial.score <= 0.6 and trial.ending == "completed"]
    assert sweep.state.search_ended == "A trial reached the target, mse 0.6."
    assert len(sweep.trials) < 10 and 1 <= len(reached) <= 2  # the other may have been under way


def test_the_search_leaves_the_repeats_their_share_of_the_time_limit():
    """Each trial reports 400 s, so two further seeds and a refit for each of three take 1,800 s of the two slots."""
    short, long = (swept({"lstm": {}}, 9, bowl, search={"repeats": 3, "time_limit": limit}) for limit in (700, 1900))
    assert ("leave the repeats" in short.state.search_ended, long.state.search_ended) == (True, None)
    assert {len(trial.spread.scores) for trial in short.trials if trial.spread} == {3}


def test_a_sweep_in_which_every_trial_fails_stops_early_and_says_why():
    sweep = swept({"lstm": {}}, 100, fault=lambda *_: BUG)
    assert len(sweep.trials) < 8
    assert "all failed" in sweep.state.search_ended
    assert all(len(trial.attempts) == 1 for trial in sweep.trials)


def on_gpu(fault, trials=1, **sections):
    return swept(
        {"lstm": {}}, trials, fault=fault, device="cuda", search={"scheduler": "none", "method": "random"}, **sections
    )


def steps(trial):
    return [attempt.plan.change or attempt.plan.kind for attempt in trial.attempts if attempt.plan.kind not in UNLISTED]


def test_each_experiment_changes_one_thing_and_the_cpu_is_the_last_resort():
    (trial,) = on_gpu(
        lambda _, plan: plan.device == "cuda" and BAD_PARAM, resources={"ranks": 2}, triage={"finish_on_cpu": True}
    ).trials
    assert steps(trial) == [
        "train",
        "replay",
        "repeat",
        "single_rank",
        "cudnn_off",
        "full_precision",
        *["micro_batch"] * 3,
        "cpu",
    ]
    for plan in (attempt.plan for attempt in trial.attempts if attempt.plan.kind == "experiment"):
        assert sum(map(bool, [plan.ranks == 1, *vars(plan.changes).values()])) == (plan.change != "repeat")
    assert (trial.attempts[1].plan.gpus, trial.attempts[-4].plan.changes.micro_batch, trial.ending) == (
        0,
        1,
        "completed",
    )


@pytest.mark.parametrize(
    ("on_device", "on_cpu", "verdict", "ending"),
    [
        (BUG, BUG, "reproduces_on_cpu", "failed"),
        (BAD_PARAM, BUG, "different_error_on_cpu", "failed"),
        (ALLOC_FAILED, BUG, "different_error_on_cpu", "failed"),
        (r.Failure("non_finite", "a"), r.Failure("non_finite", "b"), "reproduces_on_cpu", "diverged"),
        (r.Failure("hang", ""), r.Failure("hang", ""), "reproduces_on_cpu", "failed"),
    ],
)
def test_what_the_cpu_does_is_the_verdict(on_device, on_cpu, verdict, ending):
    (trial,) = on_gpu(lambda _, plan: on_cpu if plan.device == "cpu" else on_device).trials
    assert (steps(trial), triage_summary(trial).verdict, trial.ending) == (["train", "replay"], verdict, ending)


@pytest.mark.parametrize(
    "on_cpu",
    [
        r.Failure("out_of_time", ""),
        r.Failure("exception", "No CUDA GPUs are available", "RuntimeError"),
        r.Failure("exception", "can't allocate memory", "RuntimeError"),
    ],
)
def test_a_trial_that_the_cpu_cannot_replay_has_no_verdict_but_is_still_saved(on_cpu):
    (trial,) = on_gpu(
        lambda _, plan: on_cpu if plan.device == "cpu" else not plan.changes.cudnn_off and BAD_PARAM
    ).trials
    found = triage_summary(trial)
    assert (found.verdict, found.continued_with, trial.ending) == ("inconclusive", "cudnn_off", "completed")


def test_a_failed_allocation_that_the_cpu_does_not_explain_goes_to_micro_batches_first():
    (trial,) = on_gpu(lambda _, plan: plan.device == "cuda" and not plan.changes.micro_batch and ALLOC_FAILED).trials
    assert steps(trial) == ["train", "replay", "repeat", "micro_batch", "micro_batch"]


@pytest.mark.parametrize(("failure", "verdict"), [(BAD_PARAM, "accelerator_only"), (BUG, "inconclusive")])
def test_a_failure_that_never_comes_back_is_the_devices_only_if_it_says_so(failure, verdict):
    (trial,) = on_gpu(lambda trial, _: len(trial.attempts) == len(trial.epochs) == 1 and failure).trials
    replays = [attempt.plan.until.from_start for attempt in trial.attempts if attempt.plan.kind == "replay"]
    assert (replays, triage_summary(trial).verdict, trial.ending) == ([False, True], verdict, "completed")


def test_a_trial_that_no_change_saves_has_failed():
    (trial,) = on_gpu(lambda _, plan: plan.device == "cuda" and BAD_PARAM).trials
    assert (trial.ending, triage_summary(trial).verdict, steps(trial)[-1]) == (
        "failed",
        "accelerator_only",
        "micro_batch",
    )


def test_an_error_that_names_a_gpu_library_is_replayed_even_from_the_cpu():
    (trial,) = swept({"lstm": {}}, 1, fault=lambda *_: BAD_PARAM).trials
    assert steps(trial) == ["train", "replay"]


def test_once_three_trials_were_saved_alike_later_ones_skip_ahead_with_no_verdict():
    sweep = on_gpu(lambda _, plan: plan.device == "cuda" and not plan.changes.cudnn_off and BAD_PARAM, trials=10)
    first, last = triage_summary(sweep.trials[0]), triage_summary(sweep.trials[-1])
    assert (first.verdict, last.verdict, last.continued_with) == ("accelerator_only", None, "cudnn_off")
    assert steps(sweep.trials[-1]) == ["train", "cudnn_off"]


def test_a_second_failure_gets_a_triage_of_its_own():
    def fault(trial, plan):
        return BUG if trial.epochs else plan.device == "cuda" and not plan.changes.cudnn_off and BAD_PARAM

    (trial,) = on_gpu(fault).trials
    assert [attempt.verdict for attempt in trial.failed] == ["accelerator_only", "reproduces_on_cpu"]


def test_a_lost_worker_is_retried_but_not_for_ever():
    (unlucky,) = swept({"lstm": {}}, 1, fault=lambda trial, _: len(trial.attempts) == len(trial.epochs) and LOST).trials
    (doomed,) = swept({"lstm": {}}, 1, fault=lambda *_: LOST).trials
    assert (unlucky.ending, len(steps(unlucky)), unlucky.failed) == ("completed", 4, [])
    assert (doomed.ending, len(doomed.attempts), doomed.failed[0].failure.cause) == ("failed", 3, "crash")


def test_failures_are_grouped_by_cause_with_the_setting_that_they_share():
    models = {"lstm": {"layers": {"values": [1, 2, 3]}, "hidden": {"values": [4, 8]}}}
    sweep = swept(
        models,
        24,
        fault=lambda trial, _: trial.config["model"]["layers"] == 3 and BUG,
        search={"method": "random"},
    )
    (cause,) = causes(sweep.state)
    assert cause.shared[0] == "layers 3"
    assert cause.trials == [trial for trial in sweep.trials if trial.ending == "failed"]


def stormy(entries=()):
    def fault(trial, plan):
        troubles = [
            None,
            BUG,
            plan.device == "cuda" and not plan.changes.cudnn_off and BAD_PARAM,
            len(trial.attempts) == 1 and LOST,
        ]
        return troubles[int(trial.id) % 4]

    return swept({"lstm": {}, "sde": {}}, 8, bowl, fault, "cuda", entries=entries, search={"method": "random"})


@pytest.fixture(scope="module")
def storm():
    return stormy().entries


def encoded(entries):
    return b"".join(map(journal.encode, entries))


@given(st.data())
def test_the_journal_cut_at_any_byte_folds_to_a_valid_state_from_which_the_sweep_finishes(
    tmp_path_factory, storm, data
):
    folder, content = Folder(tmp_path_factory.getbasetemp()), encoded(storm)
    for cut in data.draw(st.lists(st.integers(0, len(content)), min_size=3, max_size=3)):
        folder.journal.write_bytes(content[:cut])
        whole_lines = content[:cut].count(b"\n")
        if not whole_lines:
            with pytest.raises(InputError, match="is empty"):
                folder.state()
            continue
        before = status_json(folder, folder.state(), Subject("", "mse"))
        with journal.Journal(folder.journal) as reopened:
            assert reopened.entries == storm[:whole_lines]
            reopened.append(DriverStarted(8))
        after = stormy(journal.read(folder.journal))
        assert (len(after.trials), after.state.open, after.state.live) == (8, {}, {})
        for shown, trial in zip(before["trials"], after.trials, strict=False):
            assert shown["status"] in ("interrupted", "paused", trial.ending)
        assert all(
            [epoch.epoch for epoch in trial.epochs] == list(range(1, len(trial.epochs) + 1)) for trial in after.trials
        )


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_a_gpu_sweep_resumed_without_gpus_asks_for_none(storm, share):
    before = storm[: int(share * len(storm))]
    after = swept({"lstm": {}, "sde": {}}, 8, entries=before, search={"method": "random"})
    assert {e.event.gpus for e in after.entries[len(before) :] if isinstance(e.event, AttemptStarted)} == {0}


def test_numbers_that_are_not_finite_survive_the_journal_as_standard_json(storm):
    entry = Entry(0.0, Reported("0001", r.Epoch(1, 1, r.Evaluation({"mse": math.inf, "mae": math.nan}), False)))
    assert b":NaN" not in journal.encode(entry)
    scores = journal.decode(journal.encode(storm[0]) + journal.encode(entry))[1].event.report.val.scores
    assert (scores["mse"], math.isnan(scores["mae"])) == (math.inf, True)


def test_damage_before_the_end_is_reported_with_its_line(storm):
    with pytest.raises(InputError, match="line 2 is damaged"):
        journal.decode(encoded(storm).replace(b"driver_started", b"\0\0\0"))


@pytest.mark.parametrize("known", ["concluded", "passed", "accelerator_only"], ids=["event", "report", "verdict"])
def test_a_word_that_is_not_known_is_from_a_newer_version_and_is_no_damage(storm, tmp_path, known):
    newer = encoded(storm).replace(f'"{known}"'.encode(), b'"refitted"')
    (tmp_path / "journal").write_bytes(newer)
    with pytest.raises(InputError, match=r'has "refitted", which comes from a newer version\. Upgrade[^.]*\.$'):
        journal.Journal(tmp_path / "journal")
    assert (tmp_path / "journal").read_bytes() == newer


def test_no_more_train_at_once_than_fit_but_a_replay_takes_no_gpus_turn(storm):
    state, most, beside = fold(storm[:1]), 0, False
    for entry in storm[1:]:
        state.apply(entry)
        plans = [trial.attempts[-1].plan for trial in state.live.values()]
        most = max(most, sum(plan.gpus for plan in plans))
        beside |= isinstance(entry.event, AttemptStarted) and len(plans) > 2
    assert (most, beside) == (2, True)


def test_a_winner_whose_test_fails_is_tested_on_the_cpu_with_no_word_of_retired_cards():
    entries, card = swept({"lstm": {}}, 1, device="cuda").entries, r.Card("node", "0", "node")
    test = next(n for n, entry in enumerate(entries) if getattr(entry.event, "kind", None) == "test")
    events = [e.event for e in entries[: test + 1]] + [Reported("0001", BAD_PARAM)]
    steered = [replace(one, avoid=(card,)) if isinstance(one, AttemptStarted) else one for one in events]
    now = Situation(load_spec({"models": {"lstm": {}}}), None, "cuda", 1, 2)
    plan = next_event(fold(Entry(0, one) for one in steered), now)
    assert (plan.kind, plan.device, plan.gpus, plan.avoid) == ("test", "cpu", 0, ())


def test_random_search_follows_the_probabilities():
    hidden = {"values": [4, 8], "probabilities": [0.05, 0.95]}
    trials = swept({"lstm": {"hidden": hidden}}, 30, search={"method": "random"}).trials
    assert sum(trial.config["model"]["hidden"] == 4 for trial in trials) < 6
