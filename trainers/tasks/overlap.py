"""Whether a split that `data(split)` gave repeats the draws of the training split.

Every call starts from one seed, so that one random split agrees between calls. Two separate draws then start alike too.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sweeps.models.noise import derive_seed
from sweeps.trainers.seeding import seeded
from sweeps.trainers.tasks.fingerprint import Arrays, as_arrays
from sweeps.trainers.tasks.items import Items

FIRST, ANYWHERE = 128, 2048  # items that are read: a split's first, and more from all over it
SECONDS = 0.15  # for the latter
MAX_COLUMNS = 64
FEW = 0.05  # the share of inputs that come once, where there are only a few possible ones


@dataclass(frozen=True)
class _Read:
    items: list[Arrays]
    count: int  # of the whole split

    def column(self, leaf: int) -> list[np.ndarray]:
        return [item[leaf] for item in self.items if leaf < len(item)]

    def counts(self, leaf: int) -> Counter[bytes]:
        return Counter(array.tobytes() for array in self.column(leaf))


def repeats_draws(
    train: Items, other: Items, redrawn: Callable[[], Items] | None, one_draw: bool, may_be_equal: bool = False
) -> bool:
    """`redrawn` gives the other split from another seed, if it drew anything from ours.

    `one_draw` says that both calls drew the very same numbers, so that only equal items are to be feared.
    `may_be_equal` allows the same items, if our seed is not the cause.
    """
    known, read = _read(train, "train"), _read(other, "other")
    if not known.items[0]:
        return False
    # The inputs are the item's largest part, and of several the most varied.
    inputs = max(range(len(known.items[0])), key=lambda leaf: (known.items[0][leaf].size, len(known.counts(leaf))))
    if list(known.counts(inputs).values()).count(1) <= FEW * len(known.items):
        return False  # any draw would overlap, and a model cannot tell one item from its twins

    def alike(split: _Read) -> bool:
        return _shares_inputs(known, split, inputs, most=one_draw) or (not one_draw and _in_step(known, split))

    if redrawn and alike(read) and not alike(_read(redrawn(), "other")):
        return True
    return not may_be_equal and _shares_inputs(known, read, inputs, most=True) and _looks_drawn(known.column(inputs))


def _read(items: Items, name: str) -> _Read:
    first = min(len(items), FIRST)
    later = first + np.random.default_rng(0).choice(len(items) - first, min(len(items) - first, ANYWHERE), False)
    with seeded(0):
        found = [as_arrays(items.item(number, derive_seed(name, number))) for number in range(first)]
        deadline = time.monotonic() + SECONDS
        for number in later.tolist():
            if time.monotonic() > deadline:
                break
            found.append(as_arrays(items.item(number, derive_seed(name, number))))
    return _Read(found, len(items))


def _shares_inputs(train: _Read, other: _Read, leaf: int, most: bool) -> bool:
    """Far more than training's own duplicates would explain, and perhaps `most` of one split's."""
    ours, theirs = train.counts(leaf), other.counts(leaf)
    shared = sum(ours[value] == 1 for value in theirs)
    by_chance = len(other.items) * 2 * list(ours.values()).count(2) / len(train.items)  # Good and Turing's estimate
    if_all = len(other.items) * len(train.items) / max(train.count, other.count)
    return shared >= max(4 + 5 * by_chance, if_all / 2 if most else 0)


def _in_step(train: _Read, other: _Read) -> bool:
    """Some value is high or low in the same items of both, as the same draws are however each split was scaled."""
    pairs = list(zip(train.items[:FIRST], other.items[:FIRST], strict=False))
    if len(pairs) < 3:
        return False
    for leaf in range(min(len(item) for pair in pairs for item in pair)):
        width = min(MAX_COLUMNS, *(item[leaf].size for pair in pairs for item in pair))
        values = np.array([[item[leaf][:width] for item in pair] for pair in pairs])  # [items, 2, columns]
        values = np.concatenate([values[1:], np.diff(values, axis=0)], axis=2)  # a random walk's draws are its steps
        high = values > np.median(values, axis=0)
        # Like a coin's throws. Two trends would agree too.
        balanced = ((abs(high.mean(0) - 0.5) <= 0.15) & ((high[1:] != high[:-1]).mean(0) >= 0.3)).all(0)
        agreeing = (high[:, 0] == high[:, 1]).mean(0)
        if (balanced & (agreeing >= max(0.85, 0.5 + 3 / len(pairs) ** 0.5))).any():  # six deviations above chance
            return True
    return False


def _looks_drawn(inputs: list[np.ndarray]) -> bool:
    """Splits may well share a grid of points, a table of whole numbers, or the numbers of their items."""
    values = np.concatenate(inputs)
    steps = np.diff([array[0] for array in inputs[:FIRST] if array.size])
    return bool((values % 1).any()) and not np.allclose(steps, np.median(steps), rtol=1e-2)
