"""Chunks of steps through `torch.compile`. Their length is fixed, so that one graph serves a solve of any length."""

import contextlib
import functools
import types
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from sweeps.models.sde.solve.inductor import backend
from sweeps.models.sde.solve.mesh import Mesh
from sweeps.models.sde.solve.methods import Method, State, Step, Steps
from sweeps.models.sde.solve.terms import Terms

CHUNK = 8
_DYNAMO = {
    "recompile_limit": 24,  # training and validation, each at a first batch size and at any, for a few variants
    "allow_unspec_int_on_nn_module": True,  # such as a count of evaluations
}


def _chunk(method: Method, sde: Terms, state: State, times: Tensor, *noise: Tensor) -> tuple[Tensor, State]:
    ys = []
    for n in range(CHUNK):
        state = method(sde, state, Step(times[n, 0], times[n, 1], times[n, 2], *[part[n] for part in noise]))
        ys.append(state[0])
    return torch.stack(ys[:-1]), state


@dataclass
class _Graph:
    function: Callable[..., tuple[Tensor, State]] | None  # None once it has failed


@functools.lru_cache(maxsize=64)
def _graph(model: Hashable) -> _Graph:
    """torch keeps its graphs by code object, and only a few for each. So each model in a sweep gets a copy."""
    code = _chunk.__code__.replace(co_name=f"chunk_{abs(hash(model)):x}")
    return _Graph(torch.compile(types.FunctionType(code, globals()), fullgraph=True, backend=backend))


class Compiled:
    """`like` has the type and the device of the drift's `t`."""

    def __init__(self, sde: Terms, method: Method, mesh: Mesh, y0: Tensor, like: Tensor) -> None:
        self.sde, self.method, module = sde, method, sde.module
        weights = list(module.parameters()) if isinstance(module, nn.Module) else []
        self.trains = any(weight.requires_grad for weight in weights)
        self.graph = _graph((type(module).__qualname__, tuple(one.shape for one in weights), method, y0.shape[1]))
        self.times = like.new_tensor(list(zip(mesh.times, mesh.lengths, mesh.times[1:], strict=False)))

    def run(self, state: State, steps: Steps) -> tuple[list[Tensor], State]:
        """As many whole chunks of the steps as it can: the y after each step, and the last state."""
        function, count, ys = self.graph.function, len(steps.span) // CHUNK * CHUNK, list[Tensor]()
        if function is None or not count or is_in_torch_dispatch_mode():  # which must see each operation
            return ys, state
        state, parts = (
            _alike(state, self.trains and torch.is_grad_enabled()),
            (self.times[steps.span.start :], *steps.noise),
        )
        try:
            with _configured():
                for inputs in zip(*(part[:count].split(CHUNK) for part in parts), strict=True):
                    chunk, state = function(self.method, self.sde, state, *inputs)
                    ys += (*chunk.unbind(), state[0])
                    if node := getattr(chunk.grad_fn, "_forward_cls", None):
                        node.metadata.bw_donated_idxs = []  # torch leaves None, which its backward takes for some
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            self.graph.function = None
            name, reason = type(self.sde.module).__name__, str(error).strip().partition("\n")[0]
            warnings.warn(f"{name} cannot be compiled, so it is solved as with compile=False: {reason}", stacklevel=2)
        return ys, state


def _alike(state: State, with_gradients: bool) -> State:
    """So that a solve's first state takes the same graph as its later ones."""
    parts = [part.clone(memory_format=torch.contiguous_format) for part in state]
    return tuple(part.requires_grad_(with_gradients) if part.is_leaf else part for part in parts)


@contextlib.contextmanager
def _configured() -> Iterator[None]:
    # Donated buffers would forbid `retain_graph`.
    with torch._dynamo.config.patch(_DYNAMO), torch._functorch.config.patch(donated_buffer=False):
        yield
