"""A sweep of one trial, with a state and no journal."""

from collections.abc import Iterator

from sweeps.policy import triage
from sweeps.policy.cards import Cards
from sweeps.record.events import AttemptStarted, Created, Entry, Event, Judged, Reported, TrialCreated
from sweeps.record.state import fold
from sweeps.trainers.config import Config
from sweeps.trainers.reports import Report

ID = "check"


class Unrecorded:
    def __init__(self, config: Config) -> None:
        self.state = fold([Entry(0.0, Created(ID, ID, ID, "loss", {ID: {}}, 1))])
        self.record(TrialCreated(ID, ID, {}, config, 0))
        self.trial = self.state.trials[ID]

    def record(self, event: Event, *reports: Report) -> None:
        self.state.apply(Entry(0.0, event))
        for report in reports:
            self.report(report)

    def report(self, report: Report) -> None:
        self.record(Reported(ID, report))

    def attempts_of_triage(self) -> Iterator[AttemptStarted]:
        """About the first attempt's failure, if any. Each must be recorded before the next is asked for."""
        failed = self.trial.attempts[0]
        while failed.failure and not self.trial.ending and failed is self.trial.latest_training:
            move = triage.after_failure(self.trial, [], Cards(), finish_on_cpu=False)
            if isinstance(move, AttemptStarted) and move.kind != "continue":
                yield move
            else:
                self.record(move)
        if failed.failure and not failed.verdict and failed.plan.device == "cpu":
            self.record(Judged(ID, "reproduces_on_cpu"))
