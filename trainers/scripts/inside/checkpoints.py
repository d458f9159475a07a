"""Sees which weights a script saves with `torch.save`, and stops one that resumes a run from before the sweep."""

import atexit
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sweeps.trainers.scripts.inside.files import FileMonitor
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.patching import wrap
from sweeps.trainers.scripts.inside.roots import Roots
from sweeps.trainers.scripts.script import Script, dotted

MAX_DEPTH, MAX_LIST_LENGTH = 5, 10_000  # of what is searched for weights
SAMPLED_VALUES = 8  # of each of a few weights

Fingerprint = frozenset[tuple[torch.Size, tuple[float, ...]]]


def _walk(value: Any, depth: int = MAX_DEPTH) -> Iterator[Any]:
    """Yield `value`, and what its containers and modules hold."""
    yield value
    if isinstance(value, nn.Module):
        yield from value.parameters()
    elif depth and isinstance(value, dict | list | tuple) and len(value) <= MAX_LIST_LENGTH:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk(item, depth - 1)


def _is_dense(value: Any) -> bool:
    """Return False for a sharded tensor too, from which a read could wait for other ranks."""
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_meta


def _get_fingerprint(tensors: list[Tensor]) -> Fingerprint:
    return frozenset((tensor.shape, tuple(tensor.detach().flatten()[:SAMPLED_VALUES].tolist())) for tensor in tensors)


def _get_file_name(target: Any) -> str | None:
    name = getattr(target, "name", getattr(target, "path", None)) if hasattr(target, "read") else target
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else None


class SaveMonitor:
    """A script may keep its best weights in memory and save them at the end. So each copy of them is fingerprinted."""

    def __init__(self, link: Link, files: FileMonitor, roots: Roots) -> None:
        self.link, self.files, self.roots = link, files, roots
        self._backward_times: dict[Fingerprint, float] = {}  # of the pass that made those weights
        self._last_recorded_time = 0.0

    def install(self) -> None:
        wrap(torch, "save", self._save)
        for name in ("state_dict", "__setstate__"):  # deepcopy calls the second
            wrap(nn.Module, name, self._record_copy)

    def _get_trainable_weights(self) -> list[Tensor]:
        models = {id(model): model for root in self.roots.since(0) if (model := root.model()) is not None}
        return [weight for model in models.values() for weight in model.parameters() if weight.requires_grad]

    def _record_copy(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        if not (torch.compiler.is_compiling() or self.link.muted):
            backward_time = self.link.channel.backward_time
            # A copy straight after each update is a moving average, for which the device must not be made to wait.
            if backward_time > self._last_recorded_time and self.link.position.read().phase != "optimizer":
                self._last_recorded_time = backward_time
                if weights := list(filter(_is_dense, self._get_trainable_weights())):
                    self._backward_times.setdefault(_get_fingerprint([*weights[:2], *weights[-2:]]), backward_time)
        return method(*args, **kwargs)

    def _save(self, save: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.link.muted and (name := _get_file_name(f)):
            tensors = [value for value in _walk(obj) if isinstance(value, Tensor)]
            shapes = {weight.shape for weight in self._get_trainable_weights() if _is_dense(weight)}
            holds_weights = not shapes or any(_is_dense(tensor) and tensor.shape in shapes for tensor in tensors)
            is_opaque = not tensors and not isinstance(obj, dict | list | tuple | int | float)
            self.files.report_weights(name, holds_weights or is_opaque, self._find_backward_time(tensors))
        return save(obj, f, *args, **kwargs)

    def _find_backward_time(self, tensors: list[Tensor]) -> float | None:
        shapes = {shape for fingerprint in self._backward_times for shape, _ in fingerprint}
        saved = _get_fingerprint([tensor for tensor in tensors if _is_dense(tensor) and tensor.shape in shapes])
        return max((time for fingerprint, time in self._backward_times.items() if fingerprint <= saved), default=None)


class ResumeGuard:
    """Loading weights is fine-tuning. Loading an optimizer's state is resuming, unless the script then resets it."""

    def __init__(self, link: Link) -> None:
        self.link, self.script = link, Script.of(link.attempt.config)
        self._file: Path | None = None  # from before the trial, with an optimizer's state
        self._is_loaded = self._has_stepped = False
        self._replaced: list[tuple[Optimizer, int, str, Any, Any]] = []  # with the group, key, old and new value

    def install(self) -> None:
        if self.script.swept:
            wrap(torch, "load", self._load)
            wrap(Optimizer, "load_state_dict", self._load_optimizer)
            register_optimizer_step_pre_hook(self._check_first_step)
            atexit.register(self._check_trained)

    def _load(self, load: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load(f, *args, **kwargs)
        path = Path(_get_file_name(f) or "")
        is_old = path.is_file() and path.stat().st_mtime < self.link.orders.start_time
        if is_old and any(isinstance(value, Mapping) and "param_groups" in value for value in _walk(loaded)):
            self._file = self.link.orders.sandbox.get_real_path(Path(os.path.realpath(path)))
        return loaded

    def _load_optimizer(self, load: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        old_groups = [dict(group) for group in optimizer.param_groups]
        load(optimizer, *args, **kwargs)
        if self._file and not (self.link.muted or self._has_stepped):
            self._is_loaded = True
            for index, (old_group, group) in enumerate(zip(old_groups, optimizer.param_groups, strict=True)):
                self._replaced += [
                    (optimizer, index, key, value, group.get(key))
                    for key, value in old_group.items()
                    if isinstance(value, float | tuple) and group.get(key) != value
                ]

    def _is_requested(self) -> bool:
        """Return whether the command or a setting names the file."""
        words = [*self.script.command, *(str(value) for _, value in dotted(self.link.settings))]
        return self._file is not None and any(word.endswith(self._file.name) for word in words)

    def _check_first_step(self, *_: Any) -> None:
        if self._has_stepped or not self._is_loaded:
            return
        self._has_stepped = True
        swept_values = [value for _, value in dotted({name: self.link.settings[name] for name in self.script.swept})]
        for optimizer, index, key, old_value, new_value in self._replaced:
            is_overridden = optimizer.param_groups[index].get(key) == new_value
            if is_overridden and (old_value in swept_values or not self._is_requested()):
                self._refuse(f"whose optimizer state sets {key} to {new_value}, in place of {old_value}")

    def _check_trained(self) -> None:
        if self._is_loaded and not (self._has_stepped or self.link.channel.backward_time > 0):
            self._refuse("and then has nothing left to train")

    def _refuse(self, consequence: str) -> None:
        self.link.refuse(
            "refused",
            f"The script resumes from {self._file}, a checkpoint from before the trial, {consequence}. "
            "Move that file away and resume the sweep, or have the script load only its weights.",
        )
