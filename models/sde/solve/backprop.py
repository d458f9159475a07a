"""The ways to a solve's gradients.

All but the direct one solve a segment at a time, drop its graph, and note what it read. `checkpoint` stores the state
at the start of each segment, and solves it again in the backward pass. Reversible Heun's adjoint is the same, but works
those states out from the last. The other adjoints solve another SDE.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from sweeps.models.sde.solve.adjoint import methods_back, solve_back
from sweeps.models.sde.solve.compiled import CHUNK
from sweeps.models.sde.solve.conditions import Conditions
from sweeps.models.sde.solve.deferred import Deferred, own_saved_tensors
from sweeps.models.sde.solve.loop import Solve
from sweeps.models.sde.solve.mesh import Outputs
from sweeps.models.sde.solve.methods import State, Step, Steps, reversible_heun
from sweeps.models.sde.solve.reads import Gradients, added, detached, leaves, pull, reaches_past, read_by
from sweeps.models.sde.solve.verification import PROBE_TIME, Probe, check_same_values, guard_state
from sweeps.models.sde.solvers import Backprop

MAX_ADJOINT_CHECKPOINTS = 16  # from which an adjoint solves again, only to see that the SDE has not changed


def integrate(solve: Solve, state: State, backprop: Backprop, method_back: str | None = None) -> list[Tensor]:
    """The y at every kept point, and then the rest of the last state."""
    if backprop == "direct" or not torch.is_grad_enabled() or not solve.mesh.lengths:
        return solve.direct(state)
    if backprop == "checkpoint":
        length = CHUNK * max(1, round(math.sqrt(len(solve.mesh.lengths)) / CHUNK))
        forward = _Forward(solve, state, length, backprop)
        return forward.attach_checkpoints()
    forward = _Forward(solve, state, CHUNK, backprop)
    if solve.method == "reversible_heun":
        last = forward.outputs[-len(state) :]
        return forward.attach_adjoint(forward.outputs, last, partial(_by_reversing, solve, forward.start))
    adjoint = partial(_by_adjoint, solve, method_back, forward.start)
    return forward.attach_adjoint(forward.outputs, forward.outputs, adjoint)


def adjoint_at(solve: Solve, y0: Tensor, outputs: Outputs, method_back: str | None) -> list[Tensor]:
    """The states at the later times asked for, with an adjoint that takes the very steps back that torchsde's does."""
    forward = _Forward(solve, (y0,), CHUNK, "adjoint")
    ys, back = outputs.states(y0.detach(), forward.outputs)[1:], replace(solve, mesh=outputs.mesh_back())
    adjoint = partial(_by_adjoint, back, method_back, forward.start)
    return forward.attach_adjoint(ys, ys, adjoint, lambda state: outputs.states(state[0], solve.direct(state))[1:])


Segment = tuple[range, Conditions, State]
Adjoint = Callable[[Sequence[Tensor], Sequence[Tensor], Gradients], Gradients]  # takes the reads and what it stored


class _Forward:
    """The forward pass, in segments of `length` steps. For an adjoint, its memory does not grow with the steps."""

    def __init__(self, solve: Solve, state: State, length: int, backprop: Backprop) -> None:
        self.solve, self.state = solve, state
        self.start = conditions = Conditions(solve.sde.module, state[0].device)
        self.outputs: list[Tensor] = []
        self.checkpoints: list[Tensor] = []  # the state at the start of each span, and then the last y
        spans = solve.spans(length)
        stride = 1 if backprop == "checkpoint" else math.ceil(len(spans) / MAX_ADJOINT_CHECKPOINTS)
        is_stored = backprop == "checkpoint" or not solve.is_pure
        self.plan = _Plan(solve, len(state), length)
        with own_saved_tensors():
            for index, span in enumerate(spans):
                conditions = Conditions(solve.sde.module, state[0].device, conditions) if index else conditions
                steps = solve.steps(span)
                if is_stored and index % stride == 0:
                    self.plan.spans.append((range(span.start, spans[index:][:stride][-1].stop), conditions))
                    self.checkpoints += detached(state)
                if not index:
                    self.reads = _find_reads(solve, conditions, state, steps[:1])
                    self.plan.probe = None if solve.is_pure else _create_probe(solve, conditions, state, steps)
                state = self._segment(conditions, state, steps)
        self.outputs += state[1:]
        self.checkpoints.append(state[0])
        if backprop == "adjoint" and self.plan.probe:
            self.plan.probe.check_deterministic()

    def _segment(self, conditions: Conditions, state: State, steps: Steps) -> State:
        """Watching is slow, so it is done only where the graph shows that more was read."""
        start = leaves(state) if self.solve.is_pure else guard_state(state, self.reads)
        with conditions.autocast():
            ys, end = self.solve.run(start, steps)
        if reaches_past(end, [*start, *self.reads]):
            known = {id(tensor) for tensor in self.reads}
            self.reads += [one for one in _find_reads(self.solve, conditions, state, steps) if id(one) not in known]
        self.outputs += detached(ys)
        return detached(end)

    def attach_checkpoints(self) -> list[Tensor]:
        backward = partial(self.plan.backpropagate, self.reads)
        return self._attach(self.outputs, [], backward, None)

    def attach_adjoint(
        self,
        outputs: Sequence[Tensor],
        stored: Sequence[Tensor],
        adjoint: Adjoint,
        again: Callable[[State], Sequence[Tensor]] | None = None,
    ) -> list[Tensor]:
        plan, reads, checkpoint_count = self.plan, self.reads, len(self.checkpoints)

        def backward(saved: Sequence[Tensor], gradients: Gradients) -> Gradients:
            plan.verify(saved)
            return adjoint(reads, saved[checkpoint_count:], gradients)

        return self._attach(outputs, stored, backward, again)

    def _attach(
        self,
        outputs: Sequence[Tensor],
        stored: Sequence[Tensor],
        backward: Callable[[Sequence[Tensor], Gradients], Gradients],
        again: Callable[[State], Sequence[Tensor]] | None,
    ) -> list[Tensor]:
        plan = self.plan
        deferred = Deferred(
            self.start, self.reads, again or self.solve.direct, lambda saved, _: plan.verify(saved), backward
        )
        return deferred.attach(self.state, outputs, [*self.checkpoints, *stored])


@dataclass
class _Plan:
    """How to solve again from the checkpoints. Autograd holds their tensors, which its methods take as `saved`."""

    solve: Solve
    state_size: int
    segment_length: int
    spans: list[tuple[range, Conditions]] = field(default_factory=list)
    probe: Probe | None = None

    def _get_segments(self, saved: Sequence[Tensor]) -> list[Segment]:
        size = self.state_size
        return [(*span, tuple(saved[index * size :][:size])) for index, span in enumerate(self.spans)]

    def _check_ends(self, saved: Sequence[Tensor], ends: Sequence[Tensor]) -> None:
        if self.probe:
            stored = saved[self.state_size :: self.state_size][: len(ends)]
            check_same_values([self.probe.evaluate_again(), *ends], [self.probe.value, *stored], len(self.spans[0][0]))

    def backpropagate(self, reads: Sequence[Tensor], saved: Sequence[Tensor], gradients: Gradients) -> Gradients:
        ends: list[Tensor] = []
        totals = _through(self.solve, reversed(self._get_segments(saved)), reads, gradients, ends.append)
        self._check_ends(saved, ends[::-1])
        return totals

    def verify(self, saved: Sequence[Tensor]) -> None:
        """Raise if solving again gives other values. It records a graph, since the kernels may differ without one."""
        if not self.probe:
            return
        ends = []
        for span, conditions, state in self._get_segments(saved):
            with conditions.restored(), torch.enable_grad():
                for offset in range(0, len(span), self.segment_length):
                    steps = self.solve.steps(span[offset:][: self.segment_length])
                    state = detached(self.solve.run(leaves(state), steps)[1])
            ends.append(state[0])
        self._check_ends(saved, ends)


def _find_reads(solve: Solve, conditions: Conditions, state: State, steps: Steps) -> list[Tensor]:
    def run_steps() -> None:
        with conditions.restored(), torch.enable_grad():
            solve.run(leaves(state), steps)

    return read_by(run_steps)[1]


def _create_probe(solve: Solve, conditions: Conditions, state: State, steps: Steps) -> Probe:
    time = solve.mesh.times[round(PROBE_TIME * len(solve.mesh.lengths))]
    return Probe(solve.sde, conditions, time, state[0], steps.noise[0].shape[-1])


def _by_reversing(
    solve: Solve, start: Conditions, reads: Sequence[Tensor], last: Sequence[Tensor], gradients: Gradients
) -> Gradients:
    def segments(state: State) -> Iterator[Segment]:
        for span in reversed(solve.spans(CHUNK)):
            with start.restored():
                for step in solve.steps(span[::-1]):
                    state = reversible_heun(solve.sde, state, Step(step.end, -step.dt, step.t, -step.dW))
            yield span, start, state

    return _through(solve, segments(tuple(last)), reads, gradients)


def _through(
    solve: Solve,
    segments: Iterable[Segment],
    reads: Sequence[Tensor],
    gradients: Gradients,
    on_end: Callable[[Tensor], None] = lambda y: None,
) -> Gradients:
    """Solve each segment again, the last first, and go back through its graph. `on_end` gets each one's last y."""
    count = len(solve.mesh.kept)
    by_state: Gradients = [None, *gradients[count:]]
    totals: Gradients = [None] * len(reads)
    for span, conditions, state in segments:
        with conditions.restored(), torch.enable_grad():
            ys, end = solve.run(start := leaves(state), solve.steps(span))
        on_end(end[0].detach())
        found = pull([*ys, *end], [*gradients[count - len(ys) : count], *by_state], [*start, *reads])
        by_state, totals, count = found[: len(start)], added(totals, found[len(start) :]), count - len(ys)
        del ys, end  # and their graph, before the next is made
    return [*by_state, *totals]


def _by_adjoint(
    solve: Solve,
    method: str | None,
    start: Conditions,
    reads: Sequence[Tensor],
    ys: Sequence[Tensor],
    gradients: Gradients,
) -> Gradients:
    with start.restored():
        return solve_back(solve, method or methods_back(solve.sde)[0], ys, gradients, reads)
