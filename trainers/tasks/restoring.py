"""From a snapshot back to a task's module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from sweeps.trainers.state.snapshot import Snapshot, restore
from sweeps.trainers.tasks.additions import Additions

NEEDS_OPTIMIZERS = "_optimizers_added_to_it"  # set on such a module. Being a plain number, it reaches the checkpoint.


def restore_task(
    build: Callable[[], nn.Module], seed: int, snapshot: Snapshot, device: torch.device, optimizers: Additions
) -> nn.Module:
    """With what its method `optimizers` adds. Those that it holds as attributes are replaced by the given ones."""
    module: Any = restore(build, seed, snapshot, device)
    if snapshot.attributes.get(("", NEEDS_OPTIMIZERS)):
        module.optimizers()
        optimizers.add_to(module)
        snapshot.load_into(module, device)  # it may have reset a counter
    return module
