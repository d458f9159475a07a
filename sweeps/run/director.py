"""Stands between the rules and the cluster: journals each decision, then acts on it."""

import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise

from sweeps.cluster.demand import Demand
from sweeps.cluster.runner import Job
from sweeps.policy import asha, repeats, triage
from sweeps.policy.front import front, missing_objective
from sweeps.policy.plan import Situation, is_closing, is_out_of_time, next_event
from sweeps.record import inputs
from sweeps.record.events import REFIT, AttemptStarted, Concluded, Event, Reopened, Reported
from sweeps.record.folder import Folder, store_part, write_whole
from sweeps.record.journal import Journal
from sweeps.record.state import alert_key
from sweeps.record.trial import Trial
from sweeps.run.attempts import Inputs, build_attempt, changed_data, plan_verification, variables_for
from sweeps.run.workload import Workload
from sweeps.trainers import reports
from sweeps.trainers.reports import Alert, Epoch, Failure, Message, StepLog
from sweeps.views.triage_note import triage_note


class CannotTrain(Exception):
    """No trial can run until the user mends something. The trials stay open, for `resume`."""


class Refused(CannotTrain):
    """The spec does not fit the user's code, which only running that could show."""


class NoWinner(Refused):
    """All trials gave the same result."""


class Director:
    def __init__(
        self,
        folder: Folder,
        journal: Journal,
        workload: Workload,
        situation: Callable[[], Situation],
        tick: Callable[[], None],
    ) -> None:
        self.folder, self.journal, self.state = folder, journal, journal.state
        self.workload, self.spec = workload, workload.spec
        self.situation, self.tick = situation, tick
        self._blocks = situation().sampler.blocks
        self.inputs = Inputs(folder, self.state)
        self._jobs: dict[str, Trial] = {}
        self._kept = set(self.state.trials)  # those whose checkpoints may still be on disk
        self._environment_saved = False
        self._printed: set[str] = set()  # the jobs that have begun their part of a trial's output

    def idle(self) -> bool:
        return not self.state.live

    def _now(self) -> Situation:
        return replace(self.situation(), time_left=self._time_left())

    def next_job(self) -> Job | None:
        now = self._now()
        while event := next_event(self.state, now):
            if isinstance(event, AttemptStarted) and event.kind == "test" and self._has_lost_weights(event.trial):
                event = Reopened(event.trial)
            self._record(event)
            if isinstance(event, AttemptStarted):
                return self._job(self.state.trials[event.trial], event)
        return None

    def _has_lost_weights(self, trial_id: str) -> bool:
        """Return whether its checkpoint was dropped, before the trials above it lost their ranks."""
        trial = self.state.trials[trial_id]
        return trial.has_checkpoint and not self.folder.has_weights(trial)

    def receive(self, name: str, messages: list[Message]) -> bool:
        """A trial may be held back at any of the epochs among them."""
        ends = {place for place, message in enumerate(messages, 1) if isinstance(message, Epoch)} | {len(messages)}
        return all(self._receive(name, messages[start:stop]) for start, stop in pairwise([0, *sorted(ends)]))

    def _receive(self, name: str, messages: list[Message]) -> bool:
        trial = self._jobs.get(name)
        if trial is None:
            return False  # Tune has lost a worker whose job was over
        repeat, last = trial.attempts[-1].plan.repeat, messages[-1]
        alerts = {alert_key(alert): alert for alert in self._alerts(trial, messages)}
        news = [alert for key, alert in alerts.items() if key not in trial.alerts and not repeat]
        others = [message for message in messages if not isinstance(message, Alert)]
        self.journal.append(*(event for message in [*news, *others] for event in self._take(name, trial, message)))
        if refusal := self.workload.refusal(self.state, trial, messages):
            self._record(Concluded(trial.id, "failed"))
            raise Refused(refusal)
        if not trial.live and trial.attempts[-1].trains and (lacking := missing_objective(self.state, trial)):
            raise Refused(lacking)
        if repeat > 0 and not trial.live and trial.repeats[repeat].ended:
            self.folder.drop_checkpoints(trial.id, repeat=repeat)
        elif isinstance(last, Epoch):
            self.folder.drop_checkpoints(trial.id, [last.epoch, *([last.epoch - 1] if last.partial else [])], repeat)
            now = self._now()
            if (
                trial.live
                and not repeat
                and (held := asha.after_epoch(self.state, trial, now.sampler, is_closing(self.state, now)))
            ):
                self._record(held)
        if not trial.live:
            del self._jobs[name]
            self._printed.discard(name)
        return trial.live

    def _alerts(self, trial: Trial, messages: list[Message]) -> list[Alert]:
        """A block's warnings go with its trials, to be seen in the morning too."""
        warnings = self._blocks[trial.block].warnings if trial.ending is None and trial.block in self._blocks else []
        return [*(Alert("setting", text) for text in warnings), *(one for one in messages if isinstance(one, Alert))]

    def _take(self, job: str, trial: Trial, message: Message) -> Iterable[Event]:
        repeat = trial.attempts[-1].plan.repeat
        match message:
            case reports.Checkpoint(epoch, content):
                write_whole(self.folder.checkpoint(trial.id, epoch, repeat), content)
                return ()
            case reports.Reproduction(files):
                for name, content in files.items():
                    write_whole(self.folder.trial(trial.id) / name, content)
                return ()
            case reports.FilePart():
                store_part(self.folder.files(trial.id), message)
                return ()
            case reports.CodeFile():
                self.inputs.add_code_file(message)
                return ()
            case reports.Output(text):
                self._keep_output(job, trial, text)
                return ()
            case Failure("install", reason):
                raise CannotTrain(reason)
            case Failure("data"):
                raise CannotTrain(changed_data(message))
            case reports.Fingerprint() | reports.Imported():
                return self.inputs.take(trial.block, message)
            case reports.LeftByData(content):
                write_whole(self.folder.left_by_data(trial.id), content)
                return ()
            case Failure("out_of_time") if trial.attempts[-1].trains and is_out_of_time(trial, self._now()):
                message = replace(message, cause="restart")  # a script that is to run again when there is time
            case Failure():
                message = triage.as_recorded(trial, replace(message, log=message.log.after(trial.last_logged)))
            case reports.Stepped() | Epoch():  # after a stop, some steps are taken again
                message = replace(message, log=StepLog() if repeat else message.log.after(trial.last_logged))
            case reports.Began():
                if not self._environment_saved:
                    inputs.store_environment(self.folder, message.environment)
                    self._environment_saved = True
                if message.from_scratch and trial.attempts[-1].trains:
                    shutil.rmtree(self.folder.files(trial.id), ignore_errors=True)
                    self.folder.files(trial.id).mkdir(parents=True, exist_ok=True)
        assert not isinstance(message, reports.Backlog)
        return [Reported(trial.id, message, repeat)]

    def _keep_output(self, job: str, trial: Trial, text: str) -> None:
        if not text:
            return
        path = self.folder.output(trial.id)
        path.parent.mkdir(parents=True, exist_ok=True)
        if job not in self._printed and len(trial.attempts) > 1:
            text = f"--- {job}, on {trial.attempts[-1].plan.device} ---\n{text}"
        self._printed.add(job)
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)

    def _record(self, event: Event) -> None:
        self.journal.append(event)
        if isinstance(event, Concluded):
            trial = self.state.trials[event.trial]
            if trial.failed:
                write_whole(self.folder.trial(trial.id) / "triage.md", triage_note(trial, self.folder).encode())
            if trial.epochs and trial.epochs[-1].partial:  # it will not go on from within that epoch
                self.folder.drop_checkpoints(trial.id, [len(trial.epochs)])
            self._drop_unneeded_checkpoints()

    def _drop_unneeded_checkpoints(self) -> None:
        """Open trials need theirs to go on, and the best to be used. A dropped trial can never become the best."""
        # A paused trial may yet be pruned, so it takes no other's place.
        ended = replace(self.state, trials={name: one for name, one in self.state.trials.items() if one.ending})
        needed = {*self.state.open, *(one.id for one in [*repeats.finalists(ended, self.spec.search), *front(ended)])}
        needed |= {trial for result in self.state.results.values() for trial in result.needs}
        for trial in self._kept - needed:
            self.folder.drop_checkpoints(trial)
            self.folder.drop_checkpoints(trial, repeat=REFIT)
            self.folder.left_by_data(trial).unlink(missing_ok=True)
        self._kept = needed

    def _time_left(self) -> float | None:
        limit = self.state.time_limit or self.spec.search.time_limit
        return limit and limit - self.state.elapsed - (time.time() - self.state.now)

    def _time_allowed(self, trial: Trial, plan: AttemptStarted) -> float | None:
        if plan.until:
            return self.spec.triage.time_limit
        if plan.repeat:
            return None  # one that was cut short would not be a fair sample
        limit = self.spec.search.trial_time_limit
        own = limit and limit - (0 if trial.from_scratch else trial.seconds)
        # Even with no time left, it takes one step, so that it ends with a score.
        sweeps = None if trial.ignores_time_limit else self._time_left()
        return min((max(1e-3, left) for left in (own, sweeps) if left is not None), default=None)

    def _job(self, trial: Trial, plan: AttemptStarted) -> Job:
        timed_out = plan.repeat and (trial.paused or trial.epochs[-1].ended_by == "time_limit")
        resources, from_start = self.spec.resources, bool(plan.until and plan.until.from_start)
        checkpoint = None if from_start else self.folder.latest_checkpoint(trial, plan.repeat)
        attempt = replace(
            build_attempt(self.spec, trial.created, plan, self.workload.workdir),
            last_step=trial.epochs[-1].step if timed_out else None,
            last_epoch=trial.best.epoch if trial.best and plan.kind == "refit" else None,
            time_limit=self._time_allowed(trial, plan),
            kernels=trial.kernels,
            verification=plan_verification(trial, plan),
            memory_share=plan.gpus if plan.gpus and resources.gpus is None else 1.0,
            target=triage.isolation_target(trial) if plan.kind == "isolate" else None,
            checkpoint=checkpoint.read_bytes() if checkpoint else None,
        )
        attempt = self.workload.adapt_attempt(self.state, trial, attempt)
        name = " ".join(filter(None, [trial.id, trial.block, plan.kind, plan.change]))
        name += f" #{len(trial.attempts)}" if len(trial.attempts) > 1 else ""
        self._jobs[name] = trial
        self._kept.add(trial.id)
        demand = Demand(plan.ranks, resources.cpus, plan.gpus, plan.cards, plan.avoid)
        # The user's globals must start afresh for a replay of everything, and isolating may spoil the device.
        fresh_process = from_start or plan.targets_a_gpu or plan.kind == "isolate" or bool(attempt.verification)
        return Job(name, self.inputs.given_to(attempt, trial.block), demand, variables_for(plan), fresh_process)
