"""Whether a winner's lead over the baselines is more than the noise of the windows that it was scored on."""

import itertools
import math
import statistics
from typing import Literal

from sweeps.forecasting.results import breakdown
from sweeps.record.events import Baseline
from sweeps.record.state import State
from sweeps.trainers.reports import Evaluation
from sweeps.trainers.settings import Metric
from sweeps.views.comparison import lead, significance
from sweeps.views.wording import number

MIN_BLOCKS = 5


def p_value(first: list[float], second: list[float]) -> float | None:
    """A two-sided Diebold-Mariano test of equal accuracy, on the mean errors of consecutive blocks of windows.

    Overlapping windows share their errors, so taking each as independent would find a difference
    anywhere. A block is two horizons long or more, which leaves only neighbours correlated, and that
    covariance is added in. None if there are too few blocks to say.
    """
    from scipy.special import stdtr

    if len(first) != len(second) or len(first) < MIN_BLOCKS:
        return None
    differences = [a - b for a, b in zip(first, second, strict=True)]
    count, mean = len(differences), statistics.fmean(differences)
    centred = [difference - mean for difference in differences]
    neighbours = max(0.0, sum(a * b for a, b in itertools.pairwise(centred)))
    variance = (sum(value * value for value in centred) + 2 * neighbours) / (count - 1)
    if not variance > 0:
        return 1.0 if mean == 0 else 0.0
    return float(2 * stdtr(count - 1, -abs(mean) / math.sqrt(variance / count)))


def against(name: str, ours: Evaluation, theirs: Evaluation, metric: Metric) -> str:
    other, p = metric.of(theirs.scores), p_value(breakdown(ours).blocks, breakdown(theirs).blocks)
    start = f"It is {lead(metric.of(ours.scores), other, metric)} {name} ({number(other)})"
    return f"{start}, on too few windows to rule out noise." if p is None else f"{start}: {significance(p, 'noise')}."


def strongest(state: State, split: Literal["val", "test"]) -> Baseline:
    return min(state.sweep.baselines.values(), key=lambda one: state.sweep.ranking.of(getattr(one, split).scores))


def against_baselines(state: State, blended: bool) -> tuple[list[str], bool]:
    """The best trial's, in sentences, and whether a baseline did better. On the test rows once it has been tested."""
    winners, metric = list(state.winners().values()), state.sweep.ranking
    if not winners or not winners[0].best:
        return [], False
    tested = winners[0].test
    ours, best = tested or winners[0].best.val, strongest(state, "test" if tested else "val")
    rivals = {one.label: one.test if tested else one.val for one in (best, state.sweep.baselines["ridge"])}
    target = metric.of(rivals[best.label].scores)
    sentences = [against(label, ours, theirs, metric) for label, theirs in rivals.items()]
    if (lost := not metric.of(ours.scores) < target) and not blended:
        others = [trial for trial in winners if tested and trial.test and metric.of(trial.test.scores) < target]
        but = f"The winner did not beat the baselines, though the best {others[0].block} did." if others else None
        sentences.insert(0, but or "No model beat the baselines.")
    if metric.name == "crps":
        sentences.append("The baselines are point forecasts, whose CRPS is their MAE, so compare the MAE too.")
    return sentences, lost
