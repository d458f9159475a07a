"""A module's weights, grouped into the layers that norms and faults are reported by."""

import math
import re
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from sweeps.trainers.diagnostics.comparison import as_vector


class Layers:
    """A layer is a module that holds weights itself, or one level of a multi-layer RNN."""

    def __init__(self, root: nn.Module) -> None:
        self.modules = {module: path or "model" for path, module in root.named_modules()}
        self.weights: list[Tensor] = []  # frozen ones too, since they may not stay so
        self.owners: list[str] = []
        for path, weight in root.named_parameters():
            owner, _, name = path.rpartition(".")
            module, level = root.get_submodule(owner), re.search(r"_l(\d+)", name)
            if isinstance(module, nn.RNNBase) and module.num_layers > 1 and level:
                owner = f"{owner}.{level[1]}"
            self.weights.append(weight)
            self.owners.append("model.total" if (owner or name) == "total" else owner or name)
        self._averages = {id(w) for part in self.modules if isinstance(part, AveragedModel) for w in part.parameters()}
        self.size = sum(weight.numel() for weight in self.weights if self._trains(weight))
        if not self.weights:
            raise ValueError(f"{type(root).__name__} has no parameters to train.")

    def _trains(self, weight: Tensor) -> bool:
        return weight.requires_grad and id(weight) not in self._averages

    def named(self, chosen: Callable[[Tensor], bool]) -> list[str]:
        """The layers that have such a weight."""
        return list(dict.fromkeys(name for name, w in zip(self.owners, self.weights, strict=True) if chosen(w)))

    def clear_gradients(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def norms_with(self, losses: Mapping[str, Tensor | float]) -> tuple[dict[str, float], dict[str, float]]:
        """`losses`, and the gradient norm of each layer that is not frozen, brought to the host in one copy."""
        reached = [(name, w.grad) for name, w in zip(self.owners, self.weights, strict=True) if w.grad is not None]
        grads = [grad.coalesce().values() if grad.is_sparse else grad for _, grad in reached]
        values = _to_host([*losses.values(), *(torch._foreach_norm(grads) if grads else ())])
        norms = dict.fromkeys(self.named(self._trains), 0.0)
        for (name, _), norm in zip(reached, values[len(losses) :], strict=True):
            norms[name] = math.hypot(norms.get(name, 0.0), norm)
        return dict(zip(losses, values, strict=False)), norms

    def gradients(self) -> dict[str, Tensor]:
        """Each layer's gradient as one vector on the host."""
        parts: dict[str, list[Tensor]] = {}
        for name, weight in zip(self.owners, self.weights, strict=True):
            parts.setdefault(name, []).append(as_vector(weight.grad, weight))
        return {name: torch.cat(vectors) for name, vectors in parts.items()}

    def last_unreached(self) -> str | None:
        """Where a backward pass that raised had got to, if layers are defined in the order they run."""
        missing = self.named(lambda weight: self._trains(weight) and weight.grad is None)
        return missing[-1] if missing else None


def _to_host(values: list[Tensor | float]) -> list[float]:
    on_device = [value for value in values if isinstance(value, Tensor) and not value.is_cpu]
    copied = iter(torch.stack(on_device).cpu().tolist() if on_device else ())
    return [next(copied) if isinstance(value, Tensor) and not value.is_cpu else float(value) for value in values]
