"""All that training needs to go on: tensors and numbers, with no pickled class."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.trainers.state.portable import dumped, loaded
from sweeps.trainers.state.snapshot import Snapshot


@dataclass
class TrainingState:
    epoch: int = 0
    step: int = 0
    best_epoch: int = 0  # the one that is kept
    best_score: float = math.inf  # the lowest cost so far
    last_gain: int | None = None  # the epoch that had it, if that may be another
    best: Snapshot = field(default_factory=Snapshot)
    latest: Snapshot = field(default_factory=Snapshot)
    optimizer: Mapping[str, Any] = field(default_factory=dict)  # see `Update.state`
    seconds: float = 0.0  # of training, in the epoch that has not ended

    @property
    def epochs_without_gain(self) -> int:
        return self.epoch - (self.last_gain or self.best_epoch)

    def keep(self, scored: Snapshot, cost: float, even_if_worse: bool) -> None:
        """At the end of an epoch."""
        if gained := cost < self.best_score:
            self.best_score, self.last_gain = cost, self.epoch
        if gained or even_if_worse:
            self.best_epoch, self.best = self.epoch, scored

    def dump(self) -> bytes:
        return dumped(vars(self) | {"best": vars(self.best), "latest": vars(self.latest)})

    @staticmethod
    def load(source: bytes | Path) -> "TrainingState":
        stored = loaded(source)
        return TrainingState(**stored | {name: Snapshot(**stored[name]) for name in ("best", "latest")})
