"""The report's tables. Each is a list of rows, whose cells are text by their headers. A number's begins with >."""

import statistics
from collections.abc import Iterable

from sweeps.policy.front import front
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.views.leaderboard import settings_line
from sweeps.views.steering import objectives_of
from sweeps.views.wording import number

Rows = list[dict[str, str]]


def filled(rows: Rows) -> Rows:
    """Without the columns that have nothing."""
    headers = [name for name in (rows[0] if rows else ()) if any(row[name] not in ("", "-") for row in rows)]
    return [{header: row[header] for header in headers} for row in rows]


def scores(state: State) -> Rows:
    """Each block's best trial."""
    splits = {
        (trial.id, split): evaluation.scores
        for trial in state.winners().values()
        for split, evaluation in (("validation", trial.best and trial.best.val), ("test", trial.test))
        if evaluation
    }
    names = dict.fromkeys([state.sweep.metric, *(name for some in splits.values() for name in some)])
    return [
        {"trial": f"{trial} {state.trials[trial].block}, {split}"}
        | {f">{name}": number(some.get(name)) for name in names}
        for (trial, split), some in splits.items()
    ]


def objectives(state: State) -> Rows:
    return filled(
        [
            {"trial": f"{trial.id} {trial.block}"}
            | {f">{name}": value for name, value in objectives_of(state, trial).items()}
            | {"settings": settings_line(trial)}
            for trial in front(state)
        ]
    )


def compared(heading: str, groups: dict[str, list[Trial]], metric: str) -> Rows:
    """A trial that was stopped early has only an early score, so it counts for the time and the memory alone."""
    rows = []
    for name, trials in ((name, trials) for name, trials in groups.items() if trials):
        completed = [trial.score for trial in trials if trial.ending == "completed"]
        seconds = statistics.median(epoch.train_seconds for trial in trials for epoch in trial.epochs)
        rows.append(
            {
                heading: name,
                ">trials": str(len(trials)),
                ">completed": str(len(completed)),
                f">their median val {metric}": number(_median(completed)),
                ">time per epoch": f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s",
                ">kept for backward": _size(_median(trial.epochs[0].saved_bytes for trial in trials)),
                ">GPU peak": _size(_median(trial.epochs[-1].peak_bytes for trial in trials)),
            }
        )
    return filled(rows)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _size(count: float | None) -> str:
    if count is None:
        return "-"
    power = max(1, min(3, (int(count).bit_length() - 1) // 10))
    return f"{count / 1024**power:.4g} {' KMG'[power]}iB"
