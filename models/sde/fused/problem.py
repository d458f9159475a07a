"""The inputs of a fused solve.

One increment is d(y) = f(y) dt + g(y) dW, with h = tanh(inner y + drift_bias), f = outer h (or h itself)
and g = sigmoid(slope * y + diffusion_bias). Pulling a gradient v back through it:

    u = v dt                              outer's gradient gains u h'
    a = (outer' u) (1 - h^2)              inner's gains a y', and drift_bias's gains a
    e = v dW g (1 - g)                    slope's gains e y, and diffusion_bias's gains e
    y's gradient is inner' a + slope e
"""

from typing import NamedTuple

from torch import Tensor


class Problem(NamedTuple):
    """A backend's `backward` returns the gradients of the first six."""

    y0: Tensor  # [rows, state]
    inner: Tensor  # [width, state]
    outer: Tensor  # [state, width], or [state, 0] for a drift of one layer
    drift_bias: Tensor  # [rows, width]
    slope: Tensor  # [state]
    diffusion_bias: Tensor  # [rows, state]
    dt: Tensor  # [observations, rows]
    noise: Tensor  # [all steps, state, rows], of unit variance
