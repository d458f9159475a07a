"""From gradients to new weights: the optimisers and their schedulers, clipping, and the loss scale."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sweeps.trainers.devices import has_graphs
from sweeps.trainers.learner import Learner
from sweeps.trainers.optimizers import as_settings, read_optimizers
from sweeps.trainers.reports import Alert
from sweeps.trainers.settings import MOMENTA, TrainSettings
from sweeps.trainers.state.portable import pack, unpack

_BY_DEVICE = ("fused", "foreach", "capturable")  # a checkpoint may come from a device that had others
_UNSCALED_BY_TORCH = (torch.float32, torch.float64)  # not bfloat16 or complex: pytorch#127176, #58228


def needs_scaler(precision: str, device: str, module: nn.Module) -> bool:
    """cuDNN runs an RNN in float16 even when autocast was asked for bfloat16."""
    on_cudnn = device == "cuda" and torch.backends.cudnn.enabled
    has_rnn = any(isinstance(part, nn.RNNBase) for part in module.modules())
    return precision == "float16" or (precision == "bfloat16" and on_cudnn and has_rnn)


@cache
def _plain(kind: type[Optimizer]) -> Any:
    """The same optimiser, less its guards against torch's compiler. Those import it, which takes two seconds."""
    guarded = ("add_param_group", "state_dict", "load_state_dict", "step")
    return type(kind.__name__, (kind,), {name: _unguarded(getattr(kind, name)) for name in guarded})


def _unguarded(method: Callable[..., Any]) -> Callable[..., Any]:
    return torch.no_grad()(inspect.unwrap(method))


def _optimizer(settings: TrainSettings, weights: list[Tensor], fuse: bool) -> Optimizer:
    shared: Any = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.optimizer in MOMENTA:
        momentum = MOMENTA[settings.optimizer] if settings.momentum is None else settings.momentum
        kind = torch.optim.SGD if settings.optimizer == "sgd" else torch.optim.RMSprop
        return _plain(kind)(weights, momentum=momentum, **shared)
    if fuse and all((weight.is_cpu or has_graphs(weight.device)) and not weight.is_complex() for weight in weights):
        shared["fused"] = True
    return _plain(torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(weights, **shared)


class Update:
    def __init__(self, learner: Learner) -> None:
        self.settings, self.layers, self.device = learner.settings, learner.layers, learner.device
        given = learner.objective.optimizers(learner.module)
        self.from_settings = given is None
        if given is None:
            # Frozen weights are included: they have no gradient, and so are passed over, until they are unfrozen.
            given = _optimizer(self.settings, self.layers.weights, learner.objective.fuses)
        self.optimizers, self.schedulers = read_optimizers(given, learner.objective.default_interval)
        self.own_settings = {} if self.from_settings else as_settings(self.optimizers, self.schedulers)
        scaled = needs_scaler(learner.precision, self.device.type, learner.module)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=scaled)
        self.scaler.scale(torch.zeros((), device=self.device))  # which starts it, also on a rank with no rows
        # The scaler unscales by optimiser. This one never steps, and has each weight that CUDA's kernel takes.
        self._stand_in = torch.zeros((), dtype=torch.float32, device=self.device)
        taken = [weight for weight in self.layers.weights if weight.dtype in _UNSCALED_BY_TORCH]
        self._unscaled_by_torch = _plain(torch.optim.SGD)([*taken, self._stand_in])

    @torch.no_grad()
    def unscale(self) -> None:
        if not self.scaler.is_enabled():
            return
        others = [grad for grad in self._gradients() if grad.dtype not in _UNSCALED_BY_TORCH]
        inverse = self.scaler.scale(torch.ones_like(self._stand_in)).reciprocal() if others else 1.0
        # Through the stand-in, the scaler learns of their overflow too.
        sums = (grad.mul_(inverse).abs().sum().float() for grad in others)
        self._stand_in.grad = sum(sums, torch.zeros_like(self._stand_in))
        self.scaler.unscale_(self._unscaled_by_torch)

    def rates(self) -> dict[str, float]:
        """Each group's, in the step just taken."""
        if self.from_settings:
            return {"lr": self.optimizers[0].param_groups[0]["lr"]}
        rates = [group.get("lr") for optimizer in self.optimizers for group in optimizer.param_groups]
        return {f"lr_{n}" if n > 1 else "lr": float(rate) for n, rate in enumerate(rates, 1) if rate is not None}

    @torch.no_grad()
    def apply(self, learning_rate: float, norm: float) -> None:
        """The gradients are unscaled and finite, and `norm` is their total."""
        if self.from_settings:
            self.optimizers[0].param_groups[0]["lr"] = learning_rate
            for weight in self.layers.weights:
                if weight.grad is not None and weight.grad.is_sparse:  # which Adam refuses
                    weight.grad = weight.grad.to_dense()
        if (factor := self.clipping(norm)) < 1:
            torch._foreach_mul_(self._gradients(), factor)
        for optimizer in self.optimizers:
            optimizer.step()
        self.scaler.update()

    @torch.no_grad()
    def apply_from_device(self, learning_rate: Tensor, factor: Tensor) -> None:
        """The same for a `fused` optimiser, with nothing read on the host. The loss scale is left to the caller."""
        (optimizer,) = self.optimizers
        (group,) = optimizer.param_groups
        before = dict(group)
        group.update(lr=learning_rate, capturable=True)
        torch._foreach_mul_(self._gradients(), factor)
        with warnings.catch_warnings(action="ignore"):  # of being capturable, and not yet captured
            optimizer.step()
        group.update(before)

    @property
    def fused(self) -> bool:
        return self.from_settings and bool(self.optimizers[0].defaults.get("fused"))

    def clipping(self, norm: float) -> float:
        return self.settings.clip / norm if self.settings.clip and norm > self.settings.clip else 1.0

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.layers.weights if weight.grad is not None]

    def skip_overflow(self) -> bool:
        """Lower the loss scale and drop this step, if the scale can be what overflowed."""
        before = self.scaler.get_scale()
        self.scaler.update()
        return self.scaler.get_scale() < before and before > 1

    def end_step(self) -> None:
        for scheduler, interval in self.schedulers:
            if interval == "step":
                scheduler.step()

    def end_epoch(self, score: float) -> None:
        for scheduler, interval in self.schedulers:
            if interval == "epoch":
                scheduler.step(*([score] if isinstance(scheduler, ReduceLROnPlateau) else []))

    def alerts(self) -> list[Alert]:
        """From the gradients of the step just taken."""
        held = {id(w) for optimizer in self.optimizers for group in optimizer.param_groups for w in group["params"]}
        left = self.layers.named(lambda weight: weight.grad is not None and id(weight) not in held)
        message = f"No optimiser holds {', '.join(left)}, which has a gradient and so never trains."
        return [Alert("not_optimized", f"{message} Frozen weights belong in `optimizers` too.")] if left else []

    def state(self) -> Mapping[str, Any]:
        places = {id(weight): place for place, weight in enumerate(self.layers.weights)}
        state = {
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "groups": [[[places.get(id(w)) for w in g["params"]] for g in one.param_groups] for one in self.optimizers],
            "schedulers": [scheduler.state_dict() for scheduler, _ in self.schedulers],
            "scaler": self.scaler.state_dict(),
            "trainable": [weight.requires_grad for weight in self.layers.weights],
        }
        return pack(state, "an optimiser or a scheduler")

    def restore(self, packed: Mapping[str, Any]) -> None:
        state = unpack(packed, self.device)
        for weight, trainable in zip(self.layers.weights, state["trainable"], strict=True):
            weight.requires_grad_(trainable)
        for (scheduler, _), saved in zip(self.schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(saved)
        for optimizer, saved, groups in zip(self.optimizers, state["optimizers"], state["groups"], strict=True):
            if not any(None in group for group in groups):  # a group may have been added during training
                optimizer.param_groups = [{"params": [self.layers.weights[n] for n in group]} for group in groups]
            for group in saved["param_groups"]:
                group.update({key: optimizer.defaults[key] for key in _BY_DEVICE if key in optimizer.defaults})
            optimizer.load_state_dict(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
