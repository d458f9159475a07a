"""What a step's number decides: its items and its learning rate."""

import math
from functools import lru_cache

import numpy as np

from sweeps.models.noise import derive_seed
from sweeps.trainers.settings import TrainSettings

_CHUNK = 64  # steps shuffled in one go


class Schedule:
    """Steps are counted from 1. With `paired`, a last batch is never a single item, which BatchNorm refuses."""

    def __init__(self, settings: TrainSettings, items: int, seed: int, paired: bool = False) -> None:
        self.settings, self.items, self.seed = settings, items, seed
        size = settings.batch_size
        self._whole_pass = -(-items // size)
        self._lone = paired and items > size > 1 and items % size == 1
        if self._lone and size == 2:  # the batch before has no item to spare, so it takes this one
            self._whole_pass -= 1
        self.epoch_steps = min(self._whole_pass, settings.steps_per_epoch or self._whole_pass)
        self.steps = self.epoch_steps * settings.epochs

    def batch(self, step: int) -> np.ndarray:
        if not self.settings.shuffle:  # after an epoch that ends early, the next goes on from there
            place = (step - 1) % self._whole_pass
            return np.arange(self._start(place), self._start(place + 1))
        epoch, place = divmod(step - 1, self.epoch_steps)
        first = place - place % _CHUNK
        start, stop = self._start(first), self._start(first + _CHUNK)
        order = shuffled(start, stop, self.items, derive_seed(self.seed, epoch))
        return order[self._start(place) - start : self._start(place + 1) - start]

    def _start(self, place: int) -> int:
        """Of that batch, among an epoch's items."""
        if place >= self._whole_pass:
            return self.items
        start = place * self.settings.batch_size
        return start - 1 if self._lone and start == self.items - 1 else start

    def learning_rate(self, step: int) -> float:
        rising = int(self.settings.warmup * self.steps)
        if step <= rising:
            return self.settings.lr * step / rising
        done = (step - 1 - rising) / (self.steps - rising)
        decay = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}
        return self.settings.lr * decay[self.settings.schedule]


@lru_cache(maxsize=1)
def shuffled(start: int, stop: int, count: int, seed: int) -> np.ndarray:
    """Places `start:stop` of a random permutation of `range(count)`, which is never held whole.

    A Feistel network permutes the numbers below a power of four. Applying it again to any result
    that is too large ("cycle walking") permutes the numbers below `count`.
    """
    half = max(2, (count.bit_length() + 1) // 2)
    tables = np.random.default_rng(seed).integers(1 << half, size=(4, 1 << half))
    numbers = np.arange(start, stop)
    pending = np.arange(len(numbers))
    while len(pending):
        left, right = numbers[pending] >> half, numbers[pending] & ((1 << half) - 1)
        for table in tables:
            left, right = right, left ^ table[right]
        numbers[pending] = (left << half) | right
        pending = pending[numbers[pending] >= count]
    return numbers
