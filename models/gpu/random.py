"""The numbers of `sweeps.models.philox`, bit for bit, in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sweeps.models import philox

BLOCK = 256
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}  # a fused multiply-add rounds once, where the others round twice
_ATANH, _SINE = tl.constexpr(philox.ATANH), tl.constexpr(philox.SINE)
_ROOT_HALF, _LOG_QUARTER = tl.constexpr(philox.ROOT_HALF), tl.constexpr(philox.LOG_QUARTER)


@triton.jit
def _series(terms: tl.constexpr, count: tl.constexpr, x: tl.tensor) -> tl.tensor:
    square = x * x
    value = square * terms[0] + terms[1]
    for index in tl.static_range(2, count):
        value = value * square + terms[index]
    return value * x


@triton.jit
def _pair(first: tl.tensor, second: tl.tensor, normal: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    one, other = (first >> 8).to(tl.float32) * 2.0**-24, (second >> 8).to(tl.float32) * 2.0**-24
    if normal != 0:
        uniform = (one + 2.0**-24).to(tl.int32, bitcast=True)
        exponent = (uniform - _ROOT_HALF) >> 23
        mantissa = (uniform - (exponent << 23)).to(tl.float32, bitcast=True)
        ratio = tl.div_rn(mantissa - 1, mantissa + 1)
        radius = tl.sqrt_rn(_series(_ATANH, 5, ratio) + exponent.to(tl.float32) * _LOG_QUARTER)
        angle = other * 2 - 1
        complement = (1 - tl.abs(angle)) * (1 - 2 * (second & 1).to(tl.float32))
        one, other = _series(_SINE, 6, angle) * radius, _series(_SINE, 6, complement) * radius
    return one, other


@triton.jit(do_not_specialize=["stream", "start", "columns", "size", "normal"])
def fill(
    out: tl.tensor,
    seed: tl.tensor,
    stream: tl.int64,
    start: tl.int64,
    columns: tl.int64,
    size: tl.int64,
    normal: tl.int32,
    block: tl.constexpr,
) -> None:
    """`out: [groups, 4, columns]`, and `size` is groups times columns."""
    place = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    group, column = place // columns, place % columns
    streams = tl.zeros_like(place) + stream
    a, b, c, d = tl.philox(
        tl.load(seed),
        (start + column).to(tl.uint32),
        group.to(tl.uint32),
        streams.to(tl.uint32),
        (streams >> 32).to(tl.uint32),
    )
    at, inside = out + 4 * group * columns + column, place < size
    first, second = _pair(a, b, normal)
    third, fourth = _pair(c, d, normal)
    tl.store(at, first, inside)
    tl.store(at + columns, second, inside)
    tl.store(at + 2 * columns, third, inside)
    tl.store(at + 3 * columns, fourth, inside)


def draw(seed: int | Tensor, stream: int, count: int, columns: range, normal: bool, device: torch.device) -> Tensor:
    groups = triton.cdiv(count, 4)
    out, size = torch.empty(4 * groups, len(columns), dtype=torch.float32, device=device), groups * len(columns)
    key = seed if isinstance(seed, Tensor) else torch.full((), seed, dtype=torch.int64, device=device)
    fill[(triton.cdiv(size, BLOCK),)](
        out, key, stream, columns.start, len(columns), size, int(normal), BLOCK, **OPTIONS
    )
    return out[:count]
