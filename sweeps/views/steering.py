"""What the trials say of the search itself: ranges that are too narrow, and the trade between objectives."""

import math
from dataclasses import dataclass
from typing import Any, Literal, override

import numpy as np

from sweeps.policy.front import front
from sweeps.record.events import Axis
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.space import is_number
from sweeps.views.wording import number

MOST = 300  # trials that are compared in pairs
OUTER = 0.15  # of a range, at either end
SURE = 1.4  # standard errors of Kendall's rank correlation. Three values in perfect order just reach it.


@dataclass(frozen=True)
class Edge:
    model: str
    setting: str
    side: Literal["low", "high"]
    end: float

    @override
    def __str__(self) -> str:
        top, beyond = ("top", "higher") if self.side == "high" else ("bottom", "lower")
        return (
            f"The best trials of {self.model} have {self.setting} at the {top} of its range, {self.end:g}. "
            f"Try {beyond} values."
        )


def edges(state: State) -> list[Edge]:
    found = []
    for block, axes in state.sweep.blocks.items():
        trials = sorted((t for t in state.trials.values() if t.block == block and t.best), key=lambda t: t.cost)
        for name, axis in axes.items():
            if side := _crowded(axis, [(trial.config.value_of(name), trial.cost) for trial in trials]):
                end = (max if side == "high" else min)(axis.values)
                if side == "high" or not (end == 0 or (isinstance(end, int) and end == 1)):  # or nothing lies below
                    found.append(Edge(block, name.partition(".")[2], side, end))
    return found


def _crowded(axis: Axis, tried: list[tuple[Any, float]]) -> Literal["low", "high"] | None:
    """The best is at that end, and the scores improve towards it. Of two values, either would be at an end."""
    tried = [(value, cost) for value, cost in tried if is_number(value)]
    if not all(map(is_number, axis.values)) or len(set(axis.values)) < 3 or len({value for value, _ in tried}) < 3:
        return None
    places, costs = np.array([place_on(axis, value) for value, _ in tried]), np.array([cost for _, cost in tried])
    high = places[0] > 0.5
    places = places if high else 1 - places
    leaders = places[: max(1, min(5, len(places) // 5))]
    at_end = places[0] >= 1 - OUTER or (axis.is_range and places[0] == places.max() > 1 - 2 * OUTER)
    crowd = (
        at_end and np.median(leaders) >= 1 - 2 * OUTER and costs[0] < costs[places < places[0]].min(initial=math.inf)
    )
    places, costs = (values[:: -(-len(values) // MOST)] for values in (places, costs))
    trend = (np.sign(places[:, None] - places) * np.sign(costs - costs[:, None])).mean()
    count = len(places)
    spread = math.sqrt(2 * (2 * count + 5) * (count - 1) / 9 / count**3)
    return ("high" if high else "low") if crowd and trend > SURE * spread else None


def place_on(axis: Axis, value: float) -> float:
    """From 0 to 1, along an axis of numbers."""
    return float(np.interp(value, sorted(axis.values), np.linspace(0, 1, len(axis.values))))


def objectives_of(state: State, trial: Trial) -> dict[str, str]:
    """Its figure for each, by name."""
    values = {objective.name: trial.value_of(objective) for objective in [state.sweep.ranking, *state.sweep.others]}
    return {name: f"{value:,.0f}" if name == "parameters" else number(value) for name, value in values.items()}


def front_lines(state: State) -> list[str]:
    return [
        f"{trial.id} {trial.block}: "
        + ", ".join(f"{name} {value}" for name, value in objectives_of(state, trial).items())
        for trial in front(state)
    ]
