"""Numba kernels for the CPU. Only the modules in this folder import Numba, and only when a model needs them.

Each kernel is only ever called with one signature. Numba's disk cache replaces whole files, so workers
that compile together write the same entry and cannot mix up its index.
"""

from importlib.util import find_spec

import numpy as np
from torch import Tensor

# What a model uses unless it is told otherwise. Without Numba, torch operations do the same work.
ON_CPU = frozenset({"numba"} if find_spec("numba") else ())


def arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    """Contiguous arrays, inside an autograd function. Each shares its tensor's memory, if that is contiguous."""
    return tuple(tensor.contiguous().numpy() for tensor in tensors)
