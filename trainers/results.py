"""Checks what a user's `loss` and `evaluate` return."""

import numbers
import re
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from sweeps.trainers.objective import Losses

# How a training script would name a validation score, as in a W&B sweep file.
_SPLIT_PREFIX = re.compile(r"(?:val|valid|validation|eval|dev|test)[_/. -]", re.IGNORECASE)


def as_losses(result: object, call: str) -> Losses:
    losses = as_scalars(result if isinstance(result, Mapping) else {"loss": result}, call)
    if "loss" not in losses:
        raise ValueError(f'{call} returned {", ".join(losses) or "an empty dict"}, but no "loss".')
    return losses


def as_scalars(result: object, call: str) -> dict[str, Tensor | float]:
    if not isinstance(result, Mapping):
        raise TypeError(f'{call} returned {_kind(result)}. Return a dict of scores, like {{"accuracy": 0.9}}.')
    return {str(name): _scalar(value, call, name) for name, value in result.items()}


def _scalar(value: object, call: str, name: object) -> Tensor | float:
    if isinstance(value, Tensor) and value.numel() == 1:
        return value.reshape(()) if value.ndim else value
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f'{call} returned {_kind(value)} for "{name}". Return one number, the mean over the items.')


def _kind(value: object) -> str:
    if isinstance(value, Tensor | np.ndarray):
        return f"shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def name_of(metric: str, scores: Mapping[str, float]) -> str | None:
    """The score that `metric` means: `val_loss` is `loss`, unless there is one of that very name."""
    prefix = _SPLIT_PREFIX.match(metric)
    return next((name for name in (metric, metric[prefix.end() :] if prefix else metric) if name in scores), None)
