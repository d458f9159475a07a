"""Pieces of the JSON Schema that gives editors completion."""

from typing import Any

from pydantic import JsonValue

from sweeps.spec.settings import adapter, defaults
from sweeps.spec.space import DISTRIBUTIONS
from sweeps.trainers.settings import TrainSettings

Schema = dict[str, Any]


def section(properties: Schema, **rules: JsonValue) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False, **rules}


def sweepable(kind: type) -> Schema:
    """Each of a dataclass's settings, as a value or a search space."""
    properties: Schema = {}
    for name, default in defaults(kind).items():
        value = adapter(kind, name).json_schema()
        keys: Schema = {"value": value, "values": {"type": "array", "items": value, "minItems": 1}}
        keys |= {"distribution": {"enum": list(DISTRIBUTIONS)}, "probabilities": {"type": "array"}}
        keys |= {key: {"type": "number"} for key in ("min", "max", "q", "mu", "sigma", "a", "b")}
        space: Schema = {"type": "object", "properties": keys, "additionalProperties": False}
        properties[name] = {"description": value["description"], "default": default, "anyOf": [value, space]}
    return properties


def train_section() -> Schema:
    return section(sweepable(TrainSettings))
