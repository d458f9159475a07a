"""A deep copy of a module that has been in use."""

import copy
import re
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from sweeps.trainers.state.holdings import held_by
from sweeps.trainers.state.moving import HOST, Module, move

_FOLLOWS = "_follows_its_module"  # marks a tensor that was on the device, though `Module.to` would not take it there


def duplicate(module: Module, device: torch.device | None = None) -> Module:
    """On that device, with all that its caller had put on one, and nothing that the caller had left behind.

    `deepcopy` refuses a tensor that a forward pass has made, and leaves a lambda bound to the original.
    """
    registered = {id(one) for one in [*module.parameters(), *module.buffers()]}
    memo: dict[int, Any] = {}
    for one in held_by(module):
        if isinstance(one, Tensor):
            follows = id(one) not in registered and (not one.is_cpu or hasattr(one, _FOLLOWS))
            if follows or one.grad_fn:
                memo[id(one)] = _copied(one, (device or HOST) if follows else None)
    made = copy.deepcopy(module, memo)
    if device == HOST:
        for copied_object in memo.values():
            _replace_accelerator_names(copied_object)
    for part in made.modules():
        holders: list[dict[Any, Any]] = [vars(part), part._forward_pre_hooks, part._forward_hooks]
        for holder in holders:
            holder.update({key: _bound(one, memo) for key, one in holder.items() if isinstance(one, FunctionType)})
    return move(made, device) if device else made


def host_copy(module: nn.Module) -> nn.Module:
    """To make duplicates of. A plain attribute that follows the model becomes a buffer, as `repro.py` needs it."""
    model = duplicate(module)
    for part in model.modules():
        for name, value in list(vars(part).items()):
            if isinstance(value, Tensor) and hasattr(value, _FOLLOWS):
                delattr(part, name)
                part.register_buffer(name, value, persistent=False)
    model.zero_grad()
    return model if all(one.is_cpu for one in [*model.parameters(), *model.buffers()]) else move(model, HOST)


def _copied(tensor: Tensor, device: torch.device | None) -> Tensor:
    made = tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad and not tensor.grad_fn)
    made = nn.Parameter(made, made.requires_grad) if isinstance(tensor, nn.Parameter) else made
    if device:
        setattr(made, _FOLLOWS, True)
    return made


def _replace_accelerator_names(owner: object) -> None:
    """Make items or attributes such as "cuda:0" name the CPU. `deepcopy` ignores its memo for strings."""
    members: Any = owner if isinstance(owner, dict | list) else getattr(owner, "__dict__", {})
    for key, value in list(enumerate(members) if isinstance(members, list) else members.items()):
        if _names_accelerator(value):
            members[key] = "cpu" if isinstance(value, str) else HOST


def _names_accelerator(value: object) -> bool:
    found = isinstance(value, str | torch.device) and torch.accelerator.current_accelerator()
    return bool(found and re.fullmatch(rf"{found.type}(:\d+)?", str(value)))


def _bound(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    if not any(isinstance(one, nn.Module | Tensor) and id(one) in copies for one in held):
        return function
    cells = tuple(CellType(copies.get(id(one), one)) for one in held)
    bound = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    bound.__kwdefaults__ = function.__kwdefaults__
    return bound
