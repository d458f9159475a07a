"""Follows a script's steps through the calls of its modules and its backward passes. It changes none of its numbers."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data._utils import worker as data_worker

from sweeps.trainers.batches import tensors
from sweeps.trainers.diagnostics.adjoints import lost_by_adjoints, warn_of_lost
from sweeps.trainers.diagnostics.transfers import WATCHED_STEPS, TransferWatch, warn_of
from sweeps.trainers.reports import Transfers
from sweeps.trainers.scripts.inside.inspector import Inspector
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.patching import wrap, wrap_on_import
from sweeps.trainers.scripts.inside.redirect import Redirect
from sweeps.trainers.scripts.inside.replaying import Replaying
from sweeps.trainers.scripts.inside.roots import Roots

_UNWATCHED = contextlib.nullcontext()


class Watch:
    def __init__(self, link: Link, device: torch.device, redirect: Redirect) -> None:
        self.link, self.device, self.redirect = link, device, redirect
        self.kind = device.type  # which torch works out anew each time
        self.roots, self.turns = Roots(), itertools.count()
        self.inspector = Inspector(link, device, self.roots)
        self.within = False  # a module's call, or a backward pass
        self.step = 1  # the one under way
        self.transfers: TransferWatch | None = None
        self.watching = False
        self.replaying: Replaying | None = None
        self.has_captured_backward = False  # in a CUDA graph

    def install(self) -> None:
        original, compiling = nn.Module.__call__, torch.compiler.is_compiling

        def call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if self.within or compiling():
                return original(module, *args, **kwargs)
            return self._call(original, module, args, kwargs)

        nn.Module.__call__ = call  # type: ignore[method-assign]
        wrap(torch.autograd, "backward", self._backward)
        register_optimizer_step_pre_hook(self._record_update)  # its gradients may be from `torch.autograd.grad`
        wrap(torch.cuda.CUDAGraph, "replay", self._replay_graph)
        for name in ("sdeint", "sdeint_adjoint"):
            wrap_on_import("torchsde", name, self._solve)
        wrap_on_import("sweeps.models.sde.solve.sdeint", "sdeint", self._solve)
        os.register_at_fork(after_in_child=self._forked)
        wrap(data_worker, "_worker_loop", self._run_loader_worker)
        self.inspector.install()
        if self.link.attempt.until:
            self.replaying = Replaying(self.link, self.device, self.inspector.worker)

    def _record_update(self, *_: Any) -> None:
        if not (torch.compiler.is_compiling() or self.within or self.link.muted):
            self.link.record_backward()

    def _replay_graph(self, replay: Any, graph: Any) -> None:
        if self.has_captured_backward:
            self._record_update()
        replay(graph)

    def _forked(self) -> None:
        """Stop watching in a helper. A process that is forked to train is forked before the first backward pass."""
        self.within = self.within or self.step > 1

    def _run_loader_worker(self, worker_loop: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Run a DataLoader's worker unwatched, whatever the start method: a watched call would initialize CUDA."""
        self.within = True
        if self.replaying:
            self.replaying.exit_modes()
        worker_loop(*args, **kwargs)

    def _call(self, call: Any, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if self.link.muted:
            held = itertools.chain(module.parameters(), tensors((args, kwargs)))
            return self._as_a_copy(next(held, None), partial(call, module, *args, **kwargs))
        root, training = self.roots.known.get(id(module)) or self.roots.meet(module), torch.is_grad_enabled()
        self._mark()
        root.step, root.turn = self.step, next(self.turns)
        if self.replaying:
            self.replaying.before_call()
        if self.kind != "cpu":
            root.trained = root.trained or module.training
            mixed = torch.is_autocast_enabled(self.kind)
            root.inputs, root.backward, root.gradients = (args, kwargs), training, {}
            root.autocast = torch.get_autocast_dtype(self.kind) if mixed else None
            self.inspector.before_call(self.step)
        self.transfers = None if root.compiled else self.transfers  # the watch would turn its compiler off
        self.within = True
        try:
            with self._counting_transfers() if self.transfers else _UNWATCHED:
                output = call(module, *args, **kwargs)
        finally:
            self.within = False
        if self.kind != "cpu" and self.inspector.looks_closely(self.step):
            for turn, tensor in enumerate(tensors(output)):
                if tensor.requires_grad and tensor.grad_fn:
                    tensor.register_hook(partial(root.gradients.__setitem__, turn))
        return output

    def _solve(self, solve: Any, *args: Any, **kwargs: Any) -> Any:
        """It calls an SDE's `f` and `g`, which are no calls of a module."""
        if self.within or self.link.muted:
            return solve(*args, **kwargs)
        self._mark()
        with self._counting_transfers():
            return solve(*args, **kwargs)

    def _backward(self, backward: Any, outputs: Any, *args: Any, **kwargs: Any) -> None:
        run = partial(backward, outputs, *args, **kwargs)
        if self.within or torch.compiler.is_compiling():
            return run()
        if self._capturing():
            self.has_captured_backward = True
            return run()
        if self.link.muted:
            return self._as_a_copy(next(iter(tensors(outputs)), None), run)
        self.inspector.before_backward(self.step, tensors(outputs))
        self.link.record_backward()
        self.link.position.mark("backward", step := self.step)
        self.within = True
        try:
            with (
                self._counting_transfers() if self.transfers else _UNWATCHED,
                lost_by_adjoints() if step <= max(WATCHED_STEPS) else _UNWATCHED as lost,
            ):
                run()
        finally:
            self.within = False
        if self.transfers:
            self.link.send(Transfers(step, sites := self.transfers.sites()))
            for alert in warn_of(sites):
                self.link.send(alert)
        for alert in warn_of_lost(lost, self.roots.layers(step)) if lost else ():
            self.link.send(alert)
        self.inspector.after_backward(step, outputs)
        if self.replaying:
            self.replaying.after_backward(step)
        self.link.position.mark("optimizer", step)
        self.step += 1
        watched = self.step in WATCHED_STEPS and self.kind != "cpu" and self.link.attempt.watch_transfers
        self.transfers = TransferWatch(self.inspector.worker, self.link.attempt) if watched else None
        return None

    def _mark(self) -> None:
        """Record a forward pass, or without gradients the validation of the previous step.

        Once another process has begun a backward pass, one that has made none is a helper, and only shows progress.
        """
        position = self.link.position
        if self.step == 1 and (self.link.channel.steps_done or position.read().phase == "backward"):
            position.renew()
        elif torch.is_grad_enabled():
            position.mark("forward", self.step)
        else:
            position.mark("validation", self.step - 1)

    def _capturing(self) -> bool:
        return self.kind == "cuda" and torch.cuda.is_current_stream_capturing()

    def _as_a_copy(self, tensor: Tensor | None, work: Callable[[], Any]) -> Any:
        """Where that tensor is, is where a `.cuda()` within the copy leads."""
        self.within = True
        try:
            with self.redirect.to(self.device if tensor is None else tensor.device):
                return work()
        finally:
            self.within = False

    @contextlib.contextmanager
    def _counting_transfers(self) -> Iterator[None]:
        if not self.transfers or self.watching or not torch.is_grad_enabled():
            yield
            return
        self.watching = True
        try:
            with self.transfers:
                yield
        finally:
            self.watching = False
