"""What a sweep's kind adds to the summary, the report, `status --json` and MLflow."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.trainers.reports import Scores


@dataclass(frozen=True)
class Served:
    """The sweep's final result, where the kind has one of its own."""

    scores: dict[str, Scores]  # "val", "test" and any more
    tags: dict[str, str]
    files: list[Path]
    members: dict[str, float]  # the weights of its trials and other parts; none if it is the winner as it was scored


@dataclass(frozen=True)
class Subject:
    line: str  # what is swept
    metric: str  # as a sentence has it
    comparisons: list[str] = field(default_factory=list)  # of the winner with the baselines
    lost: bool = False  # a baseline did better than what is served
    alarms: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    final: list[str] = field(default_factory=list)  # a headline and details, where the result is more than the winner
    next_steps: dict[str, str] = field(default_factory=dict)  # what to do with a winner, by purpose
    status: dict[str, Any] = field(default_factory=dict)
    status_of_winners: dict[str, dict[str, Any]] = field(default_factory=dict)  # by trial
    served: Served | None = None
    status_of_trials: dict[str, dict[str, Any]] = field(default_factory=dict)
    validated: bool = True  # whether its scores are known to come from held-back data
