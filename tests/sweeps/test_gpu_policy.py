"""The rules for GPUs: which device, who shares, and what a trial keeps. Results are made up, as in test_policy.py."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.cluster.demand import Node
from sweeps.record.events import AttemptStarted, Reported
from sweeps.record.state import fold
from sweeps.run.placement import place
from sweeps.spec.schema import Resources
from sweeps.trainers import reports as r
from sweeps.views.verdicts import verdict_sentence
from tests.sweeps.test_policy import BAD_PARAM, BUG, LOST, swept

GIB = 1 << 30
OUT_OF_MEMORY = r.Failure("exception", "CUDA out of memory.", "OutOfMemoryError", step=7)
NO_PRUNING = {"scheduler": "none"}


@pytest.mark.parametrize(
    ("resources", "gpus", "found", "wanted"),
    [
        ({}, 1, "cuda", ("cuda", 1, False)),
        ({}, 1, "mps", ("mps", 1, False)),
        ({}, 1, None, ("cpu", 0, True)),
        ({}, 0, "not asked", ("cpu", 0, False)),
        ({"gpus": 0}, 1, "not asked", ("cpu", 0, False)),
        ({"gpus": 0.5}, 1, "xpu", ("xpu", 0.5, False)),
        ({"gpus": 0.5}, 1, None, ("cuda", 0.5, False)),
        ({"gpus": 1, "autoscale": True}, 0, "not asked", ("cuda", 1, False)),
        ({"device": "cuda"}, 1, "not asked", ("cuda", 1, False)),
    ],
)
def test_auto_takes_the_accelerator_that_torch_finds_on_a_worker(resources, gpus, found, wanted):
    device, demand, warning = place(Resources(**resources), [Node(4, gpus)], lambda: r.Accelerator(found, "torch"))
    assert (device, demand.gpus, bool(warning)) == wanted


def on_gpus(gibs, trials=12, cards=1, search=None, **options):
    """Each block's trials hold that many GiB, of 80."""
    models = {name: {"type": "lstm"} for name in gibs}
    return swept(
        models,
        trials,
        node=Node(16, cards),
        held=lambda trial: r.Memory(int(gibs[trial.block] * GIB), 80 * GIB),
        search=NO_PRUNING | (search or {}),
        **options,
    )


def crowds(sweep):
    """The shares of the attempts that were on GPUs together, whenever one started."""
    state, found = fold(sweep.entries[:1]), []
    for entry in sweep.entries[1:]:
        state.apply(entry)
        if isinstance(entry.event, AttemptStarted):
            found.append([gpus for trial in state.live.values() if (gpus := trial.attempts[-1].plan.gpus)])
    return found


@pytest.mark.parametrize(("gibs", "share"), [(0.1, 1 / 8), (4.6, 1 / 8), (4.7, 1 / 4), (19, 1 / 2), (20, 1), (79, 1)])
def test_once_measured_a_block_gets_room_for_twice_its_memory_and_a_context(gibs, share):
    sweep = on_gpus({"a": gibs})
    assert [trial.attempts[0].plan.gpus for trial in sweep.trials] == [1] + [share] * 11
    assert max(map(len, crowds(sweep))) == 1 / share


@given(st.lists(st.sampled_from([0.1, 6, 15, 50]), min_size=1, max_size=3), st.integers(1, 3), st.integers(0, 5))
def test_gpus_are_never_overbooked_and_every_trial_gets_its_turn(gibs, cards, failing):
    def fault(trial, plan):
        return OUT_OF_MEMORY if plan.gpus < 1 and int(trial.id) % 6 == failing else None

    sweep = on_gpus(dict(zip("abc", gibs, strict=False)), 8, cards, {"repeats": 2, "keep": 1}, fault=fault)
    assert {trial.ending for trial in sweep.trials} == {"completed"}
    assert max(map(sum, crowds(sweep))) <= cards


def test_small_trials_pass_a_large_one_to_fill_the_gpu_but_do_not_starve_it():
    sweep = on_gpus({"small": 0.1, "large": 50}, 40)
    assert max(map(len, crowds(sweep))) >= 4
    starts = [e.event for e in sweep.entries if isinstance(e.event, AttemptStarted) and e.event.kind == "train"]
    assert max(place - int(start.trial) for place, start in enumerate(starts, 1)) <= 8


@pytest.mark.parametrize(
    "options",
    [{"resources": {"gpus": 1}}, {"resources": {"ranks": 2}}, {"search": {"trial_time_limit": "1h"}}],
    ids=str,
)
def test_nothing_is_shared_against_the_spec(options):
    assert {gpus for crowd in crowds(on_gpus({"a": 0.1}, cards=2, **options)) for gpus in crowd} == {1}


@pytest.mark.parametrize("resources", [{}, {"gpus": 0.25}], ids=["by default", "as asked"])
@pytest.mark.parametrize(
    ("failure", "when", "steps", "verdict"),
    [
        (OUT_OF_MEMORY, lambda plan: plan.gpus < 1, [], None),
        (BAD_PARAM, lambda plan: plan.gpus < 1, [], None),
        (OUT_OF_MEMORY, lambda plan: not plan.changes.micro_batch, ["micro_batch"] * 2, None),
        (BUG, lambda plan: True, ["replay"], "reproduces_on_cpu"),
    ],
)
def test_a_trial_that_fails_while_sharing_gets_the_gpu_to_itself_first(failure, when, steps, verdict, resources):
    def fault(trial, plan):
        return failure if trial.id == "0003" and when(plan) else None

    trial = on_gpus({"a": 0.1}, fault=fault, resources=resources).trials[2]
    later = [attempt.plan for attempt in trial.attempts[1:] if attempt.plan.kind != "test"]
    assert [plan.change or plan.kind for plan in later] == ["whole_gpu", *steps]
    assert {plan.gpus for plan in later if plan.kind != "replay"} == {1}
    assert (trial.failed[-1].verdict, trial.ending) == (verdict, "failed" if verdict else "completed")
    assert "sharing a GPU" in verdict_sentence(trial, trial.failed[0])


def began(candidates, engine=None):
    return r.Began({}, [r.Place()], 1, engine, candidates)


def test_a_trial_keeps_its_choice_of_kernels_after_a_lost_worker_and_after_a_resume():
    given_kernels = []

    def report(trial, attempt):
        given_kernels.append(attempt.kernels)
        return [began(["triton_noise", "triton_solve"]), r.KernelsChosen(["triton_noise"])]

    def fault(trial, plan):
        return LOST if len(trial.attempts) == 1 else None

    first = on_gpus({"a": 1}, trials=1, report=report, fault=fault)
    chosen = next(
        n
        for n, e in enumerate(first.entries)
        if isinstance(e.event, Reported) and e.event.report.type == "kernels_chosen"
    )
    on_gpus({"a": 1}, trials=1, report=report, entries=first.entries[: chosen + 1])
    assert given_kernels == [None, *[("triton_noise",)] * 4]


@pytest.mark.parametrize(
    ("reports", "tried"),
    [
        ([began(["cuda_graphs"]), r.KernelsChosen(["cuda_graphs"])], True),
        ([began(["triton_noise"])], True),  # the check itself broke the device
        ([began([], "fused")], True),
        ([began(["triton_noise"]), r.KernelsChosen([])], False),
        ([began([], "torchsde")], False),
    ],
)
def test_triage_turns_our_own_kernels_off_where_a_trial_had_any(reports, tried):
    def fault(trial, plan):
        return BAD_PARAM if plan.device == "cuda" and not (plan.changes.kernels_off or plan.changes.cudnn_off) else None

    (trial,) = on_gpus({"a": 1}, trials=1, report=lambda *_: reports, fault=fault).trials
    experiments = [attempt.plan.change for attempt in trial.attempts if attempt.plan.kind == "experiment"]
    assert experiments == ["repeat", "kernels_off" if tried else "cudnn_off"]
    assert ("our fault" in verdict_sentence(trial, trial.failed[0])) == tried
