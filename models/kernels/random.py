"""The numbers of `sweeps.models.philox`, bit for bit. LLVM turns each loop over the columns into vectors."""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy import float32, int32, uint32, uint64
from torch import Tensor

from sweeps.models import philox
from sweeps.models.kernels.arithmetic import polynomial
from sweeps.models.kernels.caching import kernel
from sweeps.models.philox import KEY_STEPS, MULTIPLIERS, ROOT_HALF, ROUNDS

_ATANH, _SINE = (tuple(map(float32, terms)) for terms in (philox.ATANH, philox.SINE))
_ONE, _LOG_QUARTER = float32(1), float32(philox.LOG_QUARTER)


@njit(forceinline=True)
def _words(a: Any, b: Any, stream: int, seed: int) -> Any:
    c, d, low, high = uint32(stream), uint32(stream >> 32), uint32(seed), uint32(seed >> 32)
    for _ in range(ROUNDS):
        first, second = uint64(a) * uint64(MULTIPLIERS[0]), uint64(c) * uint64(MULTIPLIERS[1])
        a, c = uint32(uint32(second >> 32) ^ b ^ low), uint32(uint32(first >> 32) ^ d ^ high)
        b, d = uint32(second), uint32(first)
        low, high = uint32(low + KEY_STEPS[0]), uint32(high + KEY_STEPS[1])
    return a, b, c, d


@njit(forceinline=True)
def _series(terms: Any, x: Any) -> Any:
    return polynomial(terms, x * x) * x


@njit(forceinline=True, error_model="numpy")
def _normals(first: Any, second: Any) -> Any:
    uniform = float32(float32(int32((first >> 8) + 1)) * float32(2.0**-24)).view(int32)
    exponent = int32(int32(uniform - ROOT_HALF) >> 23)
    mantissa = int32(uniform - (exponent << 23)).view(float32)
    radius = np.sqrt(_series(_ATANH, (mantissa - _ONE) / (mantissa + _ONE)) + float32(exponent) * _LOG_QUARTER)
    angle = float32(int32(second >> 8)) * float32(2.0**-23) - _ONE
    complement = (_ONE - abs(angle)) * float32(int32(1 - 2 * int32(second & 1)))
    return _series(_SINE, angle) * radius, _series(_SINE, complement) * radius


@kernel(error_model="numpy")
def _fill(out: Any, seed: int, stream: int, start: int, normal: bool) -> None:
    """`out: [4 * groups, columns]`."""
    columns = out.shape[1]
    bits = np.empty((4, columns), uint32)
    for group in range(len(out) // 4):
        for i in range(columns):
            bits[0, i], bits[1, i], bits[2, i], bits[3, i] = _words(uint32(start + i), uint32(group), stream, seed)
        for k in range(0, 4, 2):
            first, second, one, other = bits[k], bits[k + 1], out[4 * group + k], out[4 * group + k + 1]
            if normal:
                for i in range(columns):
                    one[i], other[i] = _normals(first[i], second[i])
            else:
                for i in range(columns):
                    one[i] = float32(int32(first[i] >> 8)) * float32(2.0**-24)
                    other[i] = float32(int32(second[i] >> 8)) * float32(2.0**-24)


def draw(seed: int | Tensor, stream: int, count: int, columns: range, normal: bool, device: torch.device) -> Tensor:
    out = torch.empty(-(-count // 4) * 4, len(columns), dtype=torch.float32, device=device)
    _fill(out.numpy(), int(seed), stream, columns.start, normal)
    return out[:count]
