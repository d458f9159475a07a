"""What a sweep does next, as a function of its state. Resuming is this same code on a longer journal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweeps.cluster.demand import Node
from sweeps.policy import asha, repeats, triage
from sweeps.policy.cards import Cards, share
from sweeps.policy.search import Sampler
from sweeps.record.events import REFIT, AttemptStarted, Concluded, Event, Paused, Reopened, SearchEnded
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.schema import Spec

MIN_FAILURES_TO_STOP = 5
CLOSING = 2  # whole trainings, before a time limit


@dataclass(frozen=True)
class Situation:
    """What the rules need beyond the journal."""

    spec: Spec
    sampler: Sampler
    device: str
    gpus: float  # per rank
    slots: int  # the most trials that can run at once
    total_gpus: float = math.inf
    sharing: bool = False  # whether small trials get less than `gpus`
    time_left: float | None = None
    nodes: Sequence[Node] = ()


def next_event(state: State, now: Situation) -> Event | None:
    """One decision, or None until something has been reported."""
    cards = Cards.of(state, now.nodes)
    event = _next_event(state, replace(now, total_gpus=now.total_gpus - len(cards.retired)), cards)
    return cards.steered(event) if isinstance(event, AttemptStarted) else event


def _next_event(state: State, now: Situation, cards: Cards) -> Event | None:
    overdue = False
    for trial in state.open.values():
        if not (trial.live or trial.paused):
            event = follow_up(state, trial, now, cards)
            # A replay needs no GPU, so it neither waits for the trials that do nor holds them up.
            if not isinstance(event, AttemptStarted) or (now.gpus and not event.gpus):
                return event
            free = not event.targets_a_gpu or cards.free_for(state, event)
            if not overdue and free and _has_room(state, now, event.gpus, event.targets_a_gpu):
                return event
            if event.targets_a_gpu and (free or not event.cards):
                overdue = True  # a new trial would take the GPU that it needs, or the one under suspicion
            elif event.targets_a_gpu and not now.sharing:
                continue  # it is first in line when that GPU's trial ends
            # Smaller trials may pass one that needs more of a GPU, to fill the card, but not for ever.
            overdue = overdue or len(state.trials) - int(trial.id) >= now.slots
    if overdue or not _has_room(state, now, min(_gpus(state, block, now) for block in state.sweep.blocks)):
        return None
    has_time, waiting = now.time_left is None or now.time_left > 0, any(t.paused for t in state.open.values())
    if (
        not state.search_ended
        and (_can_draw(state) or (waiting and not has_time))
        and (reason := _reason_to_stop(state, now))
    ):
        return SearchEnded(reason)
    if has_time and (wrongly_pruned := asha.find_wrongly_pruned(state, now.sampler)):
        return Reopened(wrongly_pruned.id)
    if promoted := _find_trial_to_continue(state, now):
        plan = _as_it_trained(state, promoted, now)
        return plan if _has_room(state, now, plan.gpus) else None
    if _can_draw(state):
        if surplus := asha.outdone(state, now.sampler, over=False):
            return Concluded(surplus.id, "pruned")
        return now.sampler.draw(state) or SearchEnded("Every distinct config in the search space has been tried.")
    if not all(trial.paused for trial in state.open.values()):
        return None
    if has_time and (left := asha.outdone(state, now.sampler, over=True)):
        return Concluded(left.id, "pruned")
    if shortlisted := repeats.shortlist(state, now.spec.search):
        return shortlisted
    if due := repeats.next_repeat(state, now.spec.search):
        plan = replace(_as_it_trained(state, due[0], now), kind="repeat", repeat=due[1])
        return plan if _has_room(state, now, plan.gpus) else None
    if refit := next((trial for trial in state.refits_due() if not trial.live), None):
        plan = replace(_as_it_trained(state, refit, now), kind="refit", repeat=REFIT)
        return plan if _has_room(state, now, plan.gpus) else None
    return None if state.live else _next_test(state, now)


def is_out_of_time(trial: Trial, now: Situation) -> bool:
    """Return whether the sweep's time limit has passed, and applies to it."""
    return now.time_left is not None and now.time_left <= 0 and not trial.ignores_time_limit


def _find_trial_to_continue(state: State, now: Situation) -> Trial | None:
    paused = (trial for trial in state.open.values() if trial.paused and not trial.live)
    if overdue := next((trial for trial in paused if trial.ignores_time_limit), None):
        return overdue
    if now.time_left is not None and now.time_left <= 0:
        return None
    trial = asha.promotion(state, now.sampler, is_closing(state, now))
    # A script starts again, and would replace its weights with worse ones if it had less time than before.
    has_weights = trial and trial.scored and trial.scored.has_weights
    return None if trial and has_weights and (now.time_left or math.inf) < trial.seconds else trial


def _can_draw(state: State) -> bool:
    return len(state.trials) < state.wanted and not state.search_ended


def is_closing(state: State, now: Situation) -> bool:
    """Whether the rungs are as full as they will get, or the time left is needed to take the best to its end."""
    if not _can_draw(state):
        return all(trial.epochs for trial in state.open.values())
    if now.time_left is None or not (scored := [trial for trial in state.open.values() if trial.epochs]):
        return False
    best = min(scored, key=lambda trial: trial.cost)
    return now.time_left < CLOSING * best.seconds / len(best.epochs) * best.config["train"].get("epochs", 0)


def _gpus(state: State, block: str, now: Situation) -> float:
    return share(state, block) if now.sharing else now.gpus


def _has_room(state: State, now: Situation, gpus: float, targeted: bool = False) -> bool:
    """For one more attempt, with that much of a GPU for each rank."""
    busy = [trial.attempts[-1] for trial in state.live.values() if trial.attempts[-1].plan.gpus or not now.gpus]
    # Ray may not have placed a larger one yet, if the free parts are on different cards.
    larger_waits = any(other.plan.gpus > gpus and not (other.began or other.epochs) for other in busy)
    # Until an attempt has begun, nobody knows which GPU it has, or may take the one that it is after.
    unknown = any((targeted or other.plan.targets_a_gpu) and not other.began for other in busy)
    load = gpus + sum(other.plan.gpus * other.plan.ranks for other in busy)
    return not busy or (len(busy) < now.slots and load <= now.total_gpus + 1e-9 and not (larger_waits or unknown))


def follow_up(state: State, trial: Trial, now: Situation, cards: Cards) -> Event:
    """For a trial that has neither an ending nor an attempt under way."""
    fresh = AttemptStarted(trial.id, "train", now.device, now.spec.resources.ranks, _gpus(state, trial.block, now))
    if not trial.attempts or trial.needs_restart:
        return fresh
    latest = trial.latest_training
    if latest.failure:
        move = triage.after_failure(trial, state.trials.values(), cards, now.spec.triage.finish_on_cpu)
        if isinstance(move, AttemptStarted) and _here(move, now) != move:
            return Concluded(trial.id, "failed")  # its experiments need the device that it failed on
        return move
    if not latest.cut_short:
        # Its own time limit is part of what is compared, and the sweep's is not.
        by_sweep = not now.spec.search.trial_time_limit or is_out_of_time(trial, now)
        is_cut_short = trial.epochs[-1].ended_by == "time_limit" and by_sweep
        return Paused(trial.id) if is_cut_short else Concluded(trial.id, "completed")
    if trial.from_scratch and is_out_of_time(trial, now):
        return Paused(trial.id)
    unjudged = latest.epochs and not (trial.stepped or trial.from_scratch)  # the driver may have died at a rung
    if unjudged and (held := asha.after_epoch(state, trial, now.sampler, is_closing(state, now))):
        return held
    return fresh if latest.plan.kind == "train" else _here(latest.plan, now)


def _here(plan: AttemptStarted, now: Situation) -> AttemptStarted:
    """A sweep may be resumed where there is no GPU, and a plan that asks for one would wait for ever."""
    return plan.without_gpu(now.device) if plan.gpus and not now.gpus else plan


def _as_it_trained(state: State, trial: Trial, now: Situation) -> AttemptStarted:
    """A block's first trial had a whole GPU only because it had not been measured."""
    plan = _here(trial.latest_training.plan, now)
    return replace(plan, gpus=_gpus(state, trial.block, now)) if plan.gpus and plan.kind == "train" else plan


def _reason_to_stop(state: State, now: Situation) -> str | None:
    if now.time_left is not None and now.time_left <= 0 and state.trials:
        return "The time limit was reached."
    if now.time_left is not None and 0 < now.time_left <= repeats.seconds_needed(state, now.spec, now.slots):
        later = "the repeats their" if now.spec.search.repeats > 1 else "the last training its"
        return f"The search stopped early, to leave {later} share of the time limit."
    metric, target = state.sweep.ranking, now.spec.ranking.target
    if target is not None and any(t.cost <= metric.as_cost(target) and not t.paused for t in state.ranking()):
        return f"A trial reached the target, {metric.name} {target:g}."
    ended = len(state.trials) - len(state.open)
    hopeless = all(trial.ending == "failed" or not (trial.ending or trial.epochs) for trial in state.trials.values())
    if hopeless and ended >= max(MIN_FAILURES_TO_STOP, 2 * len(state.sweep.blocks)):
        return f"Stopped early, because the first {ended} trials all failed."
    return None


def _next_test(state: State, now: Situation) -> AttemptStarted | None:
    """Winners are tested once the search is over: where they trained, and if that fails, on the CPU.

    They go one at a time, device by device: idle workers are gone by now, and starting one takes longer than a test.
    """
    for trial in sorted(state.winners().values(), key=lambda winner: winner.latest_training.plan.device != now.device):
        failures = sum(attempt.plan.kind == "test" and attempt.failure is not None for attempt in trial.attempts)
        if not trial.tested and failures < 2:
            plan = replace(_as_it_trained(state, trial, now), kind="test")
            return replace(plan.without_gpu(), ranks=1) if failures else plan
    return None
