"""The report's figures that are not simply in the journal."""

import math
import warnings

from sweeps.policy.tpe import build_study
from sweeps.record.events import Axis
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.space import is_number
from sweeps.views.steering import place_on

MIN_FOR_IMPORTANCE = 6
MAX_CHOICES = 4


def by_block(state: State) -> dict[str, list[Trial]]:
    """The trials that have a score."""
    return {name: [t for t in state.trials.values() if t.block == name and t.best] for name in state.sweep.blocks}


def by_choice(axes: dict[str, Axis], trials: list[Trial]) -> dict[str, list[Trial]]:
    """By each value of the settings that have a few, such as the adjoint against direct backprop."""
    return {
        f"{axis.partition('.')[2]}: {value}": [trial for trial in trials if trial.config.value_of(axis) == value]
        for axis, space in axes.items()
        if not space.is_range and len(space.values) <= MAX_CHOICES
        for value in space.values
    }


def importances(axes: dict[str, Axis], trials: list[Trial]) -> dict[str, float]:
    """Optuna's PED-ANOVA: how far the good trials' settings stand out from all that were tried."""
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    points = [
        ({name: _coordinate(axis, t.config.value_of(name)) for name, axis in axes.items()}, t.cost) for t in trials
    ]
    points = [(point, cost) for point, cost in points if not any(map(math.isnan, point.values()))]
    if len(points) < MIN_FOR_IMPORTANCE or len(axes) < 2:
        return {}
    choices = {name: None if axis.is_range else len(axis.values) for name, axis in axes.items()}
    study, _ = build_study(choices, points)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator(target_quantile=0.3))
    return {axis.partition(".")[2]: float(share) for axis, share in found.items() if math.isfinite(share)}


def _coordinate(axis: Axis, value: object) -> float:
    """NaN for a value from an earlier search space, or from `start_with`, that this one lacks."""
    if axis.is_range:
        return place_on(axis, value) if is_number(value) else math.nan
    return axis.values.index(value) if value in axis.values else math.nan
