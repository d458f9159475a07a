"""One module on one device, and the passes of a step."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from sweeps.models.noise import derive_seed
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.diagnostics.layers import Layers
from sweeps.trainers.group import Group, fewest_rows, micro_batches
from sweeps.trainers.objective import Losses, MicroBatch, Objective, Scoring
from sweeps.trainers.reports import Split
from sweeps.trainers.schedule import Schedule
from sweeps.trainers.seeding import seed_globally
from sweeps.trainers.settings import TrainSettings
from sweeps.trainers.state.holdings import saved_bytes
from sweeps.trainers.state.moving import HOST, move
from sweeps.trainers.state.snapshot import Snapshot
from sweeps.trainers.worker import Worker

Scale = Callable[[Tensor], Tensor]  # of the loss, in mixed precision
Copies = Callable[[torch.device], "Learner"]  # each call gives a fresh one, with the same weights


class Learner:
    saved_bytes: int | None = None  # for the first step's backward pass

    def __init__(
        self, attempt: Attempt, worker: Worker, objective: Objective, group: Group, snapshot: Snapshot | None
    ) -> None:
        """With no snapshot, the module is untrained."""
        self.attempt, self.worker, self.objective, self.group = attempt, worker, objective, group
        self.device = group.device(attempt.device)
        self.settings = TrainSettings(**attempt.config["train"])
        self.precision = "float32" if attempt.changes.full_precision else self.settings.precision
        if snapshot:
            self.module = objective.restore(snapshot, self.device)
        else:
            seed_globally(attempt.seed)
            self.module = objective.build()
        self.attributes = objective.watch(self.module, snapshot.attributes if snapshot else ())
        if not snapshot:
            self._start()
        self.layers = worker.layers = Layers(objective.body(self.module))
        worker.on_device.update({id(weight): weight for weight in self.layers.weights if not weight.is_cpu})
        self.schedule = Schedule(self.settings, objective.training_items(), attempt.seed, objective.runs_user_code)
        self._fewest_rows = fewest_rows(self.module)

    def snapshot(self) -> Snapshot:
        """Rank 0's, since the user's code may have made the ranks differ."""
        return self.group.first(self._own_snapshot()) if self.objective.runs_user_code else self._own_snapshot()

    def _own_snapshot(self) -> Snapshot:
        return Snapshot.of(self.module, self.attributes.changed() if self.attributes else {})

    def backpropagate(self, items: np.ndarray, step: int) -> Losses:
        """Leave the gradient of the whole batch's loss. Returns this rank's share of each loss."""
        shares = self.passes(items, step, scale=None)
        self.exchange(step)
        return shares

    def passes(self, items: np.ndarray, step: int, scale: Scale | None, on_device: Tensor | None = None) -> Losses:
        """Forward and backward, over this rank's share of the batch."""
        self.layers.clear_gradients()
        shares: dict[str, Tensor | float] = {}
        for losses in self.forward(items, step, on_device):
            self.worker.position.mark("backward", step)
            loss = torch.as_tensor(losses["loss"])
            if self.worker.trace:
                self.worker.trace.losses.append(loss)
            if step == 1:
                self.saved_bytes = saved_bytes([loss], self.layers.weights)
            (scale(loss) if scale else loss).backward()
            for name, value in losses.items():
                share = value.detach() if isinstance(value, Tensor) else value
                shares[name] = shares[name] + share if name in shares else share
        return shares or {"loss": 0.0}

    def exchange(self, step: int) -> None:
        self.worker.position.mark("backward", step)
        self.group.sum_gradients(self.layers.weights)
        if self.objective.runs_user_code:
            self.group.take_first_buffers(self.module)

    def forward(self, items: np.ndarray, step: int, on_device: Tensor | None = None) -> Iterator[Losses]:
        """This rank's micro-batches, one by one. Step 0 is the audit's."""
        share = self.group.share(len(items), self._fewest_rows)
        for index, rows in enumerate(micro_batches(share, self.attempt.changes.micro_batch, self._fewest_rows)):
            micro = self.micro(items, step, rows, on_device)
            self.worker.position.mark("data", step)
            batch = self.objective.load(self.module, micro)
            self.worker.position.mark("forward", step)
            self.seed_user_code(step, self.group.rank, *([index] if index else []))
            yield self.objective.loss(self.module, batch, micro)

    def micro(self, items: np.ndarray, step: int, rows: slice, on_device: Tensor | None = None) -> MicroBatch:
        seed, number = self.noise_seed(step), max(1, step)
        progress = number / self.schedule.steps
        return MicroBatch("train", items, rows, seed, number, progress, self.device, self.precision, on_device)

    def noise_seed(self, step: int) -> int:
        return derive_seed(self.attempt.seed, step)

    def scoring(self, split: Split, step: int) -> Scoring:
        self.worker.position.mark("validation", self.worker.position.read().step)
        self.worker.layers = self.layers
        progress = step / self.schedule.steps
        return Scoring(split, step, progress, self.device, self.group, self.attempt.changes.micro_batch)

    def seed_user_code(self, *key: object) -> None:
        if self.objective.runs_user_code:
            seed_globally(derive_seed(self.attempt.seed, *key), devices=self.device.type != "cpu")

    def _start(self) -> None:
        module = self.module
        self._size_lazy_layers(module)
        if self.group.size > 1 and self.objective.runs_user_code:  # it may draw from a generator that we do not seed
            self.snapshot().load_into(module)
        move(module, self.device).train()

    def _size_lazy_layers(self, module: nn.Module) -> None:
        """With a pass on the host, so that they start the same on every rank and device. Eval mode changes least."""
        for training in (False, True):
            if _lazy(module):
                items = np.arange(min(self.objective.training_items(), max(2, self.settings.batch_size)))
                micro = MicroBatch("train", items, slice(0, len(items)), self.attempt.seed, 1, 0.0, HOST)
                batch = self.objective.load(module.train(training), micro)
                seed_globally(derive_seed(self.attempt.seed, "lazy"))
                self.objective.loss(module, batch, micro)
        if name := _lazy(self.objective.body(module)):
            raise ValueError(f"{name} is lazy, and the first batch does not reach it. Give that layer its size.")

    def copies(self, full_precision: bool = False) -> Copies:
        """Of the module as it is now, in training mode and for one rank alone. The CPU's is in full precision."""
        snapshot = self._own_snapshot()
        full_precision |= self.attempt.changes.full_precision

        def copy(device: torch.device) -> Learner:
            changes = replace(self.attempt.changes, full_precision=full_precision or device.type == "cpu")
            attempt = replace(self.attempt, device=device.type, changes=changes)
            learner = Learner(attempt, self.worker, self.objective, self.group.alone(), snapshot)
            learner.module.train()
            return learner

        return copy


def _lazy(module: nn.Module) -> str | None:
    tensors = itertools.chain(module.named_parameters(), module.named_buffers())
    return next((name for name, tensor in tensors if is_lazy(tensor)), None)
