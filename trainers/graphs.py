"""A whole step as two CUDA graphs: the batch and both passes, then the clipping and the update.

The loop reads the norms between them, so a step that is not finite is still traced before the weights are spoilt.
A graph replays fixed addresses, so all that changes from step to step is written into tensors that it keeps.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from sweeps.trainers.learner import Learner
from sweeps.trainers.objective import Losses
from sweeps.trainers.update import Update

T = TypeVar("T")
WARM_UP = 3  # steps before a capture, in which libraries and the optimiser make what they keep


class CaptureFailed(RuntimeError):
    """The allocator may still count the capture, and then frees nothing: the process must not train again."""


class _Replayed(Generic[T]):
    """Runs the same work at each call: as it is while warming up, and then from a graph."""

    def __init__(self, device: torch.device) -> None:
        self.api: Any = torch.get_device_module(device)
        self.stream, self.graph, self.calls = self.api.Stream(), self.api.CUDAGraph(), 0

    def __call__(self, work: Callable[[], T]) -> T:
        self.calls += 1
        if self.calls <= WARM_UP:  # on the stream of the capture, as torch asks
            self.stream.wait_stream(self.api.current_stream())
            with self.api.stream(self.stream):
                result = work()
            self.api.current_stream().wait_stream(self.stream)
            return result
        if self.calls == WARM_UP + 1:
            self.result = self._captured(work)
        self.graph.replay()
        return self.result

    def _captured(self, work: Callable[[], T]) -> T:
        # In the default mode, a call from NCCL's watchdog thread would spoil the capture.
        capture = self.api.graph(self.graph, stream=self.stream, capture_error_mode="thread_local")
        cause = None
        try:
            with self.api.stream(self.stream), capture:  # a capture that fails leaves its stream current
                try:
                    return work()
                except Exception as error:
                    cause = error  # ending the capture raises too, and says less
                    raise
        except Exception as error:
            first = cause or error
            raise CaptureFailed(f"{type(first).__name__}: {first}") from first


class GraphedStep:
    """Stands in for `Learner.passes` and `Update.apply`, for batches of one `size`. Micro-batches are in one graph."""

    def __init__(self, learner: Learner, update: Update) -> None:
        self.learner, self.update, device = learner, update, learner.device
        self.size = len(learner.schedule.batch(1))
        self._numbers = torch.zeros(1 + self.size, dtype=torch.int64, device=device)
        self._rate, self._factor = (torch.zeros((), dtype=torch.float32, device=device) for _ in range(2))
        self._passes = _Replayed[tuple[Losses, list[Tensor | None]]](device)
        self._update = _Replayed[None](device)

    def passes(self, items: np.ndarray, step: int) -> Losses:
        learner, weights = self.learner, self.learner.layers.weights

        def work() -> tuple[Losses, list[Tensor | None]]:
            shares = learner.passes(items, step, self.update.scaler.scale, self._numbers)
            return shares, [weight.grad for weight in weights]

        learner.worker.position.mark("data", step)
        self._numbers.copy_(torch.from_numpy(np.append(learner.noise_seed(step), items)))
        learner.worker.position.mark("forward", step)
        shares, grads = self._passes(work)
        for weight, grad in zip(weights, grads, strict=True):  # validation or a short batch may have replaced them
            weight.grad = grad
        return shares

    def apply(self, learning_rate: float, norm: float) -> None:
        """It is never called more often than `passes`, so by its capture the gradients have their last addresses."""
        update = self.update
        if not update.fused:  # the others read their rate or their count on the host
            update.apply(learning_rate, norm)
            return
        update.optimizers[0].param_groups[0]["lr"] = learning_rate  # for the log
        self._rate.fill_(learning_rate)
        self._factor.fill_(update.clipping(norm))
        self._update(lambda: update.apply_from_device(self._rate, self._factor))
        update.scaler.update()
