"""Whichever accelerator a script asks for, however it spells that, it gets the trial's device.

A `TorchFunctionMode` would slow every operation, and turn off some of torch's fast paths. So only the calls that
take a device are wrapped.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.jit._builtins import _find_builtin, _register_builtin
from torch.utils._device import _device_constructors

from sweeps.trainers.scripts.inside.loggers import LIGHTNINGS
from sweeps.trainers.scripts.inside.patching import on_import, wrap
from sweeps.trainers.user_code.local_imports import is_library

_LIKE = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_NEW = ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor")
_TYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}
_TYPES |= {"Int": torch.int32, "Byte": torch.uint8, "Bool": torch.bool}
_NO_EFFECT = ("synchronize", "set_device", "empty_cache", "reset_peak_memory_stats", "init")
_NO_MEMORY = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "current_device")


class Redirect:
    def __init__(self, device: torch.device, cards: int) -> None:
        """Where the device is not CUDA, the script is told that there are that many `cards`."""
        self.device, self.cards = device, cards
        self.was_needed = False  # whether the script has asked for a device that it would not get alone

    def __call__(self, asked: Any) -> Any:
        if type(asked) not in (torch.device, str, int) or asked == self.device:
            return asked
        kind = "cuda" if isinstance(asked, int) else str(asked).partition(":")[0]
        if kind in ("cpu", "meta"):
            return asked
        if kind == "cuda" == self.device.type:  # ranks that it starts itself may have a card each
            index = asked if isinstance(asked, int) else torch.device(asked).index
            if index is None or index < torch.cuda.device_count():
                return asked
        self.was_needed = True
        return self.device

    @contextlib.contextmanager
    def to(self, device: torch.device) -> Iterator[None]:
        before, self.device = self.device, device
        try:
            yield
        finally:
            self.device = before

    def install(self) -> None:
        self._factories()
        wrap(Tensor, "to", self._to)
        wrap(torch.nn.Module, "to", self._to)
        wrap(Tensor, "cuda", self._cuda)
        wrap(torch, "set_default_device", lambda put, device: put(self(device)))
        if self.device.type == "cuda":
            wrap(torch.cuda, "set_device", lambda put, device: put(self(device)))
        else:
            self._without_cuda()
        if self.device.type not in ("cuda", "cpu"):  # on the CPU, torch itself turns CUDA's mixed precision off
            wrap(torch.autocast, "__init__", functools.partial(self._mixed, "device_type"))
            wrap(torch.amp.GradScaler, "__init__", functools.partial(self._mixed, "device"))

    def _mixed(self, name: str, start: Any, made: Any, *args: Any, **kwargs: Any) -> None:
        asked = args[0] if args else kwargs.pop(name, "cuda")
        start(made, self.device.type if asked == "cuda" else asked, *args[1:], **kwargs)

    def _factory(self, make: Any) -> Any:
        """In one frame, since a solver calls it at each of its steps."""

        @functools.wraps(make)
        def factory(*args: Any, **kwargs: Any) -> Any:
            if "device" in kwargs and kwargs["device"] != self.device:
                kwargs["device"] = self(kwargs["device"])
            if "pin_memory" in kwargs and self.device.type != "cuda":
                kwargs["pin_memory"] = False
            return make(*args, **kwargs)

        return factory

    def _factories(self) -> None:
        names = {one.__name__ for one in _device_constructors()} | {f"{name}_like" for name in _LIKE} | {"normal"}
        for name in sorted(names & vars(torch).keys()):
            operator = _find_builtin(getattr(torch, name))
            setattr(torch, name, self._factory(getattr(torch, name)))
            getattr(torch, name).__qualname__ = name  # for pickle
            if operator:  # or TorchScript would try to compile the wrapper
                _register_builtin(getattr(torch, name), operator)
        for name in _NEW:
            setattr(Tensor, name, self._factory(getattr(Tensor, name)))

    def _to(self, to: Any, moved: Any, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = self(kwargs["device"])
        return to(moved, *map(self, args[:1]), *args[1:], **kwargs)

    def _cuda(self, cuda: Any, tensor: Tensor, device: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        return cuda(tensor, self(device), *args, **kwargs) if self.device.type == "cuda" else tensor.to(self("cuda"))

    def _without_cuda(self) -> None:
        """Libraries are told the truth, since they would go on to call CUDA itself."""
        kind = self.device.type
        card = SimpleNamespace(name=kind, total_memory=0, major=0, minor=0, multi_processor_count=1)
        answers: dict[str, Any] = dict.fromkeys(_NO_EFFECT) | dict.fromkeys(_NO_MEMORY, 0)
        answers |= {"get_device_name": kind, "get_device_properties": card, "get_device_capability": (0, 0)}
        answers |= {"is_available": self.cards > 0, "device_count": self.cards}
        answers |= {"current_accelerator": self.device, "set_device_index": None, "current_device_index": 0}
        for module in (torch.cuda, getattr(torch, "accelerator", torch.cuda)) if self.cards else (torch.cuda,):
            for name in answers.keys() & vars(module).keys():
                wrap(module, name, functools.partial(self._answer_script, answers[name]))
        wrap(FunctionalTensor, "cuda", self._cuda)  # as torch.compile traces it
        wrap(Tensor, "pin_memory", lambda _, tensor, *__, **___: tensor)
        wrap(torch.utils.data.DataLoader, "__iter__", _unpinned)
        wrap(torch, "load", self._load)
        self._generators()
        self._tensor_types()
        for package in LIGHTNINGS:
            on_import(f"{package}.trainer.connectors.accelerator_connector", self._keep_lightning_on_cpu)

    def _load(self, load: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if map_location is None and self.device.type == "cpu":  # it may have been saved from a GPU
            map_location = self.device
        if isinstance(map_location, dict):
            map_location = {saved: str(self(wanted)) for saved, wanted in map_location.items()}
        return load(f, self(map_location), *args, **kwargs)

    def _generators(self) -> None:
        made, redirect = torch.Generator, self

        class Same(type(made)):  # type: ignore[misc]
            def __call__(cls, device: Any = "cpu") -> Any:
                return made(device if device == redirect.device else redirect(device))

            def __instancecheck__(cls, instance: Any) -> bool:
                return isinstance(instance, torch._C.Generator)

        torch.Generator = Same("Generator", (), {})  # type: ignore[misc]

    def _tensor_types(self) -> None:
        dtypes: dict[Any, torch.dtype] = {}
        for name, dtype in _TYPES.items():
            on_host = getattr(torch, f"{name}Tensor")
            made = type(f"{name}Tensor", (), {"__new__": lambda _, *args, made=on_host: made(*args).cuda()})
            setattr(torch.cuda, f"{name}Tensor", made)
            dtypes |= {made: dtype, f"torch.cuda.{name}Tensor": dtype}

        def typed(cast: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            return (
                tensor.to(self.device, dtypes[args[0]]) if args and args[0] in dtypes else cast(tensor, *args, **kwargs)
            )

        wrap(Tensor, "type", typed)

    def _answer_script(self, answer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        if is_library(sys._getframe(2).f_code.co_filename):
            return original(*args, **kwargs)
        self.was_needed |= original.__name__ not in ("is_available", "device_count", "empty_cache")
        return answer

    def _keep_lightning_on_cpu(self, module: Any) -> None:
        def connect(original: Any, connector: Any, **options: Any) -> None:
            self.was_needed |= options.get("accelerator", "auto") not in ("auto", "cpu")
            devices = options.get("devices", "auto")
            count = len(devices) if isinstance(devices, list) else devices if isinstance(devices, int) else 1
            original(connector, **options | {"accelerator": "cpu", "devices": max(1, count)})

        wrap(module._AcceleratorConnector, "__init__", connect)


def _unpinned(iterate: Any, loader: Any) -> Any:
    loader.pin_memory = False
    return iterate(loader)
