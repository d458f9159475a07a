"""Finds the epochs whose weights a script has left on disk, from when each file was written."""

import bisect
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sweeps.trainers.scripts.channel import NO_BACKWARD_YET, Save
from sweeps.trainers.scripts.curve import Curve
from sweeps.trainers.scripts.weights_files import MAYBE_WEIGHTS, SURELY_WEIGHTS


@dataclass
class SavedWeights:
    """File names by the index of an epoch."""

    exact: dict[int, str] = field(default_factory=dict)
    later: dict[int, str] = field(default_factory=dict)  # saved after more training, and before the next epoch's score


def find_saved_weights(
    curve: Curve, files: Mapping[Path, str], saves: Sequence[Save], first_backward_time: float
) -> SavedWeights:
    """`files` has the name of each file that the trial wrote, by the path at which it can be read."""
    has_backward = first_backward_time > NO_BACKWARD_YET
    written = sorted((path.stat().st_mtime, path) for path in _select_weights(files, saves))
    save_times = [*(save.time for save in saves), *(modified_time for modified_time, _ in written)]
    start_times = _get_start_times(curve, save_times, has_backward)
    diverged = [*curve.unscored, *filter(None, [curve.not_finite])]
    diverged_times = [moment.backward_time if has_backward else moment.time for moment in diverged]
    saved_weights = SavedWeights()
    for modified_time, path in written:
        if modified_time < first_backward_time:  # such as a cache of the data
            continue
        index = bisect.bisect(start_times, modified_time) - 1
        save = next((save for save in reversed(saves) if save.time <= modified_time), None)
        is_exact, weights_time = True, modified_time
        if has_backward and save and (save.path == path or index < 0 or save.time >= start_times[index]):
            weights_time = save.weights_time
            index = bisect.bisect(start_times, weights_time) - 1
            is_exact = index >= 0 and start_times[index] == weights_time
        if index >= 0 and not any(start_times[index] <= time <= weights_time for time in diverged_times):
            (saved_weights.exact if is_exact else saved_weights.later)[index] = files[path]
    return saved_weights


def _get_start_times(curve: Curve, save_times: list[float], has_backward: bool) -> list[float]:
    """Return the time from which a file is of each epoch."""
    if has_backward:
        return [epoch.moment.backward_time for epoch in curve.epochs]
    times = [epoch.moment.time for epoch in curve.epochs]
    saves_before_logging = save_times and min(save_times) < times[0] and max(save_times) < times[-1]
    return [0.0, *times[:-1]] if saves_before_logging else times


def _select_weights(files: Mapping[Path, str], saves: Sequence[Save]) -> list[Path]:
    holds_weights = {save.path: save.holds_weights for save in saves if save.holds_weights is not None}
    for pattern in (SURELY_WEIGHTS, MAYBE_WEIGHTS):
        if paths := [path for path in files if holds_weights.get(path, pattern.search(path.name))]:
            return list(filter(_is_complete, paths))
    return []


def _is_complete(path: Path) -> bool:
    """Return False for an archive of `torch.save` that a kill has cut short."""
    with path.open("rb") as file:
        signature = file.read(2)
    return bool(signature) and (signature != b"PK" or zipfile.is_zipfile(path))
