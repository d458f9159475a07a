"""From a YAML file or a dictionary, and the flags that override it, to a checked spec."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from sweeps.errors import InputError, nearest
from sweeps.spec.schema import Spec
from sweeps.spec.text import MAX_BYTES, decode, parse_yaml, plain

Document = dict[str, Any]  # a spec as it was written, before any check


def parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise InputError(f"--set {assignment}: write it as key.path=VALUE, like train.epochs=4.")
    if len(text) == 1 and not text.isalnum() and text != "~":  # such as a delimiter
        return key.strip(), text
    try:
        return key.strip(), parse_yaml(text)
    except InputError as error:
        if text.lstrip()[0] in "%@`*":  # YAML keeps these for itself, and a time format starts with one
            return key.strip(), text
        raise InputError(f"--set {key}: {error}") from None


@contextlib.contextmanager
def naming(file: Path | None) -> Iterator[None]:
    """Errors say which file they are in."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}" if file else str(error)) from None


def absolute(folder: Path) -> Callable[[str], str]:
    return lambda path: str((folder / Path(path).expanduser()).resolve())


def is_wandb(document: Document) -> bool:
    return "parameters" in document and "models" not in document


def read_document(file: Path) -> Document:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    hint = "" if file.suffix.lower() in (".yaml", ".yml", ".json") else " If it is your table, pass it with --data."
    if len(content) > MAX_BYTES:
        raise InputError(f"a spec is at most {MAX_BYTES:,} bytes.{hint}")
    document = parse_yaml(text := decode(content)[0])
    if not isinstance(document, dict):
        raise InputError(f"a spec is a mapping, with keys like data and models.{hint}")
    return parse_yaml(text, yes_and_no=True) if is_wandb(document) else document  # W&B reads it with PyYAML


def map_code_paths(document: Document, keys: tuple[str, ...], change: Callable[[str], str]) -> None:
    """Rewrite the path of each Python file in a spec that has not been checked yet. `keys` are those of a block."""
    setup = document.get("setup")
    if isinstance(setup, str | list):
        document["setup"] = [change(str(file)) for file in ([setup] if isinstance(setup, str) else setup)]
    for block in written_blocks(document).values():
        block.update({key: map_source(block[key], change) for key in keys if isinstance(block.get(key), str)})


def map_source(source: str, change: Callable[[str], str]) -> str:
    file, colon, name = source.rpartition(":")
    return f"{change(file)}:{name}" if colon else source


def written_blocks(document: Document) -> dict[str, Document]:
    models = document.get("models")
    blocks = models.items() if isinstance(models, dict) else ()
    return {name: block if isinstance(block, dict) else {} for name, block in blocks}


def assign(document: Document, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(document.get(parent), dict):
            document[parent] = {}
        document = document[parent]
    document[last] = plain({last: value})[last]


def validate[S: Spec](kind: type[S], document: Document, extra: Literal["forbid", "ignore"] = "forbid") -> S:
    if isinstance(document.get("format"), int) and document["format"] > 1:
        raise InputError(f"format {document['format']} is newer than this version reads. Upgrade sde-sweeps.")
    try:
        return kind.model_validate(document, extra=extra)
    except ValidationError as errors:
        error = errors.errors()[0]
    owner: Any = kind
    path = []
    for part in map(str, error["loc"]):
        if isinstance(owner, type) and issubclass(owner, BaseModel):
            path.append(part)
            if part not in owner.model_fields:
                raise InputError(f"{'.'.join(path)}: unknown key. {nearest(part, owner.model_fields)}")
            owner = owner.model_fields[part].annotation
        elif path == ["models"]:
            path.append(part)
    if error["type"] == "value_error":
        raise InputError(f"{'.'.join(path)}: {error['msg'].removeprefix('Value error, ')}.")
    rule = "must be a mapping of keys to values" if error["type"] in ("model_type", "dict_type") else error["msg"]
    raise InputError(f"{'.'.join(path)}: {rule.replace('Input should', 'must')}, not {error['input']!r}.")
