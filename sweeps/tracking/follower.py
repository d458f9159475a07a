"""Copies the journal to MLflow on a thread of its own, so that a server that is down stops nothing."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sweeps.record.events import (
    AttemptStarted,
    Concluded,
    DriverStarted,
    DriverStopped,
    Entry,
    Paused,
    Reported,
    Retracked,
    Synced,
    Tracked,
)
from sweeps.record.folder import Folder
from sweeps.record.journal import Journal
from sweeps.record.state import State, fold
from sweeps.record.trial import Trial
from sweeps.tracking import descriptions, models, runs, store, uris
from sweeps.tracking.experiments import KEY, experiment_of, missing_runs
from sweeps.tracking.run_writer import RunWriter
from sweeps.trainers.reports import ends_attempt
from sweeps.views.leaderboard import ordered
from sweeps.views.subject import Subject
from sweeps.views.wording import command, counted

PERIOD, RETRY_PERIOD = 3.0, 10.0


class Follower:
    def __init__(
        self,
        folder: Folder,
        journal: Journal,
        subject: Callable[[Folder, State], Subject],
        say: Callable[[str], None],
        uri: str | None = None,
    ) -> None:
        """`uri` may have the password."""
        self.folder, self.journal, self.say, self.uri = folder, journal, say, uri
        self.sent = max(1, journal.state.synced)
        self.folded = len(journal.entries)
        self.state = fold(journal.entries)  # its own copy: the driver's changes under it
        self.subject = lambda: subject(folder, self.state)
        # Runs of these may have been made by a driver that died before it could journal them.
        self.unsure: set[str | None] = {None, *self.state.trials}
        self.parameters: dict[str, set[str]] = {}  # the names that each run has
        self.rejected: set[str] = set()  # what MLflow has rejected, so that each is reported once
        self.client: Any = None
        self.error: Exception | None = None
        self._finishing, self._leaving = threading.Event(), False
        self._thread = threading.Thread(target=self._follow, name="mlflow", daemon=True)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        self._thread.start()
        patience = 30
        try:
            yield
        except KeyboardInterrupt:
            patience = 5  # enough to mark the runs as interrupted, if MLflow is well
            raise
        finally:
            self.leave()
            self._thread.join(patience)

    def leave(self) -> None:
        """Send the rest now, without the sweep's artifacts."""
        self._leaving = True
        self._finishing.set()

    def finish(self, check: Callable[[], None]) -> None:
        """Send the rest, and the sweep's artifacts. `check` may raise to stop the wait."""
        self._finishing.set()
        while self._thread.is_alive():
            self._thread.join(timeout=0.1)
            check()
        if self.error:
            self.say(
                f"MLflow lacks part of this sweep ({self._brief(self.error)}). Send it later: "
                f"{command('resume', self.folder)}"
            )

    def _follow(self) -> None:
        while True:
            last = self._finishing.is_set()
            try:
                self._connect()
                store.patiently(self._send)
                if last and not self._leaving:
                    self._attach_results()
                self.error = None
            except Exception as error:
                if self.error is None and not last:
                    is_rejection = store.get_http_status(error) in range(400, 500)
                    problem = "rejected a request" if is_rejection else "cannot be reached"
                    self.say(f"MLflow {problem} ({self._brief(error)}). Training goes on, and it can catch up.")
                self.error, self.client = error, None  # the cause may be a run that was deleted
            if last:
                return
            self._finishing.wait(RETRY_PERIOD if self.error else PERIOD)

    def _send(self) -> None:
        end = self._catch_up()
        fresh = [
            entry
            for entry in self.journal.entries[self.sent : end]
            if not isinstance(entry.event, Tracked | Synced | Retracked)
        ]
        if not fresh:
            return
        parent = self.state.run_id or self._create_parent()
        turned = any(isinstance(entry.event, DriverStarted | DriverStopped) for entry in fresh)
        # A driver's start or stop changes the status of every open trial.
        by_trial: dict[str, list[Entry]] = {name: [] for name in self.state.open if turned}
        for entry in fresh:
            if trial := getattr(entry.event, "trial", None):
                by_trial.setdefault(trial, []).append(entry)
        for name, entries in by_trial.items():
            self._send_trial(self.state.trials[name], entries, parent, turned)
        if turned:
            self._send_parent(parent)
        self.journal.append(Synced(end))
        self.sent = end

    def _catch_up(self) -> int:
        end = len(self.journal.entries)
        for entry in self.journal.entries[self.folded : end]:
            self.state.apply(entry)
        self.folded = end
        return end

    def _connect(self) -> None:
        if self.client:
            return
        self._catch_up()
        client, uri = store.open_client(self.folder, self.state, self.uri), self.state.sweep.tracking_uri
        experiment = experiment_of(client, self.state, None if uri else store.artifact_root(self.folder))
        if missing := missing_runs(client, experiment.experiment_id, self.state):
            self.say(f'MLflow: {counted(missing, "run")} had been deleted. New ones go to "{experiment.name}".')
            self.journal.append(Retracked(uri))
            self.sent, self.unsure = 1, {None, *self.state.trials}
        self.client, self.experiment = client, experiment.experiment_id
        self.writer = RunWriter(client, self._report_rejection)

    def _run(self, trial: str | None, name: str, started: float, tags: dict[str, str]) -> str:
        """Find the run by its key if it may exist, and otherwise make it."""
        key, found = f"{self.state.sweep.id}/{trial or 'sweep'}", []
        if trial in self.unsure:
            found = self.client.search_runs([self.experiment], f"tags.`{KEY}` = '{key}'")
        self.unsure.add(trial)  # the call may succeed, and its answer be lost
        run = (
            found[0] if found else self.client.create_run(self.experiment, int(started * 1000), tags | {KEY: key}, name)
        )
        return run.info.run_id

    def _create_parent(self) -> str:
        run_id = self._run(None, self.state.sweep.name, self.state.created_at, {})
        sweep = self.state.sweep
        facts = {f"data.{key}": str(value)[:6000] for key, value in sweep.data.items() if key != "notes"}
        scores = [
            point
            for name, baseline in sweep.baselines.items()
            for split, evaluation in (("val", baseline.val), ("test", baseline.test))
            for point in runs.score_points(f"baseline/{name}/{split}", evaluation.scores)
        ]
        self.writer.log_batch(
            run_id,
            [(self.state.created_at, point) for point in runs.finite(iter(scores))],
            facts | {"metric": sweep.metric, "goal": sweep.goal},
            {},
        )
        self.journal.append(Tracked(None, run_id))
        self.state.run_id = run_id
        return run_id

    def _send_parent(self, run_id: str) -> None:
        stopped = self.state.stopped
        best = next(iter(self.state.winners().values()), None)
        tags = {"status": stopped.state if stopped else "running"} | ({"best_trial": best.id} if best else {})
        subject, step = self.subject(), self.state.revision  # since a sweep may be extended
        served, tags[descriptions.TAG] = subject.served, descriptions.of_sweep(self.state, subject)
        scores = served.scores.items() if served else ()
        points = runs.finite(point for name, some in scores for point in runs.score_points(f"final/{name}", some, step))
        tags |= served.tags if served else {}
        self.writer.log_batch(run_id, [(self.state.now, point) for point in points], {}, tags)
        statuses = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
        self._set_status(run_id, statuses[stopped.state] if stopped else "RUNNING")
        for place, trial in enumerate(ordered(self.state), start=1) if stopped else ():
            if trial.run_id:  # at a step that only rises, since MLflow sorts by the last
                self.writer.log_batch(trial.run_id, [(self.state.now, (runs.PLACE, place, self.folded))], {}, {})

    def _set_status(self, run_id: str, status: str) -> None:
        if status in ("RUNNING", "SCHEDULED"):
            self.client.update_run(run_id, status=status)
        else:
            self.client.set_terminated(run_id, status, int(self.state.now * 1000))

    def _send_trial(self, trial: Trial, entries: list[Entry], parent: str, turned: bool) -> None:
        run_id, nesting = trial.run_id, {"mlflow.parentRunId": parent}
        if run_id is None:
            started = trial.attempts[0].started if trial.attempts else self.state.now
            run_id = self._run(trial.id, f"{trial.id} {trial.block}", started, nesting)
        if run_id not in self.parameters:  # an earlier driver may have logged some, and they cannot change
            self.parameters[run_id] = set(self.client.get_run(run_id).data.params)
        parameters = {key: value for key, value in runs.parameters(trial).items() if key not in self.parameters[run_id]}
        found = [(entry.at, point) for entry in entries for point in runs.finite(runs.points(trial, entry))]
        running = self.state.stopped is None
        described = {descriptions.TAG: descriptions.of_trial(trial, self.state.sweep.ranking, running)}
        self.writer.log_batch(run_id, found, parameters, nesting | described | runs.tags(trial, running))
        self.parameters[run_id].update(parameters)
        if trial.run_id is None:
            self.journal.append(Tracked(trial.id, run_id))
            trial.run_id = run_id
        for entry in entries:
            if isinstance(entry.event, Concluded):
                for name, text in runs.artifacts(trial, self.folder).items():
                    with self.writer.skip_if_rejected(run_id, name):
                        self.client.log_text(run_id, text, name)
                self.client.set_terminated(run_id, runs.RUN_STATUS[entry.event.status], int(entry.at * 1000))
        if not trial.ending and (turned or any(isinstance(e.event, Paused | AttemptStarted) for e in entries)):
            self._set_status(run_id, "KILLED" if self.state.stopped else "SCHEDULED" if trial.paused else "RUNNING")
        # It is sent whole, so only when an attempt has ended. The test and the repeats come after the trial's end.
        ends = (e.event for e in entries if not isinstance(e.event, Reported) or ends_attempt(e.event.report))
        if any(isinstance(event, Reported | Concluded) for event in ends) and self.folder.output(trial.id).exists():
            self._upload_file(run_id, self.folder.output(trial.id))

    def _upload_file(self, run_id: str, file: Path) -> None:
        with self.writer.skip_if_rejected(run_id, file.name):
            self.client.log_artifact(run_id, str(file))

    def _report_rejection(self, description: str, error: Exception) -> None:
        if description not in self.rejected:
            self.rejected.add(description)
            self.say(f"MLflow rejected {description} ({self._brief(error)}). Everything else is still tracked.")

    def _attach_results(self) -> None:
        folder, run_id = self.folder, self.state.run_id
        if run_id:
            served = (subject := self.subject()).served
            for file in (folder.spec, folder.report, folder.environment, *(served.files if served else ())):
                store.patiently(partial(self._upload_file, run_id, file))
            if folder.model.exists() and self.state.ranking():
                models.log_model(self.client, folder, self.state, subject)

    def _brief(self, error: Exception) -> str:
        if isinstance(error, uris.NoPassword):
            return str(error)
        return f"{type(error).__name__}: {uris.scrubbed(str(error), self.state, self.uri).partition(chr(10))[0][:160]}"
