"""The state of a sweep: what its journal folds to."""

import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sweeps.errors import InputError, nearest
from sweeps.record import events
from sweeps.record.events import REFIT, AttemptStarted, Entry, TrialCreated
from sweeps.record.trial import AttemptState, Repeat, Trial
from sweeps.trainers import reports
from sweeps.trainers.reports import (
    Alert,
    Began,
    Epoch,
    Failure,
    Fingerprint,
    KernelsChosen,
    Memory,
    Report,
    Transfers,
    ends_attempt,
)
from sweeps.trainers.user_code.opened_files import Files

MAX_MISMATCHES = 5  # in a block with no verified trial, after which the rest are not trained again to be verified


@dataclass
class State:
    sweep: events.Created
    wanted: int
    created_at: float
    trials: dict[str, Trial] = field(default_factory=dict)
    open: dict[str, Trial] = field(default_factory=dict)  # those with no ending yet
    live: dict[str, Trial] = field(default_factory=dict)  # those with an attempt under way
    memory: dict[str, Memory] = field(default_factory=dict)  # by block: the most held, and the smallest device
    retired: list[events.Retired] = field(default_factory=list)
    fingerprints: dict[str, list[Fingerprint]] = field(default_factory=dict)  # by block
    files: Files = field(default_factory=dict)  # that the data was read from
    saved_outside: dict[str, str] = field(default_factory=dict)  # the first trial to write each such file
    in_process: bool = False  # the latest driver
    results: dict[str, events.Result] = field(default_factory=dict)
    refits: list[str] = field(default_factory=list)
    stopped: events.DriverStopped | None = None
    search_ended: str | None = None
    elapsed: float = 0.0  # seconds under a driver, since the sweep began or was last extended
    now: float = 0.0
    run_id: str | None = None
    synced: int = 0
    time_limit: float | None = None  # in place of the spec's
    epochs_ended: Counter[str] = field(default_factory=Counter)  # by block
    resumptions: int = 0  # of paused trials

    @property
    def revision(self) -> int:
        """It rises whenever the search goes on, and so tells whether a result of the whole sweep is out of date."""
        return len(self.trials) + self.resumptions

    def ranking(self) -> list[Trial]:
        """The trials that count, best first. Those with further seeds lead, by their mean, unless one diverged.

        A script that has left no weights comes after those that have. A block whose best has a score that cannot be
        trusted comes last.
        """
        ranked = self._get_ranked_trials()
        luck = _luck_of_seeds([trial for trial in ranked if trial.shortlisted])
        lacking_weights = _find_lacking_weights(ranked)

        def standing(trial: Trial) -> tuple[bool, bool, int, float]:
            if not trial.shortlisted:
                return trial.id in lacking_weights, True, 0, trial.cost
            mean = statistics.fmean(score - luck.get(seed, 0.0) for seed, score in trial.by_seed().items())
            return False, False, trial.seeds_lost, self.sweep.ranking.as_cost(mean)

        ranked.sort(key=standing)
        doubted = {trial.block: trial.doubted for trial in reversed(ranked)}  # by its best
        return sorted(ranked, key=lambda trial: doubted[trial.block])

    def _get_ranked_trials(self) -> list[Trial]:
        if self.stopped and self.stopped.is_tie:
            return []
        excluded_blocks = self.get_unverifiable_blocks()
        return [trial for trial in self.trials.values() if trial.ranked and trial.block not in excluded_blocks]

    def get_unverifiable_blocks(self) -> set[str]:
        verified = [trial for trial in self.trials.values() if trial.verified]
        counts = Counter(trial.block for trial in verified)
        sound_blocks = {trial.block for trial in verified if not trial.has_mismatch}
        return {block for block, count in counts.items() if count >= MAX_MISMATCHES} - sound_blocks

    def get_trials_lacking_weights(self) -> set[str]:
        """Return the ids of the scripts that rank lower for having left no weights."""
        return _find_lacking_weights([trial for trial in self.trials.values() if trial.scored and trial.ranked])

    def get_disqualified_trials(self) -> set[str]:
        """Return the ids of those that ended with scores, were not pruned, and cannot win."""
        lacking_weights = self.get_trials_lacking_weights()
        ended = (trial for trial in self.trials.values() if trial.ending not in (None, "pruned") and trial.epochs)
        return {trial.id for trial in ended if trial.id in lacking_weights or not trial.ranked}

    def winners(self) -> dict[str, Trial]:
        """Each block's best trial, best first."""
        winners: dict[str, Trial] = {}
        for trial in self.ranking():
            winners.setdefault(trial.block, trial)
        return winners

    def refits_due(self) -> list[Trial]:
        return [self.trials[name] for name in self.refits if not self.trials[name].refit.ended]

    def apply(self, entry: Entry) -> None:
        event = entry.event
        match event:
            case events.Tracked(None, run_id):
                self.run_id = run_id
            case events.Tracked(str(trial), run_id):
                self.trials[trial].run_id = run_id
            case events.Synced(entries):
                self.synced = entries
            case events.Retracked(uri):
                self.sweep, self.run_id, self.synced = replace(self.sweep, tracking_uri=uri), None, 0
                for each in self.trials.values():
                    each.run_id = None
            case events.DriverStarted(wanted, in_process, time_limit, blocks):
                self.in_process = in_process
                self._end_all()
                is_extended = bool(wanted != self.wanted or time_limit or blocks)
                if is_extended:
                    self.elapsed = 0.0
                for each in self.open.values():
                    was_cut_short = each.ignores_time_limit or (each.paused and each.from_scratch)
                    each.ignores_time_limit = was_cut_short and not is_extended
                if time_limit or blocks:
                    self.time_limit = time_limit
                self.sweep = replace(self.sweep, blocks=self.sweep.blocks | (blocks or {}))
                self.wanted, self.stopped, self.search_ended, self.now = wanted, None, None, entry.at
            case _:
                self.elapsed, self.now = self.elapsed + max(0.0, entry.at - self.now), entry.at
                self._advance(event)

    def _advance(self, event: events.Event) -> None:
        match event:
            case events.DriverStopped():
                self._end_all()
                self.stopped = event
            case events.SearchEnded(reason):
                self.search_ended = reason
            case TrialCreated(trial):
                self.trials[trial] = self.open[trial] = Trial(event)
                self.refits = []
            case events.Fingerprinted(block, fingerprint):
                self.fingerprints.setdefault(block, []).append(fingerprint)
                self.files = fingerprint.files | self.files
            case events.Shortlisted(trials):
                for name in trials:
                    self.trials[name].shortlisted = True
            case AttemptStarted(trial):
                self.live[trial] = self.trials[trial]
                self.trials[trial].needs_restart = False
                self.trials[trial].attempts.append(attempt := AttemptState(event, self.now))
                if attempt.trains and self.trials[trial].paused:
                    self.trials[trial].go_on(self.sweep.ranking)
                    self.resumptions, self.refits = self.resumptions + 1, []
            case events.Paused(trial):
                self._end(trial)
                self.trials[trial].paused = True
            case events.Reported(trial, report):
                self._take(self.trials[trial], report)
            case events.Judged(trial, verdict):
                self.trials[trial].failed[-1].verdict = verdict
            case events.Retired():
                self.retired.append(event)
            case events.Concluded(trial, status):
                self._end(trial)
                self.trials[trial].paused, self.open.pop(trial).ending = False, status
            case events.Reopened(trial):
                self.open[trial] = self.trials[trial]
                self.open[trial].reopen()
                self.resumptions, self.refits = self.resumptions + 1, []
            case events.Result(name, _, owner):
                (self.trials[owner] if owner else self).results[name] = event
            case events.RefitsChosen(trials):
                self.refits = trials

    def _take(self, trial: Trial, report: Report) -> None:
        attempt = trial.attempts[-1]
        match report:
            case Began():
                attempt.began = report
                if report.from_scratch and attempt.trains:
                    trial.start_again()
            case reports.Measured(environment, parameters) if attempt.began:
                attempt.began = replace(attempt.began, environment=environment, parameters=parameters)
            case KernelsChosen(kernels):
                attempt.kernels = kernels
            case _ if attempt.plan.repeat:
                self._take_repeat(trial, attempt.plan.repeat, report)
            case Alert() if attempt.trains:
                trial.alerts.setdefault(alert_key(report), report)
            case Transfers(step):
                trial.transfers.setdefault(step, report)
            case reports.Stepped():
                trial.logs.append(report.log)
                trial.stepped, trial.has_checkpoint = report, trial.has_checkpoint or report.saved
                attempt.saves += report.saved
            case Epoch():
                self.epochs_ended[trial.block] += 1
                trial.add_epoch(report, self.sweep.ranking, self.epochs_ended[trial.block])
                trial.logs.append(report.log)
                trial.stepped, trial.has_checkpoint = None, not trial.from_scratch
                if new := report.memory:
                    old = self.memory.get(trial.block, new)
                    self.memory[trial.block] = Memory(max(old.reserved, new.reserved), min(old.total, new.total))
            case reports.Logged(points):
                for name, value, _ in points:
                    if any(name == objective.name for objective in self.sweep.others):
                        trial.logged.setdefault(name, []).append(value)
            case reports.Ended(ended_by):
                trial.epochs[-1] = replace(trial.epochs[-1], ended_by=ended_by)
                trial.stepped, trial.tested = None, True  # there is no checkpoint to test
            case reports.Scored():
                trial.set_score(report, self.sweep.ranking)
            case reports.Standalone():
                trial.standalone = report
            case reports.Verified():
                trial.verified = report
            case reports.SavedOutside(path):
                self.saved_outside.setdefault(path, trial.id)
            case reports.Respelt(word, typed):
                trial.respelt[word] = typed
            case reports.Tested(test):
                trial.tested, trial.test = True, test
        if isinstance(report, Epoch):
            attempt.epochs += 1
        if ends_attempt(report):
            attempt.outcome = report
            self._end(trial.id)

    def _take_repeat(self, trial: Trial, number: int, report: Report) -> None:
        repeat = trial.refit if number == REFIT else trial.repeats.setdefault(number, Repeat())
        if isinstance(report, Epoch):
            repeat.epoch, repeat.ended = report.epoch, bool(report.ended_by)
            if report.improved:
                repeat.score = self.sweep.ranking.of(report.val.scores)
        elif isinstance(report, Failure) and not report.blameless:
            repeat.ended, repeat.failure = True, report
            if number == REFIT:
                message = f"Training on all the data failed {report.when}, so it serves as scored: {report.headline}"
                alert = Alert("refit_failed", message, report.where)
                trial.alerts.setdefault(alert_key(alert), alert)

    def _end(self, trial: str) -> None:
        if trial in self.live:
            self.live.pop(trial).attempts[-1].ended = self.now

    def _end_all(self) -> None:
        for trial in list(self.live):
            self._end(trial)


def find_trial(state: State, name: str) -> Trial:
    trial = state.trials.get(name.zfill(4))
    if trial is None:
        raise InputError(f'There is no trial "{name}". The sweep has {len(state.trials)}, numbered from 0001.')
    return trial


def choose_trial(state: State, trial: str | int | None = None, model: str | None = None) -> Trial:
    """The one named, the best of a block, or the best of all."""
    if trial is not None and model is not None:
        raise InputError("Give --trial or --model, not both.")
    if trial is not None:
        return find_trial(state, str(trial))
    if model is not None and model not in state.sweep.blocks:
        raise InputError(f'The sweep has no model "{model}". {nearest(model, state.sweep.blocks)}')
    best = next((winner for block, winner in state.winners().items() if model in (None, block)), None)
    if best is None:
        raise InputError(f"No {model + ' ' if model else ''}trial has completed yet.")
    return best


def _find_lacking_weights(ranked: list[Trial]) -> set[str]:
    """A script that ran to its end is not held to have weights unless another trial of its block has."""
    scored = [(trial, trial.scored) for trial in ranked if trial.scored]
    saving_blocks = {trial.block for trial, result in scored if result.has_weights}
    return {
        trial.id
        for trial, result in scored
        if saving_blocks and not result.has_weights and (result.was_killed or trial.block in saving_blocks)
    }


def _luck_of_seeds(trials: list[Trial]) -> dict[int, float]:
    """Where they share their seeds, what each adds to a score. A trial then gains nothing by lacking an unlucky one."""
    scores = [trial.by_seed() for trial in trials] if len({trial.created.seed for trial in trials}) == 1 else []
    seeds = {seed for one in scores for seed in one}
    whole = [one for one in scores if one.keys() == seeds]
    return {seed: statistics.fmean(one[seed] - one[0] for one in whole) for seed in seeds} if whole else {}


def alert_key(alert: Alert) -> tuple[str, ...]:
    """Alerts that differ only in their figures are one."""
    tells_apart = alert.where or alert.kind in ("setting", "kernel_fallback")
    return alert.kind, alert.where or "", alert.message.partition(":")[0] if tells_apart else ""


def fold(entries: Iterable[Entry]) -> State:
    first, *rest = entries
    assert isinstance(first.event, events.Created)
    state = State(first.event, first.event.trials, first.at, now=first.at)
    for entry in rest:
        state.apply(entry)
    return state
