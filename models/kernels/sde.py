"""The fused solve. `sweeps.models.sde.fused.problem` has the formulas.

Rows are solved 16 at a time, one in each SIMD lane, from the first step to the last.
Their work then stays in the cache.
For the backward pass, each evaluation of d leaves a record on a tape: y, then h, then dW g (1 - g).
"""

from typing import Any

from numba import njit
from numba.extending import register_jitable

from sweeps.models.kernels.arithmetic import add_outer_products, clear, copy, product, sigmoid, tanh
from sweeps.models.kernels.caching import kernel
from sweeps.models.kernels.simd import WIDTH, prefetch, sqrt, tile, total

SLOTS = 16  # evaluations gathered before their outer products are summed into the weights' gradients


@register_jitable
def record_length(state: int, width: int) -> int:
    """In vectors. It is odd, so that the same part of each record does not fall on the same few cache sets."""
    return (2 * state + width) | 1


def scratch_length(state: int, width: int) -> int:
    """In vectors. The first holds zeros."""
    return (SLOTS + 4) * record_length(state, width)


@njit
def _gather(scratch: Any, at: int, source: Any, first: int) -> None:
    """Lay `source: [rows, n]`, from row `first`, along the lanes from `at`. Missing rows repeat the last."""
    for lane in range(WIDTH):
        for i, value in enumerate(source[min(first + lane, len(source) - 1)]):
            scratch[at + i, lane] = value


@njit
def _scatter(target: Any, first: int, scratch: Any, at: int) -> None:
    for lane in range(min(WIDTH, len(target) - first)):
        for i in range(target.shape[1]):
            target[first + lane, i] = scratch[at + i, lane]


@kernel()
def forward(problem: Any, scheme: Any, states: Any, tape: Any, scratch: Any) -> None:
    """Fill `states: [state, observations, rows]`, and any `tape: [tiles, steps, stages, record, lanes]`."""
    y0, inner, outer, drift_bias, slope, diffusion_bias, dts, noise = problem
    first, second, reach = scheme
    (steps, state, rows), width = noise.shape, len(inner)
    every, stages, length = steps // len(dts), 2 if second else 1, record_length(state, width)
    zeros, y = tile(scratch, 0, 0), tile(scratch, WIDTH, WIDTH)
    zeros[0] = 0.0
    point, drift, gate, bias = y + state, y + 2 * state, y + 3 * state, y + 4 * state
    record = tile(tape, 0, WIDTH) if tape.size else bias + width
    for row in range(0, rows, WIDTH):
        for at, part in ((1, y0), (1 + 3 * state, diffusion_bias), (1 + 4 * state, drift_bias)):  # y, gate and bias
            _gather(scratch, at, part, row)
        for step in range(steps):
            dt, unit = tile(dts, row, rows)[step // every], tile(noise, row, rows) + step * state
            root = sqrt(dt)
            for stage in range(stages):
                source, hidden, sway = point if stage else y, record + state, record + (state + width)
                product(hidden, bias, inner, source)
                for j in range(width):
                    hidden[j] = tanh(hidden[j])
                if outer.size:
                    product(drift, zeros, outer, hidden)
                f = drift if outer.size else hidden
                for i in range(state):
                    prefetch(unit, i + 2 * state)  # too far apart for the CPU to guess
                    here = source[i]
                    g = sigmoid(here * slope[i] + gate[i])
                    shock = g * unit[i] * root
                    change = f[i] * dt + shock
                    record[i], sway[i] = here, shock * (1.0 - g)
                    y[i] += change * (second if stage else first)
                    point[i] = here + change * reach
                record = record + (length if tape.size else 0)
            if (step + 1) % every == 0:
                copy(tile(states, step // every * rows + row, len(dts) * rows), y, state)


@kernel()
def backward(weights: Any, dts: Any, scheme: Any, tape: Any, state_grads: Any, grads: Any, scratch: Any) -> None:
    """Fill `grads`, which start at zero. `inner`, `outer` and the gradient of `outer` are transposed."""
    inner_t, outer_t, slope = weights
    y0_grad, inner_grad, outer_t_grad, drift_bias_grad, slope_grad, diffusion_bias_grad = grads
    first, second, reach = scheme
    (state, width), rows = inner_t.shape, dts.shape[1]
    stages, length = 2 if second else 1, record_length(state, width)
    steps = tape.size // (rows * stages * length)
    every = steps // len(dts)
    zeros, grad = tile(scratch, 0, 0), tile(scratch, WIDTH, WIDTH)
    zeros[0] = 0.0
    slope_sum, gate_sum, bias_sum = grad + state, grad + 2 * state, grad + 3 * state
    v, pulled, slots = bias_sum + width, bias_sum + (width + state), bias_sum + (width + 2 * state)
    record = tile(tape, tape.size, WIDTH)
    for row in range(rows - WIDTH, -1, -WIDTH):
        clear(grad, 3 * state + width)  # and the three sums
        used = 0
        for step in range(steps - 1, -1, -1):
            dt = tile(dts, row, rows)[step // every]
            incoming = tile(state_grads, step // every * rows + row, len(dts) * rows)
            earlier = tile(state_grads, (step // every - 1) * rows + row, len(dts) * rows)
            for i in range(state):
                if (step + 1) % every == 0:
                    prefetch(earlier, i)
                    grad[i] += incoming[i]
                v[i] = grad[i] * (second if second else first)
            for stage in range(stages - 1, -1, -1):
                record = record + -length
                hidden, sway = record + state, record + (state + width)
                u, a = slots + used * length, slots + (used * length + state)
                for i in range(state):
                    u[i] = v[i] * dt
                if outer_t.size:
                    product(a, zeros, outer_t, u)
                before_tanh = a if outer_t.size else u
                for j in range(width):
                    prefetch(hidden, j - 2 * length)
                    a[j] = before_tanh[j] * (1.0 - hidden[j] * hidden[j])
                    bias_sum[j] += a[j]
                product(pulled, zeros, inner_t, a)
                for i in range(state):
                    prefetch(record, i - 2 * length)
                    prefetch(sway, i - 2 * length)
                    e, before = v[i] * sway[i], grad[i]
                    gate_sum[i] += e
                    slope_sum[i] += e * record[i]
                    back = pulled[i] + e * slope[i]
                    grad[i] = before + back
                    v[i] = before * first + back * reach  # for the first stage, after the second
                used += 1
                if used == SLOTS or step == stage == 0:
                    add_outer_products(inner_grad, a, -length, record, length, used)
                    add_outer_products(outer_t_grad, hidden, length, u, -length, used)
                    used = 0
        for at, part in ((1, y0_grad), (1 + 2 * state, diffusion_bias_grad), (1 + 3 * state, drift_bias_grad)):
            _scatter(part, row, scratch, at)  # grad, gate_sum and bias_sum
        for i in range(state):
            slope_grad[i] += total(slope_sum[i])
