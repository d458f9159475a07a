"""What the journal records of a sweep's table, its winners' forecasts and its final forecast."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from sweeps.record.events import Created, Result
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.trainers.forecasting.records import Breakdown
from sweeps.trainers.reports import Alert, Evaluation

ERRORS = "errors.csv"  # the final forecast's, by series
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True)
class TableFacts:
    name: str
    rows: int
    series: int
    frequency: str
    targets: list[str]
    inputs: list[str]
    lookback: int  # the longest, if it is searched
    horizon: int
    windows: dict[str, int]  # by split
    notes: list[str]
    season: int

    @staticmethod
    def of(sweep: Created) -> "TableFacts":
        return _adapter(TableFacts).validate_python(sweep.data)


@dataclass(frozen=True)
class Parity:
    """Whether `predict` gives a winner's forecasts as they were scored."""

    outcome: Literal["same", "different", "failed", "skipped"]
    detail: str

    @property
    def alarming(self) -> bool:
        return self.outcome in ("different", "failed")


@dataclass(frozen=True)
class Excerpt:
    """The end of one series' backtest, after some of its history, in the data's own units."""

    series: str
    times: list[Any]
    values: dict[str, list[list[float]]]  # `[targets][times]`: "truth", "mean", and any interval's "q05" and "q95"
    standing: Literal["best", "typical", "worst", "only"] = "only"


@dataclass(frozen=True)
class Member:
    weight: float
    trial: str | None = None
    baseline: str | None = None  # in the place of a trial
    alone: float | None = None  # its error on validation, over that of all the members together
    without: float | None = None  # the same for the others

    @property
    def name(self) -> str:
        return self.trial or self.baseline or ""


@dataclass(frozen=True)
class FinalForecast:
    trials: int  # the sweep's `revision` when it was chosen. It serves until there is another.
    members: list[Member]  # the heaviest first
    refit: bool = False  # whether they are to be trained again on all the data
    val: Evaluation | None = None  # from before that
    test: Evaluation | None = None
    as_scored: bool = False  # it is the best trial, with nothing changed
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)
    fitted: str = "final.pt"  # the file of its calibration
    replaces_one: bool = False


@dataclass(frozen=True)
class NoFinal:
    """A final forecast could not be made. `resume` tries again."""

    trials: int
    why: str


_NAMES: dict[type, str] = {Parity: "parity", Excerpt: "excerpt", FinalForecast: "final", NoFinal: "no_final"}


def as_event(result: Parity | Excerpt | FinalForecast | NoFinal, trial: str | None = None) -> Result:
    event = Result(_NAMES[type(result)], asdict(result), trial)
    if isinstance(result, Parity) and result.alarming:
        alert = Alert("forecast_mismatch", f"`predict` does not give the forecasts that were scored. {result.detail}")
        return replace(event, warnings=[alert], doubts_score=True)
    if isinstance(result, FinalForecast):
        return replace(event, needs=[member.trial for member in result.members if member.trial])
    return event


def result_of[T](owner: State | Trial, kind: type[T]) -> T | None:
    found = owner.results.get(_NAMES[kind])
    return _adapter(kind).validate_python(found.value) if found else None


def breakdown(evaluation: Evaluation) -> Breakdown:
    return _adapter(Breakdown).validate_python(evaluation.details)


def by_target(sweep: Created, test: Evaluation) -> dict[str, dict[str, float]]:
    """Its errors in the data's own units."""
    return dict(zip(TableFacts.of(sweep).targets, breakdown(test).own_units, strict=False))


def chosen_final(state: State) -> FinalForecast | None:
    """Its refits may still be due, and the sweep may have more trials by now."""
    found = result_of(state, FinalForecast)
    return None if found and found.as_scored and found.trials < state.revision else found


def whole_final(state: State) -> FinalForecast | None:
    """The one that is served. The first waits for its refits."""
    found = chosen_final(state)
    return found if found and (found.replaces_one or not state.refits_due()) else None


def has_current_final(state: State) -> bool:
    return bool((found := chosen_final(state)) and found.trials == state.revision)


def is_refitted(final: FinalForecast, state: State) -> bool:
    return final.refit and all(state.trials[member.trial].refitted for member in final.members if member.trial)
