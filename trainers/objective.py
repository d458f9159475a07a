"""What the loop asks of the thing that it trains. Ranks, checkpoints and triage see nothing else."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sweeps.trainers.group import Group
from sweeps.trainers.optimizers import Interval
from sweeps.trainers.reports import Evaluation, Fingerprint, LeftByData, Split
from sweeps.trainers.state.attributes import Key, Watch
from sweeps.trainers.state.snapshot import Snapshot

Losses = Mapping[str, Tensor | float]  # scalars; the one named "loss" is minimised
Contest = Callable[[bool], str | None]  # tries a kernel, and times it if told to; gives the objection, if there is one


@dataclass(frozen=True)
class MicroBatch:
    """Some rows of a batch, which one rank takes in one pass."""

    split: Split
    items: np.ndarray  # the whole batch's, by number
    rows: slice
    seed: int  # the same for every micro-batch of the batch
    step: int
    progress: float
    device: torch.device
    precision: str = "float32"
    on_device: Tensor | None = None  # for a CUDA graph: the seed and then the items, to be read from there alone

    @property
    def own_items(self) -> np.ndarray:
        return self.items[self.rows]

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self.precision == "float32":
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, getattr(torch, self.precision))


@dataclass(frozen=True)
class Scoring:
    split: Split
    step: int  # the last one that these weights took
    progress: float
    device: torch.device
    group: Group  # the ranks that share the work
    micro_batch: int | None = None
    first_items: int | None = None  # if it is of these alone
    batch_size: int | None = None  # in place of the trial's
    draws: int = 0  # another number gives other draws


class Objective(Protocol):
    """What one attempt trains, on one rank. What has a default is optional."""

    runs_user_code: bool
    engine: str | None = None  # what solves the module, once it is built
    fuses: bool = False  # Adam, which is faster, but rounds otherwise than in a plain loop
    wants_graphs: bool = False
    default_interval: Interval | None = None  # of a scheduler that names none

    def build(self) -> nn.Module:
        """Untrained, on the host. The global generators have been seeded."""

    def restore(self, snapshot: Snapshot, device: torch.device) -> nn.Module:
        """By way of `snapshot.restore`."""

    def training_items(self) -> int:
        """Asked once a module has been built or restored."""

    def load(self, module: nn.Module, micro: MicroBatch) -> Any:
        """The micro-batch's items as a batch, on its device."""

    def loss(self, module: nn.Module, batch: Any, micro: MicroBatch) -> Losses:
        """The micro-batch's share of the whole batch's loss, so that they add up to it."""

    def evaluate(self, module: nn.Module, scoring: Scoring) -> Evaluation | None:
        """The same on all of the group's ranks, and None if there is no such split."""

    def body(self, module: nn.Module) -> nn.Module:
        """The part whose names label the layers."""
        return module

    def optimizers(self, module: nn.Module) -> object:
        """Optimisers and schedulers, or None for those of the `train` settings."""
        return None

    def after_step(self, module: nn.Module, micro: MicroBatch) -> None:
        return None

    def news_of_data(self) -> list[Fingerprint | LeftByData]:
        """For the driver to keep, once a module has been built."""
        return []

    def watch(self, module: nn.Module, restored: Collection[Key]) -> Watch | None:
        """Of its state outside the `state_dict`, if it may have any."""
        return Watch(module, restored=restored) if self.runs_user_code else None

    def kernel_contests(self, module: nn.Module, device: torch.device) -> dict[str, Contest]:
        """Our own kernels that could serve it there, by name."""
        return {}

    def use_kernels(self, module: nn.Module, kernels: frozenset[str]) -> None:
        """In this module, and in those that are built later."""
        return

    def graph_obstacle(self, device: torch.device) -> str | None:
        """Why a step cannot be captured there, if it cannot."""
        return None
