"""Compiles a kernel, and keeps the result on disk where there is a place for it."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # neither the installation nor the home can be written
            return njit(nogil=True, **options)(function)

    return compiled
