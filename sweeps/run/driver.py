"""The life of a sweep, from a folder to its end. Launching and resuming are the same from here on."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from sweeps.cluster.demand import Node
from sweeps.cluster.in_process import InProcessRunner
from sweeps.cluster.runner import ClusterError, Runner
from sweeps.cluster.session import connect
from sweeps.errors import InputError
from sweeps.policy import triage
from sweeps.policy.search import Sampler
from sweeps.record.events import DriverStarted, DriverStopped, Reported, Retracked
from sweeps.record.folder import Folder
from sweeps.record.journal import Journal
from sweeps.record.secrets import hidden
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.run.director import CannotTrain, Director, NoWinner, Refused
from sweeps.run.launch import Launch
from sweeps.run.options import IN_PROCESS, Options
from sweeps.run.placement import Placement
from sweeps.run.preflight import Preflight
from sweeps.run.signals import Interrupted
from sweeps.run.steering import Steering
from sweeps.run.workload import Kind, Workload
from sweeps.spec.schema import Spec
from sweeps.tracking import uris
from sweeps.tracking.follower import Follower
from sweeps.trainers.reports import Failure


def start(launch: Launch, options: Options) -> None:
    folder = launch.folder
    launch.create(options.progress.say)
    with Journal(folder.journal) as journal:
        try:
            Driver(folder, journal, launch.kind, launch.workload, options).drive(
                DriverStarted(journal.state.wanted), launch.tracking_uri
            )
        except InputError:
            if not journal.state.trials:  # it was refused, by the cluster or in its preflight
                launch.undo()
            raise


def resume(
    folder: Folder,
    kind: Kind,
    steering: Steering,
    reopen: Callable[[], Workload],
    options: Options,
    tracking_uri: str | None = None,
) -> None:
    with Journal(folder.journal) as journal:
        state = journal.state
        steering.check(state)
        given, workload = uris.checked(tracking_uri, state.sweep.experiment, "--tracking-uri"), reopen()
        uri = given or uris.corrected(state, named_in_spec=bool(workload.spec.tracking.uri))
        workload, started = steering.applied(folder, state, workload)
        if uri and hidden(uri) != folder.tracking_uri(state):
            options.progress.say(f"From now on the sweep is tracked at {hidden(uri)}, which gets all of it.")
            journal.append(Retracked(hidden(uri)))
        Driver(folder, journal, kind, workload, options).drive(started, uri)


@dataclass(frozen=True)
class Driver:
    folder: Folder
    journal: Journal
    kind: Kind
    workload: Workload
    options: Options

    def drive(self, started: DriverStarted, uri: str | None) -> None:
        """Returns when the sweep has finished or failed, and raises `Interrupted` after a signal."""
        state, options = self.journal.state, self.options
        self._introduce(state)
        follower = Follower(self.folder, self.journal, self.kind.subject, options.progress.say, uri)
        with options.signals.caught(), follower.following():
            finished = state.stopped and state.stopped.state == "finished" and started == DriverStarted(state.wanted)
            if finished and self.workload.is_concluded(state):
                self._write_results(state)
            else:
                died = state.in_process and not state.stopped  # perhaps by the user's code, which would end each resume
                lost = [_lost(trial) for trial in state.live.values() if died]
                self.journal.append(replace(started, in_process=options.address == IN_PROCESS), *lost)
                try:
                    self._run_and_record_end(self.workload.has_preflight and not died)
                except Interrupted:
                    follower.leave()
                    with contextlib.suppress(OSError):
                        self.kind.write_report(self.folder, state)
                    raise
            follower.finish(options.signals.check)

    def _introduce(self, state: State) -> None:
        blocks = self.workload.spec.blocks(self.folder.code).values()
        lines = [f"Sweep {self.folder.path}", self.kind.subject(self.folder, state).line, *state.sweep.notes]
        for line in (*lines, *self.workload.remarks, *(f"warning: {text}" for one in blocks for text in one.warnings)):
            self.options.progress.say(line)

    def _run_and_record_end(self, preflight: bool) -> None:
        """It has finished only once its results are written."""
        stop, refused = DriverStopped("interrupted"), False
        try:
            try:
                with _runner(self.workload.spec, self.options) as runner:
                    run_trials(self.folder, self.journal, self.workload, runner, self.options, preflight)
                ending = _ending(self.journal.state)
            except CannotTrain as error:
                ending = DriverStopped("failed", str(error), is_tie=isinstance(error, NoWinner))
                refused = isinstance(error, Refused)
            self._write_results(replace(self.journal.state, stopped=ending))
            stop = ending
            if refused:
                raise InputError(ending.reason)
        except ClusterError as error:
            raise InputError(str(error)) from error
        except SystemExit as error:  # Ray answers SIGTERM so while it starts
            raise Interrupted(signal.SIGTERM) from error
        except Exception:
            self.options.signals.check()  # a signal to the whole process group takes Ray down too
            raise
        finally:
            with contextlib.suppress(OSError):  # on a full disk, the dead driver's lock tells the same
                self.journal.append(stop)

    def _write_results(self, state: State) -> None:
        self.kind.write_report(self.folder, state)
        self.options.signals.check()
        if state.ranking():
            self.workload.export(self.folder, state)


def _lost(trial: Trial) -> Reported:
    failure = Failure("lost", "The sweep's process ended while it ran this trial.")
    return Reported(trial.id, triage.as_recorded(trial, failure), trial.attempts[-1].plan.repeat)


@contextlib.contextmanager
def _runner(spec: Spec, options: Options) -> Iterator[Runner]:
    if options.address == IN_PROCESS:
        if spec.resources.ranks > 1 or spec.resources.gpus or spec.resources.device == "cuda":
            raise InputError(f"--address {IN_PROCESS} runs one rank, with no GPU. Leave it out, or change resources.")
        yield InProcessRunner(Node(spec.resources.cpus, gpus=0))
        return
    options.progress.say("Starting Ray ...")
    with connect(options.address, options.dashboard, options.signals.check) as runner:
        options.signals.install()  # Ray has put its own handler in
        options.signals.check()
        yield runner


def run_trials(
    folder: Folder, journal: Journal, workload: Workload, runner: Runner, options: Options, preflight: bool = False
) -> None:
    """Search, train, triage and test. Then let the workload conclude, and run any refits that it asks for."""
    spec, progress = workload.spec, options.progress
    sampler = Sampler(spec.blocks(folder.code), spec.search, spec.starts(folder.code))
    ask = partial(runner.accelerator, folder.code, spec.setup, options.signals.check)
    placement = Placement(spec, sampler, runner.nodes, ask)
    if placement.warning:
        progress.say(f"warning: {placement.warning}")
    progress.started(runner.dashboard, placement.device, placement.demand, placement().slots, placement.sharing)

    def until_nothing_is_due(preflight: bool = False) -> None:
        with progress.following(journal) as refresh:

            def tick() -> None:
                options.signals.check()
                refresh(placement.room)

            director = Director(folder, journal, workload, placement, tick)
            runner.run(Preflight(director) if preflight else director, workload.program, folder.code)

    until_nothing_is_due(preflight)
    for events in workload.conclude(folder, journal.state, options) if journal.state.ranking() else ():
        journal.append(*events)
    if journal.state.refits_due():
        until_nothing_is_due()


def _ending(state: State) -> DriverStopped:
    if state.winners():
        return DriverStopped("finished", state.search_ended)
    if any(trial.has_mismatch for trial in state.trials.values()):
        return DriverStopped("failed", "No trial's module gives its validation score in a new process.")
    return DriverStopped("failed", state.search_ended or "No trial completed.")
