"""The ways in which a script could build a module."""

import contextlib
import dataclasses
import io
import pickle
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from sweeps.models.signatures import get_parameters
from sweeps.trainers.isolation import sources
from sweeps.trainers.state.duplicate import duplicate

# Constructors' arguments that torch's Transformer layers keep under another name.
_KEPT_AS = {
    "d_model": "self_attn.embed_dim",
    "nhead": "self_attn.num_heads",
    "batch_first": "self_attn.batch_first",
    "dim_feedforward": "linear1.out_features",
    "dropout": "dropout.p",
}


@dataclass(frozen=True)
class Recipe:
    expression: str
    imports: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    pickled: bool = False


def is_literal(value: object) -> bool:
    if isinstance(value, tuple | list):
        return type(value) in (tuple, list, torch.Size) and all(map(is_literal, value))
    return (
        value is None
        or type(value) in (bool, int, str, torch.dtype)
        or (type(value) is float and abs(value) < torch.inf)
    )


def recipes(module: nn.Module, faithful: bool) -> Iterator[Recipe]:
    """The plainest first: the class of torch's that it is or extends, its own class, and then a pickle."""
    own = type(module)
    base = next(kind for kind in own.__mro__ if getattr(nn, kind.__name__, None) is kind)
    if base is not nn.Module and (base is own or not faithful) and (call := _constructed(base, module)):
        yield Recipe(f"torch.nn.{call}")
    call = None if base is own else _constructed(own, module)
    for whole in (False, True):
        with contextlib.suppress(sources.NoSource):
            if call and (files := sources.files([own], whole)) is not None:
                yield Recipe(f"{sources.home(own)}.{call}", [sources.home(own)], files)
        with contextlib.suppress(sources.NoSource):
            content, defined = _pickled(module)
            if (files := sources.files(defined, whole)) is not None:
                expression = 'torch.load(Path(__file__).with_name("module.pt"), weights_only=False)'
                yield Recipe(expression, [], {"module.pt": content, **files}, pickled=True)


def _constructed(kind: type[nn.Module], module: nn.Module) -> str | None:
    """`Name(...)`, with the arguments read from its attributes, if that builds the like of it."""
    described = nn.RNNBase if issubclass(kind, nn.RNNBase) and kind.__init__.__module__ == nn.LSTM.__module__ else kind
    arguments = {"nonlinearity": module.nonlinearity} if kind is nn.RNN else {}
    for name, parameter in get_parameters(described).items():
        value = getattr(module, name, parameter.default)
        with contextlib.suppress(AttributeError):
            value = attrgetter(_KEPT_AS.get(name, name))(module)
        if name == "bias" and not isinstance(value, bool):
            value = value is not None
        if is_literal(value) and value != parameter.default and (described, name) != (nn.RNNBase, "mode"):
            arguments[name] = value
    try:
        built = kind(**arguments)
    except Exception:
        return None
    if _layout(built) != _layout(module) or not _settings(built).items() <= _settings(module).items():
        return None
    dtypes = {weight.dtype for weight in module.parameters()} - {weight.dtype for weight in built.parameters()}
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    changes = [*(f".to({dtype})" for dtype in dtypes), *([] if module.training else [".eval()"])]
    return f"{kind.__qualname__}({listed}){''.join(changes)}"


def _layout(module: nn.Module) -> dict[str, object]:
    return {name: getattr(value, "shape", None) for name, value in module.state_dict().items()}


def _settings(module: nn.Module) -> dict[tuple[str, str], object]:
    return {
        (path, name): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if is_literal(value) and name != "training" and not name.startswith("_")
    }


def _pickled(module: nn.Module) -> tuple[bytes, list[Any]]:
    """With random weights. Also the classes and functions that it needs, which it finds in the script's folder."""
    defined: list[Any] = []

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if dataclasses.is_dataclass(value) and type(value).__module__.startswith("sweeps.models."):
                # A plug-in may keep its `shape`, and the script runs without this package.
                return SimpleNamespace, (), vars(value)
            if not isinstance(value, type | FunctionType) or sources.is_installed(value):
                return NotImplemented
            defined.append(value)
            return pkgutil.resolve_name, (f"{sources.home(value)}:{value.__qualname__}",)

    module, content = duplicate(module), io.BytesIO()
    for weight in module.parameters():
        weight.detach().normal_(0, 0.1) if weight.is_floating_point() else weight.detach().zero_()
    try:
        torch.save(module, content, pickle_module=SimpleNamespace(Pickler=Pickler, __name__="pickle"))
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise sources.NoSource from error
    return content.getvalue(), defined
