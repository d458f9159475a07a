"""Finds the settings that have no effect, from distinct configs whose curves are identical.

A setting may matter only beside certain others, as momentum does with SGD, or an LSTM's dropout with several layers.
So what one group of trials shows is applied only where the other settings are alike in that respect.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.blocks import Block, Coordinates
from sweeps.spec.space import Choice, Space, is_number
from sweeps.trainers.config import Config

MIN_VALUES_FOR_INTERVAL = 3  # two may only lie on either side of an optimum
MIN_DISTINCT_SCORES = 3  # of a curve that could not coincide by chance

Settings = dict[str, Any]  # by axis


def _get_settings(config: Config, axes: Iterable[str]) -> Settings:
    return {axis: config.value_of(axis) for axis in axes}


def _get_differing_axes(first: Settings, second: Settings) -> set[str]:
    return {axis for axis, value in first.items() if value != second[axis]}


def _get_context(settings: Settings, axis: str) -> str:
    """Return the part of the other settings that could switch `axis` on or off."""

    def as_switch(value: Any) -> Any:
        if not is_number(value):
            return value
        return min(value, 2) if isinstance(value, int) else value != 0

    return json.dumps([as_switch(value) for name, value in settings.items() if name != axis], default=str)


def _get_gradient_norms(trial: Trial) -> tuple[tuple[int, float], ...]:
    return tuple(point for log in trial.logs for point in log.points("grad_norm/total"))


def group_by_curve(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Group the trials that ran to their end by their scores and gradient norms."""
    by_scores: dict[Hashable, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.ending == "completed" and trial.epochs[-1].ended_by != "time_limit":
            by_scores[(trial.cost, *(score for epoch in trial.epochs for score in epoch.val.scores.values()))].append(
                trial
            )
    groups: dict[Hashable, list[Trial]] = defaultdict(list)
    for scores, candidates in by_scores.items():
        for trial in candidates:
            groups[scores, _get_gradient_norms(trial) if len(candidates) > 1 else ()].append(trial)
    return list(groups.values())


@dataclass(frozen=True)
class _Group:
    """Trials with one curve."""

    trials: list[Trial]
    settings: list[Settings]
    axes: set[str]  # in which they differ

    @property
    def is_conclusive(self) -> bool:
        """Whether the curve is more than a plateau, such as an accuracy at chance level."""
        trial = self.trials[0]
        scores = {score for epoch in trial.epochs for score in epoch.val.scores.values()}
        return len(scores) >= MIN_DISTINCT_SCORES or bool(_get_gradient_norms(trial))


class Equivalence:
    """Of one block's configs."""

    def __init__(self, state: State, block: str) -> None:
        self.axes = list(state.sweep.blocks[block])
        self.trials = [trial for trial in state.trials.values() if trial.block == block]
        self.groups: list[_Group] = []
        # A setting that changes no curve may still change another objective, such as the time.
        curves = [] if state.sweep.others else group_by_curve(self.trials)
        for trials in (trials for trials in curves if len(trials) > 1):
            settings = [_get_settings(trial.config, self.axes) for trial in trials]
            axes = set[str]().union(*(_get_differing_axes(settings[0], other) for other in settings))
            others = (
                _get_settings(trial.config, self.axes) for curve in curves if curve is not trials for trial in curve
            )
            is_refuted = any(_get_differing_axes(settings[0], other) <= axes for other in others)
            if axes and not is_refuted:
                self.groups.append(_Group(trials, settings, axes))
        usable = (trial for trial in self.trials if self.groups and trial.ending not in ("failed", "diverged"))
        self._tried = [_get_settings(trial.config, self.axes) for trial in usable]
        self._ineffective_axes = set[str]().union(*(group.axes for group in self.groups))

    def is_redundant(self, config: Config) -> bool:
        """Return whether it differs from a trial's only in values that are known to be equivalent."""
        settings = _get_settings(config, self.axes) if self.groups else {}
        for tried in self._tried:
            axes = _get_differing_axes(tried, settings)
            if axes <= self._ineffective_axes and all(
                self._is_equivalent(tried, axis, settings[axis]) for axis in axes
            ):
                return True
        return False

    def _is_equivalent(self, tried: Settings, axis: str, value: Any) -> bool:
        context = _get_context(tried, axis)
        groups = [
            group
            for group in self.groups
            if axis in group.axes and any(_get_context(settings, axis) == context for settings in group.settings)
        ]
        if len(groups) == 1 and not (groups[0].is_conclusive or tried in groups[0].settings):
            return False
        return any(
            _covers(values, value) and _covers(values, tried[axis])
            for values in ([settings[axis] for settings in group.settings] for group in groups)
        )

    def propose_extremes(self, block: Block) -> Iterator[Coordinates]:
        """Yield the points that show whether such a setting has no effect over its whole range."""
        for group in self.groups:
            point = group.trials[0].created.point
            ends = {axis: _get_extreme_coordinates(block.axes[axis]) for axis in sorted(group.axes)}
            for side in (0, 1) if point.keys() == block.axes.keys() else ():
                yield point | {axis: pair[side] for axis, pair in ends.items() if pair}


def _covers(values: list[Any], value: Any) -> bool:
    is_interval = all(map(is_number, [*values, value])) and len(set(values)) >= MIN_VALUES_FOR_INTERVAL
    return value in values or (is_interval and min(values) <= value <= max(values))


def _get_extreme_coordinates(space: Space) -> tuple[float, float] | None:
    if isinstance(space, Choice) and not space.is_ordered:
        return None
    coordinates = space.coordinates() or [0.0, 1.0]
    return min(coordinates, key=space.at), max(coordinates, key=space.at)


def find_ineffective_settings(state: State) -> list[tuple[list[str], list[Trial]]]:
    """Return their names, with the trials that show it. Each name appears once in its block."""
    findings = []
    for block in state.sweep.blocks:
        named: set[str] = set()
        for group in Equivalence(state, block).groups:
            if axes := group.axes - named:
                findings.append(([axis.partition(".")[2] for axis in sorted(axes)], group.trials))
                named |= axes
    return findings
