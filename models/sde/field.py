"""The built-in drift and diffusion, each conditioned on a context before the solve, and the solve's times."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sweeps.models.sde.solvers import NoiseType, SDEType


def _uniform(rows: int, columns: int, gain: float = 1.0) -> nn.Parameter:
    bound = gain * columns**-0.5
    return nn.Parameter(torch.empty(rows, columns).uniform_(-bound, bound))


class Drift(nn.Module):
    """f(y) = outer tanh(inner y + c), or tanh(inner y + c) with no hidden layer; c comes from the context."""

    def __init__(self, state: int, hidden: int, context: int) -> None:
        super().__init__()
        width, gain = (hidden, 1.0) if hidden else (state, 0.3)
        self.inner = _uniform(width, state, gain)
        self.context = _uniform(width, context, gain)
        self.bias = nn.Parameter(torch.zeros(width))
        self.outer = _uniform(state, hidden, 0.3) if hidden else None


class Diffusion(nn.Module):
    """Diagonal: sigmoid(slope * y + c). General: tanh(slope y + c) as a matrix. Additive: tanh(c)."""

    def __init__(self, state: int, context: int, noise: NoiseType, motions: int) -> None:
        super().__init__()
        width = state if noise == "diagonal" else state * motions
        self.context = _uniform(width, context, 0.3)
        self.bias = nn.Parameter(torch.randn(width) * (0.0 if noise == "diagonal" else 0.6 * motions**-0.5))
        # A diagonal entry sees only its own coordinate: Milstein's step and the Ito adjoint
        # assume so, and converge to something else otherwise.
        slopes = {"diagonal": nn.Parameter(0.1 * torch.randn(state)), "general": _uniform(width, state, 0.1)}
        self.slope = slopes.get(noise)


@dataclass(frozen=True)
class Field:
    """The built-in SDE for one batch, in torchsde's terms. `y: [rows, state]`."""

    sde_type: SDEType
    noise_type: NoiseType
    inner: Tensor  # [width, state]
    outer: Tensor | None  # [state, width]
    drift_bias: Tensor  # [rows, width]
    slope: Tensor | None
    diffusion_bias: Tensor  # [rows, state], or [rows, state * motions]

    def f(self, t: Tensor | None, y: Tensor) -> Tensor:
        hidden = torch.addmm(self.drift_bias, y, self.inner.T).tanh()
        return hidden if self.outer is None else nn.functional.linear(hidden, self.outer)

    def g(self, t: Tensor | None, y: Tensor) -> Tensor:
        if self.slope is None:
            return self.diffusion_bias.tanh().view(*y.shape, -1)
        if self.noise_type == "diagonal":
            return torch.addcmul(self.diffusion_bias, self.slope, y).sigmoid()
        return torch.addmm(self.diffusion_bias, y, self.slope.T).tanh().view(*y.shape, -1)

    def parameters(self) -> list[Tensor]:
        tensors = (self.inner, self.outer, self.drift_bias, self.slope, self.diffusion_bias)
        return [tensor for tensor in tensors if tensor is not None]


@dataclass(frozen=True)
class Grid:
    observations: int
    steps: int  # solver steps from one observation to the next
    dt: float | Tensor  # a step's length; `[observations, rows]` where each row has its own times
