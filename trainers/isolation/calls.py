"""What each module was given in a step, so that it can be run again alone."""

import contextlib
import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sweeps.trainers.batches import mapped, tensors
from sweeps.trainers.devices import wait_for
from sweeps.trainers.diagnostics.comparison import Gradients, Pass, as_vector
from sweeps.trainers.diagnostics.frames import stack
from sweeps.trainers.isolation.inputs import Inputs
from sweeps.trainers.seeding import seed_globally
from sweeps.trainers.state.duplicate import duplicate
from sweeps.trainers.torch_settings import in_ieee
from sweeps.trainers.user_code.local_imports import is_library

KEPT = 4  # of a module's first calls, and as many of its last: a solver makes thousands


@dataclass(frozen=True)
class Call:
    name: str
    turn: int  # among this module's calls
    module: nn.Module = field(repr=False)  # on the host. Only copies of it are run.
    inputs: Inputs  # the arguments, and the keyword arguments
    modes: list[bool]  # `training`, of it and its parts
    backward: bool  # whether gradients were on
    autocast: torch.dtype | None
    gradients: dict[int, Tensor] = field(default_factory=dict, repr=False)  # those that came in, by output
    where: str | None = None
    seed: Callable[[], object] = field(default=partial(seed_globally, 0), repr=False)

    def copy_of_module(self, device: torch.device | None = None) -> nn.Module:
        module = duplicate(self.module, device)
        for part, training in zip(module.modules(), self.modes, strict=False):
            part.training = training
        return module

    def prepare(self, device: torch.device) -> tuple[nn.Module, Pass]:
        module = self.copy_of_module(device)
        return module, partial(self._run, module, device)

    def _run(self, module: nn.Module, device: torch.device) -> Gradients:
        """The gradients of its weights and inputs. "output" is zero, unless the output is not finite."""
        self.seed()
        inputs, mixed = self.inputs.fresh(), self.autocast is not None and device.type != "cpu"
        with torch.set_grad_enabled(self.backward), in_ieee() if device.type == "cpu" else contextlib.nullcontext():
            args, kwargs = inputs.on(device)
            with torch.autocast(device.type, self.autocast) if mixed else contextlib.nullcontext():
                outputs = tensors(module(*args, **kwargs))
        used = self.gradients or range(len(outputs))  # an output that the loss ignores could hide a zero gradient
        if reached := {turn: one for turn, one in enumerate(outputs) if one.requires_grad and turn in used}:
            torch.autograd.backward(list(reached.values()), [self._incoming(*pair) for pair in reached.items()])
        wait_for(device)
        leaves = dict(module.named_parameters()) | {f"input {n}": one for n, one in enumerate(inputs.tensors)}
        found = {name: as_vector(one.grad, one) for name, one in leaves.items() if one.requires_grad}
        values = torch.cat([torch.zeros(1), *(as_vector(one.detach(), one) for one in outputs)])
        found["output"] = values.clamp(min=0).mul(0) if reached else values  # minus infinity is a mask
        return found

    def _incoming(self, turn: int, output: Tensor) -> Tensor:
        """A gradient that is missing, or that no longer fits after a cut, is made up and kept."""
        if turn not in self.gradients or self.gradients[turn].shape != output.shape:
            scale = max((one.abs().mean().item() for one in self.gradients.values()), default=1.0)
            draws = torch.randn(output.shape, generator=torch.Generator().manual_seed(turn), device="cpu")
            self.gradients[turn] = (scale * draws).to(output.dtype)
        return self.gradients[turn].to(output)

    def cut(self, size: int, which: slice, rows: slice) -> "Call":
        gradients = Inputs(self.gradients)
        return replace(
            self,
            inputs=self.inputs.cut(self.inputs.axis(size, which), rows),
            gradients=dict(gradients.cut(gradients.axis(size, which), rows).values),
        )


def record(root: nn.Module, unused: nn.Module, device: torch.device, step: Callable[[], object]) -> list[Call]:
    """The calls that `step` makes within `root`, up to its failure. `unused` is a fresh `root`, on the host."""
    calls: dict[str, list[Call]] = defaultdict(list)
    under_way: dict[str, list[Call]] = defaultdict(list)
    twins = dict(unused.named_modules())

    def before(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        kept, mixed = calls[name], torch.is_autocast_enabled(device.type)
        given = mapped((args, kwargs), lambda one: one.float() if mixed and one.is_floating_point() else one)
        call = Call(
            name,
            kept[-1].turn + 1 if kept else 0,
            twins[name],
            Inputs.of(given, placed=device.type != "cpu"),
            [part.training for part in module.modules()],
            torch.is_grad_enabled(),
            torch.get_autocast_dtype(device.type) if mixed else None,
            where=_line_of(module),
        )
        kept.append(call)
        del kept[KEPT:-KEPT]
        under_way[name].append(call)

    def after(name: str, module: nn.Module, args: Any, output: Any) -> None:
        gradients = under_way[name].pop().gradients
        for turn, tensor in enumerate(tensors(output)):
            if tensor.requires_grad:
                tensor.register_hook(partial(keep_gradient, gradients, turn))

    with contextlib.ExitStack() as hooks, contextlib.suppress(Exception):
        if device.type == "cpu":
            hooks.enter_context(in_ieee())
        for name, module in root.named_modules():
            if name in twins and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(
                    module.register_forward_pre_hook(partial(before, name), prepend=True, with_kwargs=True)
                )
                hooks.enter_context(module.register_forward_hook(partial(after, name)))
        step()
        wait_for(device)
    return [call for each in calls.values() for call in each]


def _line_of(module: nn.Module) -> str | None:
    """The user's that is calling it, or else that of its `forward`."""
    caller = next(one for one in stack() if not one.f_globals.get("__name__", "").startswith(("torch.", __name__)))
    forward = getattr(inspect.unwrap(module.forward), "__code__", None)
    lines = [(caller.f_code, caller.f_lineno), *([(forward, forward.co_firstlineno)] if forward else [])]
    return next((f"{Path(code.co_filename).name}:{n}" for code, n in lines if not is_library(code.co_filename)), None)


def keep_gradient(gradients: dict[int, Tensor], turn: int, gradient: Tensor | None) -> None:
    if gradient is not None and (kept := gradient.detach().cpu().to_dense().clone()).isfinite().all() and kept.any():
        gradients[turn] = kept
