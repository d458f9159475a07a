"""What a task's `optimizers` returns: its optimisers, and its schedulers with their intervals."""

from typing import Any, Literal, NamedTuple

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau
from torch.utils._pytree import tree_leaves

from sweeps.models.settings import Values
from sweeps.models.signatures import get_parameters
from sweeps.trainers.refusal import TaskError

Interval = Literal["step", "epoch"]
_FIXED: dict[type, Interval] = {OneCycleLR: "step", CyclicLR: "step", ReduceLROnPlateau: "epoch"}  # by torch's docs


class Scheduled(NamedTuple):
    scheduler: Any
    interval: Interval


def read_optimizers(given: object, default: Interval | None) -> tuple[list[Optimizer], list[Scheduled]]:
    parts = tree_leaves(given, is_leaf=lambda part: isinstance(part, dict) and "scheduler" in part)
    parts = [one for part in parts for one in _apart_from_its_optimizer(part)]
    optimizers = [part for part in parts if isinstance(part, Optimizer)]
    entries = [part if isinstance(part, dict) else {"scheduler": part} for part in parts if part not in optimizers]
    if not optimizers or not all(hasattr(entry["scheduler"], "step") for entry in entries):
        found = ", ".join(type(part).__name__ for part in parts) or "nothing"
        raise TaskError(f"optimizers() must return a list of torch optimisers and schedulers, but gave {found}.")
    for optimizer in optimizers:
        closure = get_parameters(type(optimizer).step).get("closure")
        if closure and closure.default is closure.empty:
            raise TaskError(
                f"optimizers() returned {type(optimizer).__name__}, which needs a closure to work the loss out many "
                "times in a step. A task has one backward pass a step: use an optimiser such as Adam or SGD, "
                "or sweep your training script."
            )
    return optimizers, [_scheduled(entry, default) for entry in entries]


def _apart_from_its_optimizer(part: Any) -> list[Any]:
    if not isinstance(part, dict):
        return [part]
    optimizers = {key: value for key, value in part.items() if isinstance(value, Optimizer)}
    return [*optimizers.values(), {key: value for key, value in part.items() if key not in optimizers}]


def _scheduled(entry: dict[str, Any], default: Interval | None) -> Scheduled:
    scheduler, name = entry["scheduler"], type(entry["scheduler"]).__name__
    fixed = next((interval for kind, interval in _FIXED.items() if isinstance(scheduler, kind)), None)
    interval = entry.get("interval", fixed or default)
    if unknown := entry.keys() - {"scheduler", "interval"}:
        raise TaskError(f'optimizers(): {name} has the keys "scheduler" and "interval", and no "{min(unknown)}".')
    if interval not in ("step", "epoch"):
        raise TaskError(
            f"optimizers() must say when {name} steps. In its place, return "
            '{"scheduler": scheduler, "interval": "epoch"}, or "step" for after each batch.'
        )
    if interval == "step" and isinstance(scheduler, ReduceLROnPlateau):
        raise TaskError(f'optimizers(): {name} follows the validation metric, so its "interval" is "epoch".')
    return Scheduled(scheduler, interval)


def as_settings(optimizers: list[Optimizer], schedulers: list[Scheduled]) -> Values:
    """For the record, in place of those of `train`. Where they differ between groups, a list has each group's."""

    def shared(values: list[Any]) -> Any:
        return values[0] if len(set(values)) == 1 else values

    def by_group(*keys: str) -> Any:
        groups = (group for optimizer in optimizers for group in optimizer.param_groups)
        return shared([next((float(g[key]) for key in keys if g.get(key) is not None), None) for g in groups])

    schedules = [f"{type(scheduler).__name__} by {interval}" for scheduler, interval in schedulers]
    return {
        "optimizer": shared([type(optimizer).__name__.lower() for optimizer in optimizers]),
        "momentum": by_group("momentum"),
        "lr": by_group("max_lr", "initial_lr", "lr"),
        "schedule": shared(schedules or ["constant"]),
        "warmup": None,
        "weight_decay": by_group("weight_decay"),
    }
