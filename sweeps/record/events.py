"""The journal's events. A field may be added, with a default. Any other change makes a new format."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from sweeps.trainers.attempt import AttemptKind, Changes, Until
from sweeps.trainers.config import Config
from sweeps.trainers.reports import Alert, Card, Evaluation, Fingerprint, Report
from sweeps.trainers.settings import Goal, Metric

FORMAT = 4
REFIT = -1  # in the place of a further seed's number: the first seed again, on all the data

Facts = dict[str, JsonValue]  # what a kind says of its data, for `status --json` and MLflow
Ending = Literal["completed", "pruned", "diverged", "failed"]
Verdict = Literal["accelerator_only", "reproduces_on_cpu", "different_error_on_cpu", "inconclusive"]


@dataclass(frozen=True)
class Baseline:
    label: str
    val: Evaluation
    test: Evaluation


@dataclass(frozen=True)
class Axis:
    """A setting that is searched, as far as the report needs to know it."""

    values: list[Any]  # a choice's, or a range's deciles
    is_range: bool = False


@dataclass(frozen=True)
class Created:
    id: str
    name: str
    kind: str
    metric: str
    blocks: dict[str, dict[str, Axis]]
    trials: int
    data: Facts = field(default_factory=dict)
    baselines: dict[str, Baseline] = field(default_factory=dict)
    tracking_uri: str | None = None  # None for the SQLite file in the folder, wherever that is now
    experiment: str = "sweeps"
    goal: Goal = "minimize"
    seed: int = 0  # of the search and the data
    setup: list[str] = field(default_factory=list)
    workdir: str | None = None
    others: list[Metric] = field(default_factory=list)  # the objectives besides the metric
    format: int = FORMAT
    type: Literal["created"] = "created"

    @property
    def ranking(self) -> Metric:
        return Metric(self.metric, self.goal)

    @property
    def distinct_baselines(self) -> list[Baseline]:
        return list({baseline.label: baseline for baseline in self.baselines.values()}.values())

    @property
    def notes(self) -> list[str]:
        notes = self.data.get("notes")
        return list(map(str, notes)) if isinstance(notes, list) else []


@dataclass(frozen=True)
class DriverStarted:
    trials: int  # the number asked for, from here on
    in_process: bool = False  # whether it runs the user's code itself
    time_limit: float | None = None  # seconds from now, in place of the spec's
    blocks: dict[str, dict[str, Axis]] | None = None  # if it goes on with another spec
    type: Literal["driver_started"] = "driver_started"


@dataclass(frozen=True)
class DriverStopped:
    state: Literal["finished", "interrupted", "failed"]
    reason: str | None = None
    is_tie: bool = False  # all trials gave the same result, so none is ranked
    type: Literal["driver_stopped"] = "driver_stopped"


@dataclass(frozen=True)
class SearchEnded:
    """No more trials will be drawn, though fewer exist than were asked for."""

    reason: str
    type: Literal["search_ended"] = "search_ended"


@dataclass(frozen=True)
class TrialCreated:
    trial: str
    block: str
    point: dict[str, float]
    config: Config
    seed: int
    asked_for: str | None = None  # the entry of `search.start_with` that it is, as JSON
    type: Literal["trial_created"] = "trial_created"


@dataclass(frozen=True)
class Fingerprinted:
    """Data that a block had not given before."""

    block: str
    fingerprint: Fingerprint
    type: Literal["fingerprinted"] = "fingerprinted"


@dataclass(frozen=True)
class Shortlisted:
    """These get further seeds, and from now on rank by their mean."""

    trials: list[str]
    type: Literal["shortlisted"] = "shortlisted"


@dataclass(frozen=True)
class AttemptStarted:
    trial: str
    kind: AttemptKind
    device: str
    ranks: int = 1
    gpus: float = 0.0
    changes: Changes = field(default_factory=Changes)
    change: str | None = None  # the experiment that it is, or that it goes on with
    until: Until | None = None
    repeat: int = 0  # which further seed, from 1, or REFIT
    cards: tuple[Card, ...] = ()  # those that its ranks must run on, if it matters
    avoid: tuple[Card, ...] = ()
    type: Literal["attempt_started"] = "attempt_started"

    @property
    def targets_a_gpu(self) -> bool:
        """Whether it is about one GPU in particular."""
        return bool(self.cards) or (self.kind, self.change) == ("experiment", "other_gpu")

    def without_gpu(self, device: str = "cpu") -> "AttemptStarted":
        return replace(self, device=device, gpus=0.0, cards=(), avoid=())


@dataclass(frozen=True)
class Reported:
    """By the trial's latest attempt."""

    trial: str
    report: Annotated[Report, Field(discriminator="type")]
    repeat: int = 0  # as in that attempt
    type: Literal["reported"] = "reported"


@dataclass(frozen=True)
class Judged:
    """The verdict on the trial's latest failure."""

    trial: str
    verdict: Verdict
    type: Literal["judged"] = "judged"


@dataclass(frozen=True)
class Retired:
    """The trial's failure followed this GPU, which gets no more work."""

    trial: str
    card: Card
    node_gpus: float  # how many its node had, by which the node is known again in another cluster
    type: Literal["retired"] = "retired"


@dataclass(frozen=True)
class Concluded:
    trial: str
    status: Ending
    type: Literal["concluded"] = "concluded"


@dataclass(frozen=True)
class Paused:
    """At a rung, or by the sweep's time limit. Its next attempt at training goes on from its checkpoint."""

    trial: str
    type: Literal["paused"] = "paused"


@dataclass(frozen=True)
class Reopened:
    """A concluded trial is to train again from its start: its rival has lost its rank, or it needs its weights back."""

    trial: str
    type: Literal["reopened"] = "reopened"


@dataclass(frozen=True)
class Result:
    """Of a trial or of the sweep. Only its kind reads the value, and a later one of that name replaces it."""

    name: str
    value: Any
    trial: str | None = None
    warnings: list[Alert] = field(default_factory=list)  # about that trial
    doubts_score: bool = False  # that trial's, and so its block's, which then rank last
    needs: list[str] = field(default_factory=list)  # the trials whose weights must be kept for it
    type: Literal["result"] = "result"


@dataclass(frozen=True)
class RefitsChosen:
    """These are to be trained again on all the data, unless the search goes on."""

    trials: list[str]
    type: Literal["refits_chosen"] = "refits_chosen"


@dataclass(frozen=True)
class Tracked:
    trial: str | None  # None for the sweep's own run
    run_id: str
    type: Literal["tracked"] = "tracked"


@dataclass(frozen=True)
class Synced:
    """MLflow has all of the first `entries` entries."""

    entries: int
    type: Literal["synced"] = "synced"


@dataclass(frozen=True)
class Retracked:
    """All is to be sent again, to this URI: it was corrected, or runs were deleted there."""

    uri: str | None
    type: Literal["retracked"] = "retracked"


Event = (
    Created
    | DriverStarted
    | DriverStopped
    | SearchEnded
    | TrialCreated
    | Fingerprinted
    | Shortlisted
    | AttemptStarted
    | Reported
    | Judged
    | Retired
    | Paused
    | Concluded
    | Reopened
    | Result
    | RefitsChosen
    | Tracked
    | Synced
    | Retracked
)


@dataclass(frozen=True)
class Entry:
    at: float
    event: Annotated[Event, Field(discriminator="type")]
