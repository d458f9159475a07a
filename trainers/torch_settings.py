"""torch's process-wide settings, which one trial's code must not leave to the next."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

Settings = Mapping[str, object]
Accessor = tuple[Callable[[], Any], Callable[[Any], object]]  # a getter and a setter

_C: Any = torch._C
# The scopes of `fp32_precision`, parents first. One that is not set inherits its parent's value.
_PRECISION_SCOPES = {
    "fp32_precision": ("generic", "all"),
    "cudnn.fp32_precision": ("cuda", "all"),
    "cudnn.rnn.fp32_precision": ("cuda", "rnn"),
    "cudnn.conv.fp32_precision": ("cuda", "conv"),
    "cuda.matmul.fp32_precision": ("cuda", "matmul"),
    "mkldnn.fp32_precision": ("mkldnn", "all"),
    "mkldnn.rnn.fp32_precision": ("mkldnn", "rnn"),
    "mkldnn.conv.fp32_precision": ("mkldnn", "conv"),
    "mkldnn.matmul.fp32_precision": ("mkldnn", "matmul"),
}
_HAS_RAW_PRECISIONS = hasattr(torch.backends, "_get_fp32_precision_state")  # torch 2.11 does not
_IEEE_PRECISIONS = dict.fromkeys(_PRECISION_SCOPES, "ieee")
# The legacy flags raise when read if they disagree with `fp32_precision`, so this sets both.
IEEE: Settings = {
    "matmul_precision": "highest",
    "cudnn.allow_tf32": False,
    "cuda.matmul.allow_fp16_accumulation": False,
    **_IEEE_PRECISIONS,
}


def _make_flag_accessor(path: str) -> Accessor:
    """Return the accessor of the attribute `torch.backends.<path>`."""
    *owner_names, name = path.split(".")
    owner = reduce(getattr, owner_names, torch.backends)
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _get_precision(scope: tuple[str, str]) -> str:
    """Return the value that is stored for `scope`. Writing back an inherited value would stop it from inheriting."""
    if _HAS_RAW_PRECISIONS:
        return _C._get_fp32_precision_getter(*scope, raw=True)
    with contextlib.ExitStack() as stack:
        for ancestor in takewhile(scope.__ne__, [("generic", "all"), (scope[0], "all")]):
            stack.callback(_set_precision, ancestor, _C._get_fp32_precision_getter(*ancestor))
            _set_precision(ancestor, "none")
        return _C._get_fp32_precision_getter(*scope)


def _set_precision(scope: tuple[str, str], precision: str) -> None:
    _C._set_fp32_precision_setter(*scope, precision, **({"raw": True} if _HAS_RAW_PRECISIONS else {}))


def _get_legacy_flag(getter: Callable[[], object]) -> object:
    """Return a legacy precision flag, even if it disagrees with `fp32_precision`."""
    with contextlib.suppress(RuntimeError):
        return getter()
    precisions = {name: _ACCESSORS[name][0]() for name in _PRECISION_SCOPES}
    _set(_IEEE_PRECISIONS)
    try:
        return getter()
    except RuntimeError:  # the only value that disagrees with "ieee" is cudnn.allow_tf32 = True
        return True
    finally:
        _set(precisions)


_FLAGS = (
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "mkldnn.enabled",
    "mkldnn.deterministic",
    "cuda.matmul.allow_fp16_accumulation",
)
_cuda = torch.backends.cuda
# The legacy flags come before the precisions, since setting them changes those.
_ACCESSORS: dict[str, Accessor] = {
    "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "default_device": (torch.get_default_device, lambda to: torch.set_default_device(None if to.type == "cpu" else to)),
    "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "cudnn_sdp": (_cuda.cudnn_sdp_enabled, _cuda.enable_cudnn_sdp),
    "flash_sdp": (_cuda.flash_sdp_enabled, _cuda.enable_flash_sdp),
    "mem_efficient_sdp": (_cuda.mem_efficient_sdp_enabled, _cuda.enable_mem_efficient_sdp),
    "math_sdp": (_cuda.math_sdp_enabled, _cuda.enable_math_sdp),
    "math_sdp_reduction": (_cuda.fp16_bf16_reduction_math_sdp_allowed, _cuda.allow_fp16_bf16_reduction_math_sdp),
    "fp16_reduction": (
        _C._get_cublas_allow_fp16_reduced_precision_reduction,
        partial(setattr, _cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    ),
    "bf16_reduction": (
        _C._get_cublas_allow_bf16_reduced_precision_reduction,
        partial(setattr, _cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    ),
    **{path: _make_flag_accessor(path) for path in _FLAGS},
    "matmul_precision": (
        partial(_get_legacy_flag, torch.get_float32_matmul_precision),
        torch.set_float32_matmul_precision,
    ),
    "cudnn.allow_tf32": (partial(_get_legacy_flag, _C._get_cudnn_allow_tf32), _C._set_cudnn_allow_tf32),
    **{
        name: (partial(_get_precision, scope), partial(_set_precision, scope))
        for name, scope in _PRECISION_SCOPES.items()
    },
}


def current() -> Settings:
    return {name: getter() for name, (getter, _) in _ACCESSORS.items()}


@contextlib.contextmanager
def applied(settings: Settings) -> Iterator[None]:
    """Afterwards all settings are as they were, whoever changed them."""
    before = current()
    try:
        _set(settings)
        yield
    finally:
        _set(before)


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def in_ieee() -> Iterator[None]:
    """No autocast, and no TF32 or bfloat16 in the place of float32, whatever the code asks for as it runs."""
    enable: Any = torch.set_autocast_enabled
    found = torch.accelerator.current_accelerator()

    def insist(*_: object) -> None:
        if not torch.compiler.is_compiling():
            _set(IEEE)

    with contextlib.ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ["cpu", *([found.type] if found else [])]):
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(replaced(torch, "set_autocast_enabled", lambda *args: enable(*args[:-1], False)))
        with applied(IEEE), register_module_forward_pre_hook(insist):
            yield


@contextlib.contextmanager
def without_cudnn() -> Iterator[None]:
    """Disable cuDNN and its attention, even if the code enables them by a flag, `cudnn.flags` or `sdpa_kernel`."""
    with (
        applied({"cudnn.enabled": False, "cudnn_sdp": False, "math_sdp": True}),
        replaced(vars(type(torch.backends.cudnn))["enabled"], "setter", lambda _: None),
        replaced(torch._C, "_set_cudnn_enabled", lambda _: None),
        replaced(torch._C, "_set_sdp_use_cudnn", lambda _: None),
        replaced(torch._C, "_set_sdp_use_math", lambda _: None),  # for code that selects cuDNN's attention alone
    ):
        yield


def _set(settings: Settings) -> None:
    for name, (getter, setter) in _ACCESSORS.items():
        if name in settings and getter() != settings[name]:
            setter(settings[name])
