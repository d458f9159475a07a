"""State as a checkpoint holds it: a copy on the host, which `torch.load(weights_only=True)` can read."""

import io
import math
import pickle
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_TAGS = [f"sweeps:{kind}" for kind in ("array", "scalar", "on device", "built-in", "deque", "defaultdict")]
_ARRAY, _SCALAR, _ON_DEVICE, _BUILT_IN, _DEQUE, _DEFAULTDICT = _TAGS
_FACTORIES = {"int": int, "float": float, "list": list, "dict": dict, "set": set}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device)


def pack(state: Any, name: str, mark_devices: bool = False) -> Any:
    """`name` is for an error. `mark_devices` lets `unpack` send tensors back, where their owner would not."""

    def leaf(value: Any) -> Any:
        if isinstance(value, Tensor):
            copy = value.detach().to("cpu", copy=True)
            return (_ON_DEVICE, copy) if mark_devices and not value.is_cpu else copy
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            np.save(buffer := io.BytesIO(), value)
            return _ARRAY if isinstance(value, np.ndarray) else _SCALAR, buffer.getvalue()
        if type(value) in (frozenset, bytearray) or (type(value) is bytes and not value):
            return _BUILT_IN, [_walk(list(value), leaf), type(value).__name__]
        if type(value) is deque:
            return _DEQUE, [_walk(list(value), leaf), value.maxlen]
        if _has_plain_factory(value):
            return _DEFAULTDICT, [_walk(dict(value), leaf), value.default_factory.__name__]
        if type(value) in _PLAIN:
            return value
        raise TypeError(
            f"A checkpoint cannot hold the {type(value).__name__} in {name}. "
            "Use tensors, NumPy arrays, numbers and text, in lists, tuples, sets and dicts."
        )

    return _walk(state, leaf)


def unpack(state: Any, device: torch.device) -> Any:
    """A new copy, which its owner may change in place."""

    def leaf(value: Any) -> Any:
        if not _is_tagged(value):
            return value.clone() if isinstance(value, Tensor) else value
        tag, content = value
        if tag == _ON_DEVICE:
            return content.to(device, copy=True)
        if tag == _BUILT_IN:
            return {"frozenset": frozenset, "bytearray": bytearray, "bytes": bytes}[content[1]](_walk(content[0], leaf))
        if tag == _DEQUE:
            return deque(_walk(content[0], leaf), content[1])
        if tag == _DEFAULTDICT:
            return defaultdict(_FACTORIES[content[1]], _walk(content[0], leaf))
        array = np.load(io.BytesIO(content))
        return array if tag == _ARRAY else array[()]

    return _walk(state, leaf)


def dumped(packed: Any) -> bytes:
    torch.save(packed, buffer := io.BytesIO())
    return buffer.getvalue()


def loaded(source: bytes | Path) -> Any:
    """No class is unpickled. Of a file, only the tensors that are read take memory."""
    mapped = isinstance(source, Path)
    return torch.load(
        io.BytesIO(source) if isinstance(source, bytes) else source, "cpu", weights_only=True, mmap=mapped
    )


class Checksum(NamedTuple):
    crc: int
    size: int  # bytes
    on_host: bool


def checksum(value: object, limit: float = math.inf) -> Checksum | None:
    """None unless `pack` keeps it as it is, type and all, and it has at most `limit` bytes."""
    sink = _Summing(limit)
    try:
        sink.dump(value)
    except (_NotPlain, RecursionError, ValueError):  # the last two are for a cycle
        return None
    return Checksum(sink.crc, sink.size, sink.on_host)


class _Described:
    """Stands for a value that `_Summing` has put in its own words."""


class _NotPlain(Exception):
    pass


class _Summing(pickle.Pickler):
    """Nothing is pickled to be kept. It only walks a vocabulary of a million words faster than Python could."""

    def __init__(self, limit: float) -> None:
        self.limit, self.crc, self.size, self.on_host = limit, 0, 0, True
        super().__init__(SimpleNamespace(write=self._add))
        self.fast = True  # so that equal values give the same bytes, whatever they share

    def _add(self, content: Any) -> None:
        self.crc, self.size = zlib.crc32(content, self.crc), self.size + len(content)
        if self.size > self.limit:
            raise _NotPlain

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and value.layout == torch.strided:
            if value.nbytes > self.limit or value.is_quantized or value.is_meta:
                raise _NotPlain
            self.on_host &= value.is_cpu
            host = value.detach().cpu().resolve_conj().clone(memory_format=torch.contiguous_format)
            self._add(host.view(-1).view(torch.uint8).numpy())
            return _Described, (f"{value.dtype} {value.shape}",)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject and value.nbytes <= self.limit:
            self._add(value.tobytes())
            return _Described, (f"{value.dtype} {value.shape}",)
        if isinstance(value, torch.dtype | torch.device | torch.Size | complex):
            return _Described, (repr(value),)
        if type(value) in (Counter, OrderedDict, deque) or _has_plain_factory(value):
            return _Described, (type(value).__name__, list(value.items() if isinstance(value, dict) else value))
        if value is _Described:
            return NotImplemented
        raise _NotPlain


def _has_plain_factory(value: Any) -> bool:
    return type(value) is defaultdict and value.default_factory in _FACTORIES.values()


def _is_tagged(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2 and isinstance(value[0], str) and value[0] in _TAGS


def _walk(state: Any, leaf: Callable[[Any], Any]) -> Any:
    if isinstance(state, dict) and not _has_plain_factory(state):
        kind = type(state) if type(state) in (Counter, OrderedDict) else dict
        return kind({_walk(key, leaf): _walk(value, leaf) for key, value in state.items()})
    if type(state) in (list, tuple, set) and not _is_tagged(state):
        return type(state)(_walk(value, leaf) for value in state)
    return leaf(state)
