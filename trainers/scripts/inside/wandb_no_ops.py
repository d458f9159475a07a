"""The parts of the wandb stub that do nothing: images, tables, uploads, and exceptions that are never raised."""

import copyreg
import secrets
from functools import cache
from typing import Any, Self

_ERROR_PARENTS = {"AuthenticationError": "CommError", "UnsupportedError": "UsageError"}  # the others derive from Error


def generate_id(length: int = 8) -> str:
    """Return a unique id. It does not use `random`, which every trial seeds with the same value."""
    return secrets.token_hex(length)[:length]


class _NoOpType(type):
    def __getattr__(cls, name: str) -> Any:
        return get_no_op_attribute(name)


class NoOp(metaclass=_NoOpType):
    """Accepts any arguments and has any attribute, as a class and as an instance."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return get_no_op_attribute(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


@cache
def get_no_op_attribute(name: str) -> Any:
    """Return what stands for the attribute `name` of any module, class or object that the stub does not implement."""
    if name.startswith("__") or name == "item":  # an object with `item` would be logged as a tensor
        raise AttributeError(name)
    if name == "generate_id":
        return generate_id
    if name.endswith("Error"):
        parent = Exception if name == "Error" else get_no_op_attribute(_ERROR_PARENTS.get(name, "Error"))
        return type(name, (parent,), {"__module__": "wandb.errors"})
    return _NoOpType(name, (NoOp,), {})


copyreg.pickle(_NoOpType, lambda no_op_class: (get_no_op_attribute, (no_op_class.__name__,)))
