"""Bytes as text, and text as YAML."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

from bs4 import UnicodeDammit
from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.resolver import VersionedResolver

from sweeps.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 100_000, 20, 20_000
# YAML 1.1's other words for true and false, as PyYAML has them. ruamel's 1.1 would add `y` and `n`.
YES_AND_NO = {
    spelling: truth
    for word, truth in {"yes": True, "on": True, "no": False, "off": False}.items()
    for spelling in (word, word.title(), word.upper())
}


def decode(content: bytes) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return found.unicode_markup or "", found.original_encoding or "utf-8"


class _WithYesAndNo(VersionedResolver):
    @override
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return super().resolve(kind, "true" if value in YES_AND_NO else value, implicit)


def parse_yaml(text: str, yes_and_no: bool = False) -> Any:
    """YAML 1.2, in which 1e-4 is a number and a key cannot come twice."""
    text = text.replace("\u00a0", " ")  # as pasted from a web page
    yaml = YAML(typ="safe", pure=True)
    if yes_and_no:
        yaml.Resolver = _WithYesAndNo
    try:
        _check_size(text)
        return plain(yaml.load(text))
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        hint = " Indent with spaces, not tabs." if "\\t" in str(problem) else ""
        hint = " Put quotes around the value." if "'%'" in str(problem) else hint
        raise InputError(f"{f'line {mark.line + 1}: ' if mark else ''}{problem}.{hint}") from None
    except (ValueError, TypeError) as error:
        raise InputError(str(error)) from None


def _check_size(text: str) -> None:
    """Before anything is built: aliases and merge keys can make a short file stand for a vast one."""
    nodes = characters = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    begun: list[tuple[str | None, int, int]] = []  # the collections that are open, and the counts at their starts
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.ScalarEvent):
            anchored[event.anchor] = 1, len(event.value)
            nodes, characters = nodes + 1, characters + len(event.value)
        elif isinstance(event, events.CollectionStartEvent):
            begun.append((event.anchor, nodes, characters))
            nodes += 1
            if len(begun) > MAX_DEPTH:
                raise InputError(f"is nested more than {MAX_DEPTH} deep.")
        elif isinstance(event, events.CollectionEndEvent):
            anchor, nodes_before, characters_before = begun.pop()
            anchored[anchor] = nodes - nodes_before, characters - characters_before
        elif isinstance(event, events.AliasEvent):
            more_nodes, more_characters = anchored.get(event.anchor, (0, 0))
            nodes, characters = nodes + more_nodes, characters + more_characters
            if nodes > 2 * MAX_VALUES or characters > MAX_BYTES:  # a value's key is a node too
                raise InputError(
                    f"holds more than {MAX_VALUES:,} values or {MAX_BYTES:,} characters, once its aliases are expanded."
                )


def plain(document: Any) -> Any:
    """A copy with nothing shared. The spec's own keys become text, and those within a setting's value stay."""
    budget = iter(range(MAX_VALUES))

    def walk(value: Any, depth: int, literal: bool) -> Any:
        if next(budget, None) is None or depth > MAX_DEPTH:
            raise InputError(f"holds more than {MAX_VALUES:,} values, or is nested more than {MAX_DEPTH} deep.")
        if isinstance(value, Mapping):
            return {
                key if literal and isinstance(key, int | float | None) else str(key): walk(
                    item, depth + 1, literal or key == "value"
                )
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [walk(item, depth + 1, True) for item in value]
        return str(value) if isinstance(value, Path) else value

    return walk(document, 0, False)


def dump_yaml(document: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.width = 110
    yaml.dump(document, text)
    return text.getvalue()
