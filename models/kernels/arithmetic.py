"""Activations and matrix products on vectors and tiles."""

from typing import Any

from llvmlite.binding import get_host_cpu_features
from numba import njit

from sweeps.models.kernels.simd import at_least, at_most, registers, total

# Sums that a product keeps at once: enough to hide the adder's latency, and few enough for the registers.
BLOCK = 8 if get_host_cpu_features().get("avx512f") else 4

# tanh(x) = x p(x^2) / q(x^2) to a relative 2e-7 on [-8, 8]: a minimax fit.
_P = (1.14751484e-05, 0.00295581094, 0.129303578, 1.0)
_Q = (2.47324369e-07, 0.000239315383, 0.0238357986, 0.46263612, 1.0)


@njit(forceinline=True)
def polynomial(terms: Any, x: Any) -> Any:
    """`terms` has the highest power first."""
    value = x * terms[0] + terms[1]
    for index in range(2, len(terms)):
        value = value * x + terms[index]
    return value


@njit(forceinline=True)
def tanh(x: Any) -> Any:
    x = at_least(at_most(x, 8.0), -8.0)
    return x * polynomial(_P, x * x) / polynomial(_Q, x * x)


@njit(forceinline=True)
def sigmoid(x: Any) -> Any:
    return tanh(x * 0.5) * 0.5 + 0.5


@njit(forceinline=True)
def copy(target: Any, source: Any, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@njit(forceinline=True)
def clear(target: Any, count: int) -> None:
    for index in range(count):
        target[index] = 0.0


@njit(forceinline=True)
def product(out: Any, start: Any, matrix: Any, x: Any) -> None:
    """out = start + matrix @ x, where `matrix` is an array and the rest are tiles."""
    rows, columns = matrix.shape
    sums = registers(BLOCK)
    for block in range(rows // BLOCK):
        j = block * BLOCK
        copy(sums, start + j, BLOCK)
        for i in range(columns):
            value = x[i]
            for k in range(BLOCK):
                sums[k] += value * matrix[j + k, i]
        copy(out + j, sums, BLOCK)
    for j in range(rows - rows % BLOCK, rows):
        one = start[j]
        for i in range(columns):
            one += x[i] * matrix[j, i]
        out[j] = one


@njit
def add_outer_products(out: Any, left: Any, left_step: int, right: Any, right_step: int, count: int) -> None:
    """out[j, i] += left[j] . right[i], summed over the lanes and over `count` pairs of tiles, a step apart."""
    rows, columns = out.shape
    sums = registers(BLOCK)
    for j in range(0, rows, BLOCK // 2):
        for i in range(0, columns, 2):
            clear(sums, BLOCK)
            for pair in range(count):
                # A block that overhangs the edge repeats the last row or column, and drops those sums.
                x0, x1 = right[pair * right_step + i], right[pair * right_step + min(i + 1, columns - 1)]
                for k in range(BLOCK // 2):
                    value = left[pair * left_step + min(j + k, rows - 1)]
                    sums[2 * k] += value * x0
                    sums[2 * k + 1] += value * x1
            for k in range(BLOCK):
                if j + k // 2 < rows and i + k % 2 < columns:
                    out[j + k // 2, i + k % 2] += total(sums[k])
