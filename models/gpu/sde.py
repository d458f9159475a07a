"""The fused solve in two launches, forward and backward. `sweeps.models.sde.fused.problem` has the formulas.

A program takes `ROWS` rows from the first step to the last, as tiles `[state or width, rows]` that are padded with
zeros. Only the padded sizes are compiled in, so the default search needs two versions of each kernel. The loops are
`while`, since the interpreter takes no `range` whose bound is an argument.
"""

import triton
import triton.language as tl
from torch import Tensor

from sweeps.models.sde.fused.problem import Problem
from sweeps.models.sde.solvers import Scheme

ROWS = 16  # the least that `tl.dot` takes, in each dimension
OPTIONS = {"num_warps": 8, "num_stages": 1}
_SIZES = ["rows", "state", "width", "observations", "every", "stages"]


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    """Triton has none. The form with `exp` loses digits near zero, where a series does not."""
    square = x * x
    series = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
    return tl.where(square < 0.04, series, 1 - 2 / (tl.exp(2 * x) + 1))


@triton.jit
def _product(left: tl.tensor, right: tl.tensor, start: tl.tensor) -> tl.tensor:
    return tl.dot(left, right, start, input_precision="ieee")


@triton.jit
def _read(matrix: tl.tensor, i: tl.tensor, height: tl.tensor, j: tl.tensor, length: tl.tensor) -> tl.tensor:
    """`matrix[i, j]`, where it is `[height, length]`, and zero beyond that. The indices' shapes lay out the tile."""
    return tl.load(matrix + i * length + j, (i < height) & (j < length), other=0.0)


@triton.jit
def _write(
    matrix: tl.tensor, i: tl.tensor, height: tl.tensor, j: tl.tensor, length: tl.tensor, tile: tl.tensor
) -> None:
    tl.store(matrix + i * length + j, tile, (i < height) & (j < length))


@triton.jit(do_not_specialize=[*_SIZES, "keep"])
def solve(
    y0: tl.tensor, inner: tl.tensor, outer: tl.tensor, drift_bias: tl.tensor, slope: tl.tensor,
    diffusion_bias: tl.tensor, dts: tl.tensor, noise: tl.tensor, states: tl.tensor, tape: tl.tensor,
    rows: tl.int32, state: tl.int32, width: tl.int32, observations: tl.int32, every: tl.int32, stages: tl.int32,
    keep: tl.int32, first: tl.float32, second: tl.float32, reach: tl.float32,
    tile_state: tl.constexpr, tile_width: tl.constexpr, tile_rows: tl.constexpr, two_layers: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `states: [observations, state, rows]`, and if asked to `keep` it, `tape: [steps * stages, state, rows]`."""
    across, wide = tl.arange(0, tile_state)[None, :], tl.arange(0, tile_width)[None, :]
    i, j = tl.arange(0, tile_state)[:, None], tl.arange(0, tile_width)[:, None]
    row = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)[None, :]
    y, gate = _read(y0, row, rows, i, state), _read(diffusion_bias, row, rows, i, state)
    bias, slopes = _read(drift_bias, row, rows, j, width), tl.load(slope + i, i < state, other=0.0)
    inward = _read(inner, j, width, across, state)
    if two_layers:
        outward = _read(outer, i, state, wide, width)
    step = 0
    while step < observations * every:
        dt = _read(dts, step // every, observations, row, rows)
        dw = _read(noise, i, state, row, rows) * tl.sqrt(dt)
        point, stage = y, 0
        while stage < stages:
            if keep != 0:
                _write(tape, i, state, row, rows, point)
                tape += state * rows
            hidden = _tanh(_product(inward, point, bias))
            drift = _product(outward, hidden, tl.zeros_like(y)) if two_layers else hidden
            change = drift * dt + tl.sigmoid(slopes * point + gate) * dw
            y += change * tl.where(stage == 0, first, second)
            point += change * reach
            stage += 1
        noise += state * rows
        step += 1
        if step % every == 0:
            _write(states, i, state, row, rows, y)
            states += state * rows


@triton.jit(do_not_specialize=_SIZES)
def pull_back(
    inner: tl.tensor, outer: tl.tensor, drift_bias: tl.tensor, slope: tl.tensor, diffusion_bias: tl.tensor,
    dts: tl.tensor, noise: tl.tensor, tape: tl.tensor, state_grads: tl.tensor,
    y0_grad: tl.tensor, drift_bias_grad: tl.tensor, diffusion_bias_grad: tl.tensor, shares: tl.tensor,
    rows: tl.int32, state: tl.int32, width: tl.int32, observations: tl.int32, every: tl.int32, stages: tl.int32,
    first: tl.float32, second: tl.float32, reach: tl.float32,
    tile_state: tl.constexpr, tile_width: tl.constexpr, tile_rows: tl.constexpr, two_layers: tl.constexpr,
) -> None:  # fmt: skip
    """`shares: [programs, 2 * width + 1, state]` gets each one's part of the gradients of inner, outer' and slope.

    Atomic sums would come out in another order each time, and a step could not be repeated exactly.
    """
    across, wide = tl.arange(0, tile_state)[None, :], tl.arange(0, tile_width)[None, :]
    i, j = tl.arange(0, tile_state)[:, None], tl.arange(0, tile_width)[:, None]
    row = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)[None, :]
    gate, bias = _read(diffusion_bias, row, rows, i, state), _read(drift_bias, row, rows, j, width)
    slopes, plane = tl.load(slope + i, i < state, other=0.0), state.to(tl.int64) * rows
    grad, gate_sum, slope_sum = tl.zeros_like(gate), tl.zeros_like(gate), tl.zeros_like(gate)
    inward, inward_t = _read(inner, j, width, across, state), _read(inner, wide, width, i, state)
    if two_layers:
        outward_t = _read(outer, across, state, j, width)
    bias_sum, inner_sum, outer_t_sum = tl.zeros_like(bias), tl.zeros_like(inward), tl.zeros_like(inward)
    step = observations * every
    while step > 0:
        if step % every == 0:
            grad += _read(state_grads + (step // every - 1) * plane, i, state, row, rows)
        step -= 1
        dt = _read(dts, step // every, observations, row, rows)
        dw = _read(noise + step * plane, i, state, row, rows) * tl.sqrt(dt)
        v, stage = grad * tl.where(stages == 2, second, first), stages
        while stage > 0:
            stage -= 1
            point = _read(tape + (step * stages + stage) * plane, i, state, row, rows)
            hidden, g, u = _tanh(_product(inward, point, bias)), tl.sigmoid(slopes * point + gate), v * dt
            if two_layers:
                outer_t_sum = _product(hidden, tl.trans(u), outer_t_sum)
                a = _product(outward_t, u, tl.zeros_like(bias)) * (1 - hidden * hidden)
            else:
                a = u * (1 - hidden * hidden)
            e = v * dw * g * (1 - g)
            inner_sum = _product(a, tl.trans(point), inner_sum)
            bias_sum, gate_sum, slope_sum = bias_sum + a, gate_sum + e, slope_sum + e * point
            back = _product(inward_t, a, e * slopes)
            grad, v = grad + back, grad * first + back * reach  # v is for the first stage, after the second
    _write(y0_grad, row, rows, i, state, grad)
    _write(drift_bias_grad, row, rows, j, width, bias_sum)
    _write(diffusion_bias_grad, row, rows, i, state, gate_sum)
    shares += tl.program_id(0).to(tl.int64) * (2 * width + 1) * state
    _write(shares, j, width, across, state, inner_sum)
    _write(shares + width * state, j, width, across, state, outer_t_sum)
    tl.store(shares + 2 * width * state + i, tl.sum(slope_sum, 1, keep_dims=True), i < state)


def tiles(state: int, hidden: int) -> dict[str, int]:
    """What is compiled in."""
    tile_state, tile_width = (max(ROWS, triton.next_power_of_2(size)) for size in (state, hidden or state))
    return {"tile_state": tile_state, "tile_width": tile_width, "tile_rows": ROWS, "two_layers": hidden > 0}


def _arguments(problem: Problem, scheme: Scheme) -> dict[str, float]:
    (steps, state, rows), observations = problem.noise.shape, len(problem.dt)
    sizes = rows, state, len(problem.inner), observations, steps // observations, scheme.stages
    return dict(zip(_SIZES, sizes, strict=True)) | scheme._asdict() | tiles(state, problem.outer.shape[1]) | OPTIONS


def forward(problem: Problem, scheme: Scheme, keep: bool) -> tuple[Tensor, Tensor]:
    """The states at the observations, and the tape."""
    (steps, state, rows), y0 = problem.noise.shape, problem.y0
    states = y0.new_empty(len(problem.dt), state, rows)
    tape = y0.new_empty(steps * scheme.stages if keep else 0, state, rows)
    inputs = (part.contiguous() for part in problem)
    solve[(triton.cdiv(rows, ROWS),)](*inputs, states, tape, keep=int(keep), **_arguments(problem, scheme))
    return states, tape


def backward(problem: Problem, scheme: Scheme, tape: Tensor, state_grads: Tensor) -> list[Tensor]:
    y0, (width, state) = problem.y0, problem.inner.shape
    by_row = [y0.new_empty(part.shape) for part in (y0, problem.drift_bias, problem.diffusion_bias)]
    shares = y0.new_empty(triton.cdiv(len(y0), ROWS), 2 * width + 1, state)
    inputs = (part.contiguous() for part in (*problem[1:], tape, state_grads))
    pull_back[(len(shares),)](*inputs, *by_row, shares, **_arguments(problem, scheme))
    inner, outer_t, slope = shares.sum(0).split([width, width, 1])
    return [by_row[0], inner, outer_t.T[:, : problem.outer.shape[1]], by_row[1], slope[0], by_row[2]]
