"""Finds the weights that a drift or a diffusion depends on, and that an adjoint gives no gradient."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from sweeps.trainers.batches import tensors
from sweeps.trainers.diagnostics.layers import Layers
from sweeps.trainers.reports import Alert
from sweeps.trainers.state.holdings import graph_of, leaves_of
from sweeps.trainers.torch_settings import replaced

CALLS = 16  # that are looked at, of each solve's


@contextlib.contextmanager
def lost_by_adjoints() -> Iterator[set[Tensor]]:
    """Around a backward pass, after which the set is filled.

    An adjoint differentiates the drift there, with respect to the state and to its `adjoint_params`. So whatever the
    drift's graph reaches by another way is lost. That holds for torchsde, torchdiffeq and torchcde.
    """
    grad, lost = torch.autograd.grad, set[Tensor]()
    solves = defaultdict[Any, list[tuple[list[Tensor], list[Any]]]](list)

    def watched(outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        node = torch._C._current_autograd_node()
        if node is not None and "Adjoint" in node.name() and len(solves[node]) < CALLS:
            asked = [get_gradient_edge(one).node for one in tensors(inputs) if one.requires_grad]
            solves[node].append((tensors(outputs), asked))
        return grad(outputs, inputs, *args, **kwargs)

    with replaced(torch.autograd, "grad", watched):
        yield lost
    for calls in solves.values():
        asked = [node for _, nodes in calls for node in nodes]
        lost |= leaves_of(graph_of((one for outputs, _ in calls for one in outputs), short_of=asked))


def warn_of_lost(lost: Collection[Tensor], layers: Layers | None) -> list[Alert]:
    if not (named := layers.named(lost.__contains__) if lost and layers else []):
        return []
    message = (
        f"The solve depends on {', '.join(named)}, but the adjoint passes no gradient back that way. Add what the "
        "drift and the diffusion read, such as an encoder's context, to adjoint_params. sweeps.sdeint needs no list."
    )
    return [Alert("no_gradient", message)]
