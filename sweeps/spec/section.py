"""A section of a spec, and the types that several have."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:rs?|ours?)?|d(?:ays?)?)\s*"


def _seconds(value: Any) -> Any:
    if not isinstance(value, str) or re.fullmatch(r"[\d.]+", value):
        return value
    if not re.fullmatch(f"(?:{_PART})+", text := value.strip().lower()):
        raise ValueError(f'"{value}" is not a duration. Write it like 90s, 30m or 1h30m')
    return sum(float(amount) * _SECONDS[unit[0]] for amount, unit in re.findall(_PART, text))


def _listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds, json_schema_input_type=float | str)]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str | float] | str | float | None)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        return {} if value is None else value
