"""A caller's model, batch and loss, as an objective. It runs only copies of them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Self, override

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from sweeps.errors import InputError
from sweeps.trainers import batches, results
from sweeps.trainers.isolation.inputs import Inputs
from sweeps.trainers.objective import Losses, MicroBatch, Objective, Scoring
from sweeps.trainers.reports import Evaluation
from sweeps.trainers.state.duplicate import duplicate, host_copy
from sweeps.trainers.state.holdings import graph_of, leaves_of
from sweeps.trainers.state.moving import HOST
from sweeps.trainers.state.snapshot import Snapshot

Loss = Callable[[Any, Any], object]


class Misuse(InputError):
    """Of `check`, and so no finding about the model."""


class UsesEarlierGraph(Misuse):
    def __init__(self) -> None:
        super().__init__(
            "The loss uses a tensor that was computed with gradients before the call. check runs the loss several "
            "times, so compute that tensor within it, or detach it."
        )


class UsesOriginal(Misuse):
    def __init__(self) -> None:
        super().__init__(
            "The loss uses the model that was passed to check, but it is given a copy for each device. "
            "Use its first argument: lambda model, batch: loss_of(model, batch)."
        )


class _AsGiven(nn.Module):
    """Keeps a model in the modes that the caller left it in."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    @override
    def train(self, mode: bool = True) -> Self:
        return self


class OneBatch(Objective):
    runs_user_code = True

    def __init__(self, model: nn.Module, batch: Any, loss: Loss) -> None:
        self.original, self.loss_of = model, loss
        self.on_load: Callable[[Any, list[int]], object] = lambda batch, items: None
        self.batch = Inputs.of(batch, placed=any(not tensor.is_cpu for tensor in batches.tensors(batch)))
        self._first_node = torch.autograd._get_sequence_nr()
        self.items = _items(self.batch.tensors)
        self._gradients: dict[Tensor, Tensor | None] = {}  # of the caller's tensors that the loss reaches
        try:
            self.model = host_copy(model)
        except Exception as error:
            raise InputError(f"check works on copies of the model, and this one cannot be copied: {error}") from error
        if any(map(is_lazy, self.model.parameters())):
            with contextlib.suppress(Exception):  # the first pass meets it again, and reports it
                loss(self.model, self.batch.on(HOST))
                self.model = host_copy(self.model)

    @override
    def build(self) -> nn.Module:
        return _AsGiven(duplicate(self.model))

    @override
    def restore(self, snapshot: Snapshot, device: torch.device) -> nn.Module:
        """Always as the caller gave it."""
        return _AsGiven(duplicate(self.model, device))

    @override
    def body(self, module: Any) -> nn.Module:
        return module.model

    @override
    def training_items(self) -> int:
        return self.items

    @override
    def load(self, module: nn.Module, micro: MicroBatch) -> Any:
        batch = self.batch.cut(self.batch.axis(self.items, slice(1)), micro.rows).on(micro.device)
        self.on_load(batch, micro.own_items.tolist())
        return batch

    @override
    def loss(self, module: Any, batch: Any, micro: MicroBatch) -> Losses:
        loss = results.as_losses(self.loss_of(module.model, batch), "The loss")["loss"]
        originals = set(self.original.parameters())
        nodes = list(graph_of(batches.tensors(loss)))
        if any(node._sequence_nr() < self._first_node for node in nodes):
            raise UsesEarlierGraph
        for leaf in leaves_of(nodes) - set(module.parameters()):
            if leaf in originals:
                raise UsesOriginal
            self._gradients.setdefault(leaf, leaf.grad)
            leaf.grad = None
        return {"loss": loss * (len(micro.own_items) / len(micro.items))}

    @override
    def evaluate(self, module: nn.Module, scoring: Scoring) -> Evaluation | None:
        return None

    @contextlib.contextmanager
    def sparing_the_originals(self) -> Iterator[None]:
        """The loss may have weights of its own, which get their gradients back."""

        def refuse(*_: object) -> None:
            raise UsesOriginal

        with contextlib.ExitStack() as hooks:
            for part in self.original.modules():
                if any(True for _ in part.parameters()) and not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_pre_hook(refuse))
            try:
                yield
            finally:
                for leaf, gradient in self._gradients.items():
                    leaf.grad = gradient


def _items(tensors: list[Tensor]) -> int:
    """The batch's size: of the largest tensor's first two, that which most tensors have. A grid of times has none."""
    grids = {
        len(one)
        for one in tensors
        if one.ndim == 1 and len(one) > 2 and one.is_floating_point() and one.diff().gt(0).all()
    }
    sizes = max(tensors, key=Tensor.numel).shape[:2] if tensors else ()
    return max(sizes, key=lambda size: (size not in grids, sum(size in one.shape for one in tensors)), default=1) or 1
