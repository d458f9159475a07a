"""A simulated accelerator, the device type "sim", for testing without a GPU.

    setup: [tests/accelerator/simulated.py]
    resources: {device: sim}

A tensor on it wraps a host tensor, and every operation runs on the CPU. It keeps CUDA's rules:

- Mixing devices raises, and a packed sequence's lengths must be on the host.
- While cuDNN is on, an RNN needs a contiguous state and fewer than 65,536 steps. It has no backward pass in eval mode,
  and no second derivative.
- It has a random stream of its own, so one seed gives other numbers than on the host.
- Autocast casts, and runs cuDNN's RNN in float16 whatever was asked for.
- A bad index or probability is a device-side assertion, after which every call raises until `spoilt` is cleared.
- It counts its memory, and captures graphs.

It has no bugs of its own. Tests add them through `torch.sim` and `execute`.
It relies on a private call of torch's, which is why it is not in the product.
"""

import contextlib
import functools
import re
import weakref

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CUDA_HINTS = (  # as torch up to 2.12 ends every "CUDA error"
    "\nCUDA kernel errors might be asynchronously reported at some other API call, so the stacktrace below might be "
    "incorrect.\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\nCompile with `TORCH_USE_CUDA_DSA` to enable "
    "device-side assertions.\n"
)
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
ASSERTING = re.compile(r"embedding|index|gather|scatter|take|nll_loss|binary_cross_entropy|multinomial|bernoulli")
ASSERTED = re.compile(r"out of (range|bounds)|between 0 and 1|probability tensor|invalid multinomial|0 <= p")
# What autocast runs in its low precision, and what in float32.
LOWERED = "linear matmul mm bmm addmm baddbmm conv1d conv2d lstm_cell gru_cell scaled_dot_product_attention"
RAISED = (
    "exp log log1p pow.Tensor_Scalar reciprocal rsqrt softplus softmax.int log_softmax.int sum sum.dim_IntList cumsum "
    "logsumexp layer_norm mse_loss l1_loss nll_loss kl_div binary_cross_entropy_with_logits"
)


class Memory:
    """CUDA's calls for it. Only large blocks are counted."""

    TOTAL, LARGE = 8 << 30, 1 << 16
    fraction, peak, uploaded = 1.0, 0, 0
    spoilt = None  # set it to an error, which every later call then raises, as after a device-side assertion

    def __init__(self):
        self.blocks = {}
        self.workspaces = set()  # the streams that have run, for each of which cuBLAS would keep one

    def allocate(self, host):
        storage = host.untyped_storage()
        if storage.nbytes() >= self.LARGE and storage.data_ptr() not in self.blocks:
            if sum(self.blocks.values()) + storage.nbytes() > self.fraction * self.TOTAL:
                fail(torch.OutOfMemoryError(f"sim out of memory. Tried to allocate {storage.nbytes()} bytes"))
            self.blocks[storage.data_ptr()] = storage.nbytes()
            weakref.finalize(storage, self.blocks.pop, storage.data_ptr())
            self.peak = max(self.peak, sum(self.blocks.values()))

    def mem_get_info(self, device):
        return self.TOTAL - sum(self.blocks.values()), self.TOTAL

    def set_per_process_memory_fraction(self, fraction, device):
        self.fraction = fraction

    def reset_peak_memory_stats(self, device):
        self.peak = sum(self.blocks.values())

    def memory_allocated(self, device):
        return sum(self.blocks.values())

    def max_memory_allocated(self, device):
        return self.peak

    max_memory_reserved = max_memory_allocated

    def empty_cache(self):
        """Nothing is cached, but it is a call to the device."""
        if self.spoilt:
            raise self.spoilt

    def set_device(self, device):
        """There is one."""


class Graph:
    """As on CUDA, a replay runs the captured operations on the same memory, with the host's numbers as they were."""

    def __init__(self):
        self.operations, self.overwritten = [], []

    def record(self, func, args, kwargs, written):
        self.overwritten += [(tensor, tensor.clone()) for tensor in written]
        result = func(*args, **kwargs)
        self.operations.append((func, args, kwargs, None if written else result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, outputs in self.operations:
            results = func(*args, **kwargs)
            for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=False):
                if isinstance(output, torch.Tensor):
                    output.copy_(result)


class Stream:
    def wait_stream(self, other):
        """Nothing is asynchronous."""


class Backend(Memory, _DummyBackendModule):
    """What `torch.sim` is."""

    CUDAGraph, Stream = Graph, Stream
    current = Stream()
    LONGEST = 65_535  # steps of a sequence, for cuDNN
    capturing = None
    pending = None
    reseeded = False
    generator = torch.Generator()

    def manual_seed_all(self, seed):
        self.generator.manual_seed((seed + 0x5EED) % 2**64)
        self.reseeded = True

    @contextlib.contextmanager
    def drawing(self, given):
        """From its own stream. A generator that is `given` skips a number, so as to differ from the host's."""
        host = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            if given is not None:
                torch.rand(1, generator=given, device="cpu")
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(host)

    def current_stream(self):
        return self.current

    @contextlib.contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        self.workspaces.add(stream)
        try:
            yield
        finally:
            self.current = before

    @contextlib.contextmanager
    def graph(self, graph, stream, **options):
        """As in torch, a capture that fails ends in an error of its own, and leaves its stream current."""
        before, self.current, self.capturing = self.current, stream, graph
        try:
            yield
        except Exception:
            raise self.cuda_error("operation failed due to a previous error during capture") from None
        finally:
            self.capturing = None
            for tensor, old in reversed(graph.overwritten):  # a capture runs nothing
                tensor.copy_(old)
        self.current = before

    def cuda_error(self, text):
        return RuntimeError(f"CUDA error: {text}{CUDA_HINTS}")

    def raise_later(self, error):
        """Raising inside this device's backward pass aborts the process. So, as with CUDA's asynchronous
        errors, the next operation outside it raises."""
        self.pending = self.pending or error

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)

    def synchronize(self, device=None):
        """Nothing is asynchronous."""


class SimTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device="sim:0"
        )
        tensor.host = host
        torch.sim.allocate(host)
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __repr__(self):
        return f"sim({self.host!r})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError("can't convert sim:0 device type tensor to numpy. Use Tensor.cpu() to copy it first.")

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return copy

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, *args, **(kwargs or {}))


def in_backward():
    return torch._C._current_graph_task_id() != -1


def fail(error):
    if not in_backward():
        raise error
    torch.sim.raise_later(error)


def crossing(size=0):
    """Between the host and the device. `size` counts an upload's bytes."""
    torch.sim.uploaded += size
    if torch.sim.capturing:
        fail(RuntimeError("operation not permitted when stream is capturing"))


def execute(func, args, kwargs):
    """On the host's tensors."""
    if not torch.sim.capturing or func.is_view:
        return func(*args, **kwargs)
    given = dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs
    written = [given.get(one.name) for one in func._schema.arguments if one.alias_info and one.alias_info.is_write]
    return torch.sim.capturing.record(func, args, kwargs, tree_leaves(written))


@contextlib.contextmanager
def asserting(func):
    try:
        yield
    except (IndexError, RuntimeError) as error:
        if not (ASSERTING.search(func.__name__) and ASSERTED.search(str(error))) or "Dimension" in str(error):
            raise
        torch.sim.spoilt = torch.sim.cuda_error("device-side assert triggered")
        raise torch.sim.spoilt from None


def dispatch(func, *args, **kwargs):
    if torch.sim.spoilt and not in_backward():
        raise torch.sim.spoilt
    if func is aten._amp_foreach_non_finite_check_and_unscale_.default:  # pytorch#127176, #58228
        for grad in (grad for grad in args[0] if grad.is_complex() or grad.dtype == torch.bfloat16):
            raise RuntimeError(f"\"_amp_foreach_non_finite_check_and_unscale_cuda\" not implemented for '{grad.dtype}'")
    if torch.sim.pending and not in_backward():
        error, torch.sim.pending = torch.sim.pending, None
        raise error
    if func is aten._pack_padded_sequence.default:  # as on CUDA, the lengths and the batch sizes are on the host
        if not args[1].is_cpu:
            raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor, but got 1D sim:0 Long tensor")
        data, batch_sizes = func(args[0].host, *args[1:])
        return SimTensor(data), batch_sizes
    # As on CUDA, host scalars and host indices may join in. Any other host tensor may only be copied.
    checked = [] if func is aten.copy_.default else [args[0], args[2:]] if func in INDEXING else [args, kwargs]
    tensors = [leaf for leaf in tree_leaves(checked) if isinstance(leaf, torch.Tensor)]
    if any(t.ndim and not isinstance(t, SimTensor) for t in tensors):
        fail(
            RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, sim:0 and cpu!"
            )
        )
    downloads = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    if downloads or func is aten._local_scalar_dense.default:
        crossing()
    elif func is aten.copy_.default or func in INDEXING:
        for host in tree_leaves(args[:2]):
            if isinstance(host, torch.Tensor) and not isinstance(host, SimTensor):
                crossing(0 if host is args[0] else host.nbytes)

    def to_host(value):
        return (
            value.host
            if isinstance(value, SimTensor)
            else torch.device("cpu")
            if isinstance(value, torch.device)
            else value
        )

    draws = torch.Tag.nondeterministic_seeded in func.tags
    stream = torch.sim.drawing(kwargs.get("generator")) if draws else contextlib.nullcontext()
    with torch._C._DisableAutocast(), stream, asserting(func):
        result = execute(func, *tree_map(to_host, (args, kwargs)))
    if func is aten.copy_.default:
        return args[0]
    if downloads:
        return result
    result = tree_map_only(torch.Tensor, SimTensor, result)
    return return_and_correct_aliasing(func, args, kwargs, result) if isinstance(args[0], SimTensor) else result


def lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = input_gates + hidden_gates
    gates = gates if input_bias is None else gates + input_bias + hidden_bias
    enter, forget, candidate, leave = gates.chunk(4, dim=1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def gru_cell(input_gates, hidden_gates, hidden, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        input_gates, hidden_gates = input_gates + input_bias, hidden_gates + hidden_bias
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = input_gates.chunk(3, 1), hidden_gates.chunk(3, 1)
    new = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh()
    return new + (update_x + update_h).sigmoid() * (hidden - new), input_gates


class NoSecondDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx, grad):
        return grad.clone()

    @staticmethod
    def backward(ctx, grad):
        fail(
            NotImplementedError(
                "the derivative for '_cudnn_rnn_backward' is not implemented. Double backwards is not supported for "
                "CuDNN RNNs due to limitations in the CuDNN API."
            )
        )
        return grad


def into_cudnn(training, tensor):
    def backward(grad):
        if not training:
            fail(RuntimeError("cudnn RNN backward can only be called in training mode"))
        return NoSecondDerivative.apply(grad) if grad is not None and grad.requires_grad else None

    tensor = cast(torch.float16, tensor) if torch.is_autocast_enabled("sim") else tensor
    if tensor.requires_grad and torch.is_grad_enabled():
        (tensor := tensor.view_as(tensor)).register_hook(backward)
    return tensor


def rnn(func, *args):
    """After each seeding, cuDNN draws a seed for its dropout on the device, and reads it."""
    given = dict(zip((one.name for one in func._schema.arguments), args, strict=True))
    inputs, state = args[0], tree_leaves(given["hx"])
    for name, tensor in (("hidden", state[0]), ("parameter", given["params"][0])):
        if tensor.device != inputs.device:
            raise RuntimeError(
                f"Input and {name} tensors are not at the same device, found input tensor at {inputs.device} and "
                f"{name} tensor at {tensor.device}"
            )
    if not torch.backends.cudnn.enabled:
        return func.decompose(*args)
    for name, tensor in zip(("hx", "cx"), state, strict=False):
        if not tensor.is_contiguous():
            raise RuntimeError(f"rnn: {name} is not contiguous")
    if "input" in given and inputs.shape[given["batch_first"]] > torch.sim.LONGEST:
        raise RuntimeError(
            "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a non-contiguous input."
        )
    if given["train"] and given["dropout"] and torch.sim.reseeded:
        torch.sim.reseeded = False
        torch.empty((), dtype=torch.int64, device="sim").random_().item()
    args = tree_map_only(torch.Tensor, functools.partial(into_cudnn, given["train"]), args)
    with torch._C._DisableAutocast():
        return func.decompose(*args)


def cast(dtype, tensor):
    eligible = not tensor.is_cpu and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(dtype) if eligible else tensor


def autocast(func, dtype, *args, **kwargs):
    """With no `dtype`, in the one that was asked for."""
    into = functools.partial(cast, dtype or torch.get_autocast_dtype("sim"))
    with torch._C._DisableAutocast():
        return func(*tree_map_only(torch.Tensor, into, args), **kwargs)


def unsafe_to_autocast(*args, **kwargs):
    raise RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")


def operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def embedding_backward(grad, indices, count, padding, by_frequency, sparse):
    """This device has no sparse tensors."""
    return aten.embedding_dense_backward(grad, indices, count, padding, by_frequency)


def copy_from(source, target, non_blocking=False):
    """`torch.tensor(data, device="sim")` copies with Python's dispatch turned off."""
    crossing(0 if isinstance(source, SimTensor) else source.nbytes)
    getattr(target, "host", target).copy_(getattr(source, "host", source))
    return target


class HostGenerator(torch.Generator):
    """torch cannot make a generator for a device that is written in Python, and torchsde asks for one."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls, "cpu" if torch.device(device).type == "sim" else device)


def register():
    _setup_privateuseone_for_python_backend(rename="sim", backend_module=Backend())
    torch.Generator = HostGenerator
    torch._C._sim_clearCublasWorkspaces = torch.sim.workspaces.clear
    torch.autograd.set_multithreading_enabled(False)
    # Module.to would otherwise put our wrapper's storage into the old, plain parameter.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    library = torch.sim.library = torch.library.Library("aten", "IMPL")

    torch.sim.autocast = torch.library.Library("_", "IMPL")
    torch.sim.autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for names, dtype in ((LOWERED, None), (RAISED, torch.float32)):
        for name in names.split():
            library.impl(name, functools.partial(autocast, operator(name), dtype), "AutocastPrivateUse1")
    library.impl("binary_cross_entropy", unsafe_to_autocast, "AutocastPrivateUse1")

    def empty(size, dtype=None, layout=None, device=None, pin_memory=None, memory_format=None):
        return SimTensor(torch.empty(size, dtype=dtype, memory_format=memory_format))

    def empty_strided(size, stride, dtype=None, layout=None, device=None, pin_memory=None):
        return SimTensor(torch.empty_strided(size, stride, dtype=dtype))

    def arange(*bounds, dtype=None, layout=None, device=None, pin_memory=None):
        return SimTensor(torch.arange(*bounds, dtype=dtype))

    def eye(*sizes, dtype=None, layout=None, device=None, pin_memory=None):
        return SimTensor(torch.eye(*sizes, dtype=dtype))

    kernels = {"empty.memory_format": empty, "empty_strided": empty_strided, "_copy_from": copy_from}
    kernels |= {"arange": arange, "arange.start": arange, "arange.start_step": arange, "eye": eye, "eye.m": eye}
    for name, kernel in kernels.items():
        library.impl(name, kernel, "PrivateUse1")
    library.impl("embedding_backward", embedding_backward, "AutogradPrivateUse1")
    for name in (f"{cell}.{form}" for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")):
        library.impl(name, functools.partial(rnn, operator(name)), "AutogradPrivateUse1")
    library.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")
    library.impl("_thnn_fused_gru_cell", gru_cell, "AutogradPrivateUse1")


if not hasattr(torch, "sim"):
    register()
