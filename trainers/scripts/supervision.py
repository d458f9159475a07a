"""One run of a script, on one rank: follows its process, and decides how it has ended."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from sweeps.trainers.attempt import Attempt, Changes
from sweeps.trainers.reports import Alert, Cause, Failure, Message, Standalone, root_cause
from sweeps.trainers.scripts import channel, endings, scoring, surroundings
from sweeps.trainers.scripts.channel import Channel, Evidence, Moment, Orders, Stop
from sweeps.trainers.scripts.console import AmbiguousScoreError, Console
from sweeps.trainers.scripts.curve import PRINTED, Curve
from sweeps.trainers.scripts.outputs import Outputs
from sweeps.trainers.scripts.process import ProcessTree
from sweeps.trainers.scripts.redaction import Redactor
from sweeps.trainers.scripts.sandbox.base import Sandbox
from sweeps.trainers.scripts.sandbox.project import Project
from sweeps.trainers.scripts.script import Script, dump_json
from sweeps.trainers.scripts.snapshot import Snapshot
from sweeps.trainers.scripts.weights import find_saved_weights
from sweeps.trainers.worker import Worker

POLL = 0.05  # seconds
PACE_AFTER = 3.0  # seconds of steps, from which the time that a replay will take is foreseen
EXPLAINING = 10.0  # seconds
DUMP_STACKS = signal.SIGURG  # which a process that is not watched ignores


class Supervision:
    def __init__(self, attempt: Attempt, worker: Worker, snapshot: Snapshot, last_step: int | None) -> None:
        self.attempt, self.worker, self.snapshot, self.last_step = attempt, worker, snapshot, last_step
        self.rank = worker.group.rank
        script = self.script = Script.of(attempt.config)
        self.console, self.curve = Console(script.printed), Curve(attempt, script.per_epoch)
        self.redactor = Redactor(script.variable_names)
        self.saves: list[channel.Save] = []
        self.declared_summary: str | None = None
        self.depends_on_sweep = False
        self.reports: list[Message] = []
        self.taken: set[str] | None = None  # the settings that it has read, if it is watched
        self.raised: dict[float, Evidence] = {}  # by their time. One counts only if the whole command then fails.
        self.stop: Stop | None = None
        self.out_of_time = self.stepping = False
        self.not_finite: tuple[float, int] | None = None  # when its metric was first, and at which step

    def start(
        self, sandbox_type: type[Sandbox], project: Project, variables: dict[str, str], draws: Path | None
    ) -> None:
        """Start the script. After a SandboxUnavailableError, it can be called again with another `sandbox_type`."""
        attempt, port = self.attempt, surroundings.free_port()
        scratch = Path(tempfile.mkdtemp(prefix="sweeps-trial-")).resolve()
        with contextlib.ExitStack() as cleanup:  # once the script has started, its keeper clears up
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            self.sandbox = sandbox_type(project, scratch)
            self.sandbox.build(self.snapshot.contents)
            self.outputs = Outputs(self.sandbox)
            setup = tuple(str(self.worker.code.absolute() / file) for file in attempt.setup)
            orders = Orders(
                replace(attempt, checkpoint=None, setup=setup, added_code={}),
                self.sandbox,
                time.clock_gettime(channel.CLOCK_REALTIME_COARSE),
                self.worker.group.device_index or 0,
                port,
                self.last_step,
                draws,
            )
            self.channel = Channel.create(scratch, orders)
            settings, workdir = attempt.config["model"], str(self.sandbox.get_visible_path(project.workdir))
            (settings_file := scratch / "settings.json").write_text(dump_json(settings), "utf-8")
            command = self.script.command_line(
                settings, workdir, str(settings_file), lambda name: os.environ.get(name, name)
            )
            variables = surroundings.variables(scratch, port) | {"PWD": workdir} | variables
            self.process = ProcessTree(command, self.sandbox, variables, self.channel.get_moment, attempt.interactive)
            cleanup.pop_all()
        self.started = self.heard = self.curve.last_at = time.monotonic()
        self.first_step: tuple[float, int] | None = None

    def close(self) -> None:
        self.process.close()

    @property
    def step(self) -> int:
        """Those that are done."""
        return self.channel.steps_done

    def poll(self) -> None:
        """Take in what has happened. Once it is over, `stop` says how, and its processes are gone."""
        if self.stop:
            time.sleep(POLL)
            return
        status = self._listen(POLL)
        self.stop = self.stop or self._check(status)
        if self.stop:
            self.process.signal(signal.SIGKILL)
            while self._listen(POLL) is None:  # it may have logged or saved since
                pass
            self.curve.finish(self.channel.backward_time)
            self.stop = self._attribute_to_denied_write(self.stop)
            if self.console.flooded:
                print(f"\n[...]\n{self.console.ending()}")

    def _listen(self, seconds: float) -> int | None:
        self.process.wait(seconds)
        # All that was logged or printed before this backward pass is taken below, unless a piece is still on its way.
        backward_time, is_complete = self.channel.backward_time, not self.process.is_reading
        (pieces, status), flooded = self.process.take_output(), self.console.flooded
        if not (self.stepping or self.curve.epochs) and self.channel.position.read().step:
            self.stepping, self.curve.last_at = True, time.monotonic()  # its imports are no part of an epoch's time
        for news in self.channel.receive():
            self._take(self.redactor.redact(news))
            self.heard = time.monotonic()
        for moment, text in pieces:
            self._read(moment, self.redactor.redact_stream(text))
            self._last_output_moment = moment
        if status is not None and ((held_text := self.redactor.flush()) or self.console.unfinished):
            self._read(self._last_output_moment, f"{held_text}\n")
        if is_complete:
            self.curve.note_backward(backward_time)
        if pieces and not self.console.flooded:
            self.heard = time.monotonic()
        if self.console.flooded and not flooded:
            self.reports.append(self.console.flood_alert())
        return status

    def _read(self, moment: Moment, text: str) -> None:
        try:
            for name, value in self.console.take(text):
                self.curve.add_scalars(channel.Scalars(PRINTED, {name: value}, moment))
                self.heard = time.monotonic()
        except AmbiguousScoreError as error:
            self.stop = self.stop or self._failed("refused", str(error))

    def _take(self, news: channel.News | channel.Forwarded) -> None:
        match news:
            case channel.Scalars():
                self.curve.add_scalars(news)
            case channel.Save():
                self.saves.append(news)
            case channel.FileRead(path):
                if code_file := self.snapshot.get_file_to_store(path):
                    self.reports.append(code_file)
            case channel.SummaryDeclared(summary):
                self.declared_summary = summary
            case channel.Dependency():
                self.depends_on_sweep = True
            case channel.Norms():
                self.curve.add_norms(news)
            case channel.Taken(names):
                self.taken = (self.taken or set()) | names
            case Evidence(failure):
                self.raised[failure.at] = news
            case Stop():
                self.stop = self.stop or news
            case _:
                self.reports.append(news)

    def _check(self, status: int | None) -> Stop | None:
        attempt, mark, now = self.attempt, self.channel.position.read(), time.monotonic()
        if self.curve.not_finite and (status is not None or not self._may_explain(now)):
            return self._failed("non_finite", f"The script's {attempt.metric.name} is not finite.")
        if status == 0:
            return Stop()
        if status is not None:
            return self._raised() or Stop(
                Evidence(endings.by_status(status, mark, self._stacks(), self.console.ending()))
            )
        if min(mark.age, now - self.heard) > attempt.step_time_limit and not attempt.interactive:
            return self._raised() or self._hang()
        if attempt.until:
            return self._too_slow(now)
        self.out_of_time = now - self.started > (attempt.time_limit or float("inf"))
        return Stop() if self.out_of_time else None

    def _may_explain(self, now: float) -> bool:
        """A score that is not finite may come before the watch has looked into its step."""
        since, step = self.not_finite = self.not_finite or (now, self.step)
        return bool(self.raised) or (0 < self.step == step and now < since + EXPLAINING)

    def _failed(self, cause: Cause, message: str) -> Stop:
        return Stop(Evidence(endings.failure_at(self.channel.position.read(), cause, message)))

    def _raised(self) -> Stop | None:
        failures = [evidence.failure for evidence in self.raised.values()]
        return Stop(self.raised[root_cause(failures).at]) if failures else None

    def _stacks(self) -> str:
        return self.redactor.redact(self.channel.stacks.read_text(errors="replace").replace(str(self.sandbox.root), ""))

    def _hang(self) -> Stop:
        self.process.signal(DUMP_STACKS)
        time.sleep(0.3)
        message = f"No progress for {self.attempt.step_time_limit:g} s, the limit for a step."
        stacks = self._stacks() or self.console.ending()
        return Stop(Evidence(endings.with_stacks(self.channel.position.read(), "hang", message, stacks)))

    def _too_slow(self, now: float) -> Stop | None:
        """A replay is given up as soon as its pace shows that it will not get there in time."""
        step, limit, needed = self.step, self.attempt.time_limit or float("inf"), now - self.started
        if step > 1 and not self.first_step:  # the first has the audit, and the device's start
            self.first_step = now, step
        if self.first_step and self.last_step and (stepping := now - self.first_step[0]) > PACE_AFTER:
            needed += stepping * (self.last_step - step) / max(1, step - self.first_step[1])
        if needed <= limit or self.raised:
            return None
        return self._failed(
            "out_of_time",
            f"At step {step:,}, its pace showed that step {self.last_step:,} would take over {limit:g} s to reach.",
        )

    def _attribute_to_denied_write(self, stop: Stop) -> Stop:
        """Stop the sweep if the script failed of a write that the sandbox denied. Warn of one that it tolerated."""
        if not (denied_paths := self.sandbox.get_denied_paths()):
            return stop
        if stop.evidence and stop.evidence.failure.cause == "exception":
            failure = stop.evidence.failure
            for path in reversed(denied_paths):
                if path.name in failure.traceback or "Permission denied" in failure.message:
                    return self._failed("refused", endings.describe_denied_write(path))
        self.reports.append(Alert("write_denied", endings.describe_denied_write(denied_paths[0])))
        return stop

    def get_results(self, has_failed: bool) -> list[Message]:
        """Return its score and how to repeat it, once its files have been sent."""
        if not self.curve.epochs:
            return []
        outputs, was_killed = self.outputs, has_failed or self.out_of_time
        outside = (save.path for save in self.saves if not save.path.is_relative_to(self.sandbox.scratch))
        files = {path: str(path) for path in outside if path.is_file()}
        files |= {path: outputs.get_name(path) for path in outputs.sent_paths}
        weights = find_saved_weights(self.curve, files, self.saves, self.channel.first_backward_time)
        rule = scoring.choose_rule(self.curve, self.script.summary, self.declared_summary)
        results: list[Message] = [*scoring.score_trial(self.curve, rule, weights, was_killed)]
        if not was_killed and self._is_standalone():
            uses_torch = self.channel.backward_time != channel.NO_BACKWARD_EXPECTED
            results.append(Standalone(surroundings.get_required_variables(self.script, uses_torch)))
        return results

    def _is_standalone(self) -> bool:
        is_modified = self.attempt.setup or self.attempt.changes != Changes() or self.script.ranks > 1
        return not (self.depends_on_sweep or is_modified or "${args_json_file}" in self.script.command)

    def misuse(self) -> Failure | None:
        """Of a script that has ended well."""
        metric, mark = self.attempt.metric.name, self.channel.position.read()
        if self.attempt.last_step is not None or not metric:
            return None
        ignored = [] if self.taken is None or self.out_of_time else sorted(set(self.script.swept) - self.taken)
        if ignored:
            return endings.failure_at(mark, "refused", endings.ignoring(ignored))
        if self.curve.epochs or self.rank:
            return None
        if self.out_of_time:
            return endings.failure_at(mark, "out_of_time", f"The time limit came before the script's first {metric}.")
        message = endings.without_metric(metric, list(self.curve.counts), metric in self.script.printed)
        return endings.failure_at(mark, "usage", message, self.console.ending())
