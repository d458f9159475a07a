"""Our backend for `torch.compile`: Inductor, told that on a CPU a small SDE's time goes on calls, not on arithmetic."""

from typing import Any

import torch
from torch import Tensor, fx

SMALL_LAYER = 512  # weights. A call to BLAS takes longer than their products, and splits the step's kernel in two.
SMALL_TENSOR = 4096  # elements. A second thread would take longer to join than to do its half.
OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # so that dropout draws what it would if not compiled
    "unroll_reductions_threshold": 1,  # an unrolled sum is not vectorised
    "size_asserts": False,  # Dynamo's guards have checked them
}


def backend(module: fx.GraphModule, inputs: list[Any]) -> Any:
    values = [node.meta.get("example_value") for node in module.graph.nodes]
    sizes = [_likely(value.numel()) for value in values if isinstance(value, Tensor)]
    for node in list(module.graph.nodes):
        if node.target is torch.nn.functional.linear and not node.kwargs and _is_small(node):
            _as_a_sum(node)
    module.recompile()
    return torch._inductor.compile(module, inputs, OPTIONS | ({"cpp.threads": 1} if max(sizes) <= SMALL_TENSOR else {}))


def _likely(size: int | torch.SymInt) -> int:
    """As it is in this call. Comparing a size that may vary would tie the graph to the answer."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def _is_small(linear: Any) -> bool:
    x, weight, result = (node.meta["example_value"] for node in (*linear.args[:2], linear))
    plain = result.dtype == x.dtype == weight.dtype  # not under autocast
    return x.is_cpu and plain and weight.ndim == 2 and _likely(weight.numel()) <= SMALL_LAYER


def _as_a_sum(linear: Any) -> None:
    """Of products whose longer side comes last, where it is vectorised."""
    graph, (x, weight, *bias) = linear.graph, linear.args
    outputs, inputs = map(_likely, weight.meta["example_value"].shape)
    axis = -2 if outputs > inputs else -1
    with graph.inserting_before(linear):
        if axis == -2:
            weight = graph.call_method("contiguous", (graph.call_method("t", (weight,)),))
        products = graph.call_method("mul", (graph.call_method("unsqueeze", (x, -3 - axis)), weight))
        result = graph.call_method("sum", (products, axis))
        if bias and bias[0] is not None:
            result = graph.call_method("add", (result, bias[0]))
    result.meta["example_value"] = linear.meta["example_value"]  # for a layer that reads it next
    linear.replace_all_uses_with(result)
    graph.erase_node(linear)
