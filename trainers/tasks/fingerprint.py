"""Any item as numbers, and a seeded sample of a split as one sum."""

import itertools
import math
import numbers
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sweeps.models.noise import derive_seed
from sweeps.trainers.batches import named_parts
from sweeps.trainers.reports import Sample
from sweeps.trainers.seeding import seeded
from sweeps.trainers.tasks.items import Items

SAMPLED = 48  # items of a split
MAX_VALUES, MAX_PARTS, MAX_DEPTH = 2048, 256, 4  # of one array, of one container, and of containers in containers
ROUNDING = 1e-5  # of each term
Arrays = list[np.ndarray]  # vectors of float64


def as_arrays(item: object) -> Arrays:
    """One for each of its tensors, texts and lists of numbers. A large one is thinned out."""
    return list(itertools.islice(_arrays(item, MAX_DEPTH), MAX_PARTS))


def _arrays(item: Any, depth: int) -> Iterator[np.ndarray]:
    if isinstance(item, Tensor) and item.layout != torch.strided:
        item = item.to_sparse().coalesce()
        yield from _arrays((item.indices(), item.values()), 1)
    elif isinstance(item, Tensor):
        item = _thinned(item.detach().reshape(-1)).cpu()
        yield (item.real if item.is_complex() else item).to(torch.float64).numpy()
    elif _is_scalar(item):
        yield np.array([_number(item)])
    elif hasattr(item, "__array__") or hasattr(item, "__array_interface__"):  # NumPy's, pandas' or an image
        array = _thinned(np.asarray(item).reshape(-1))
        yield from [array.real.astype(float)] if array.dtype.kind in "biufc" else _arrays(array.tolist(), depth - 1)
    elif depth > 0 and (parts := _parts(item)):
        if isinstance(item, list) and all(map(_is_scalar, parts)):
            yield np.array([_number(part) for part in parts])
        else:
            yield from (array for part in parts for array in _arrays(part, depth - 1))


def _thinned(values: Any, most: int = MAX_VALUES) -> Any:
    return values[:: max(1, -(-len(values) // most))]


def _is_scalar(item: object) -> bool:
    return isinstance(item, numbers.Real | str | bytes)


def _number(scalar: Any) -> float:
    if isinstance(scalar, str | bytes):
        return zlib.crc32(scalar.encode(errors="replace") if isinstance(scalar, str) else scalar) / 2**32
    return float(scalar) if abs(scalar) < 1e300 else 0.0


def _parts(item: Any) -> list[Any]:
    if isinstance(item, list | tuple):
        return list(_thinned(item, MAX_PARTS))
    named = named_parts(item) or getattr(item, "__dict__", {})
    return [named[key] for key in sorted(itertools.islice(named, MAX_PARTS), key=str)]  # its own order may be a set's


def sample_of(items: Items, split: str) -> Sample:
    """Each item is read twice, since a dataset may augment it with a generator of its own."""
    count = len(items)
    drawn = np.random.default_rng(0).choice(count, min(count, SAMPLED), replace=False).tolist()
    with seeded(0):
        first, second = (
            summed(count, [array for n in drawn for array in as_arrays(items.item(n, derive_seed(split, n)))])
            for _ in range(2)
        )
    return first if first == second else Sample(count, None, 0)


def summed(items: int, arrays: Arrays) -> Sample:
    """On a logarithmic scale, so that a column of timestamps does not hide the others."""
    values = np.arcsinh(np.nan_to_num(np.concatenate([[0.0], *arrays]), nan=-1.0, posinf=1e300, neginf=-1e300))
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(values))
    return Sample(items, float((values * weights).sum()), len(values))


def difference(before: Mapping[str, Sample], now: Mapping[str, Sample]) -> str | None:
    """In words. The test split is not always there to compare."""
    for name in (name for name in before if name in now):
        old, new = before[name], now[name]
        if old.items != new.items:
            return f"{name} has {new.items:,} items, and had {old.items:,}"
        if old.total is None or new.total is None:
            continue
        if old.terms != new.terms or abs(old.total - new.total) > ROUNDING * math.sqrt(old.terms):
            return f"{name} has other items"
    return None
