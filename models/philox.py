"""Philox4x32-10 (Salmon et al. 2011) in torch operations. `kernels.random` and `gpu.random` draw the same bits faster.

A draw is a table `[count, columns]`. Rows 4q to 4q + 3 of column c come from the counter (c, q, stream) under the
seed, so any columns can be drawn alone. Normals are Box-Muller's. Their logarithm and sine are series in correctly
rounded operations, with none fused, since each device's own functions round in their own way.
"""

import math

import torch
from torch import Tensor

ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
WORD = 0xFFFFFFFF
ROOT_HALF = 0x3F3504F3  # the bits of sqrt(1 / 2)

# Taylor series in the square of x, highest power first: -4 atanh(x) / x, and sin(x pi / 2) / x.
ATANH = tuple(-4 / n for n in (9, 7, 5, 3, 1))
SINE = tuple((-1) ** n * (math.pi / 2) ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(5, -1, -1))
LOG_QUARTER = math.log(1 / 4)


def words(counter: tuple[Tensor, Tensor, int, int], seed: int | Tensor) -> list[Tensor]:
    """Four 32-bit words for each counter, held in int64."""
    a, b, c, d = counter
    low, high = seed & WORD, seed >> 32
    for turn in range(ROUNDS):
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a = ((second >> 32) ^ b ^ (low + turn * KEY_STEPS[0])) & WORD
        c = ((first >> 32) ^ d ^ (high + turn * KEY_STEPS[1])) & WORD  # type: ignore[assignment]
        b, d = second & WORD, first  # type: ignore[assignment]
    return [a, b, c, d & WORD]  # type: ignore[list-item]


def draw(seed: int | Tensor, stream: int, count: int, columns: range, normal: bool, device: torch.device) -> Tensor:
    """Standard normals, or uniforms in [0, 1), as float32 `[count, columns]`. `seed` and `stream` are under 2^63."""
    places = torch.arange(columns.start, columns.stop, device=device)
    groups = torch.arange(-(-count // 4), device=device).unsqueeze(1)
    bits = torch.stack(words((places, groups, stream & WORD, stream >> 32), seed), dim=1)
    numbers = _normals(*bits.unflatten(1, (2, 2)).unbind(2)) if normal else (bits >> 8).float() * 2.0**-24
    return numbers.flatten(0, -2)[:count]


def _series(terms: tuple[float, ...], x: Tensor) -> Tensor:
    square = x * x
    value = square * terms[0] + terms[1]
    for term in terms[2:]:
        value = value * square + term
    return value * x


def _normals(first: Tensor, second: Tensor) -> Tensor:
    """Two from each pair of words, `[..., 2, columns]`."""
    uniform = (((first >> 8) + 1).float() * 2.0**-24).view(torch.int32)
    exponent = (uniform - ROOT_HALF) >> 23
    mantissa = (uniform - (exponent << 23)).view(torch.float32)
    square = _series(ATANH, (mantissa - 1) / (mantissa + 1)) + exponent.float() * LOG_QUARTER
    radius = (square if square.is_mps else square.double()).sqrt().float()  # MKL's float32 root can be a bit off
    angle = (second >> 8).float() * 2.0**-23 - 1  # in right angles. The lowest bit chooses the half of the circle.
    complement = (1 - angle.abs()) * (1 - 2 * (second & 1)).float()
    return _series(SINE, torch.stack([angle, complement], dim=-2)) * radius.unsqueeze(-2)
