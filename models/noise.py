"""Randomness as an input, so that a step is the same on any device and however its batch is split."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sweeps.models import philox
from sweeps.models.kernels import ON_CPU

# Brownian increments are drawn in chunks of about this many numbers, so a solve never holds more.
CHUNK_ELEMENTS = 1 << 19


def derive_seed(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())


def fresh_seed(device: torch.device) -> int | Tensor:
    """From the host's generator, so that it is the same for every device. But a CUDA graph must draw its own."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return torch.randint(1 << 56, (), device=device)
    return int(torch.randint(1 << 56, (), device="cpu"))


@dataclass(frozen=True)
class Noise:
    """One step's random numbers, for some `rows` of its batch. They are drawn on the device where they are used."""

    seed: int | Tensor  # a CUDA graph reads it from the device
    batch: int
    rows: slice = field(default_factory=lambda: slice(None))
    kernels: frozenset[str] = ON_CPU  # those that may draw them

    def dropout_mask(self, layer: int, rate: float, like: Tensor) -> Tensor:
        """A mask for `like: [time, rows, units]`, scaled to keep its mean."""
        uniforms = self._draw(("dropout", layer), len(like), like.shape[2], False, like.device)
        return uniforms.view(like.shape).ge_(rate).div_(1 - rate).to(like)

    def normal(self, key: object, *shape: int, like: Tensor) -> Tensor:
        """Standard normals, `[*shape, rows]`."""
        normals = self._draw(key, math.prod(shape), 1, True, like.device)
        return normals.view(*shape, normals.shape[1]).to(like)

    def by_row(self, *shape: int, like: Tensor) -> Tensor:
        """Standard normals, `[rows, *shape]`."""
        return self.normal("by row", *shape, like=like).movedim(-1, 0).contiguous()

    def _draw(self, key: object, count: int, per_row: int, normal: bool, device: torch.device) -> Tensor:
        start, stop, _ = self.rows.indices(self.batch)
        draw = philox.draw
        if device.type == "cpu" and "numba" in self.kernels:
            from sweeps.models.kernels.random import draw
        elif device.type != "cpu" and "triton_noise" in self.kernels:
            from sweeps.models.gpu.random import draw
        return draw(self.seed, derive_seed(key), count, range(start * per_row, stop * per_row), normal, device)


@dataclass(frozen=True)
class Increments:
    """The unit-variance Brownian increments of one solve. Any chunk can be drawn again at any time."""

    noise: Noise
    steps: int
    motions: int
    paths: int
    mirrored: bool = False  # the second half of the paths takes the first half's noise, negated

    @property
    def chunk_steps(self) -> int:
        return max(1, CHUNK_ELEMENTS // (self.motions * self.paths * self.noise.batch))

    def chunk(self, index: int, like: Tensor, stream: str = "brownian") -> Tensor:
        """`[steps in the chunk, motions, paths * rows]`."""
        steps = min(self.chunk_steps, self.steps - index * self.chunk_steps)
        paths = self.paths // 2 if self.mirrored else self.paths
        draw = self.noise.normal((stream, index), steps, self.motions, paths, like=like)
        return (torch.cat([draw, -draw], dim=2) if self.mirrored else draw).flatten(2)

    def chunks(self, like: Tensor) -> Iterator[Tensor]:
        return (self.chunk(index, like) for index in range(-(-self.steps // self.chunk_steps)))
