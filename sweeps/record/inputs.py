"""What a sweep began with, kept in its folder: the spec and the user's code."""

import json
from collections.abc import Mapping
from pathlib import Path

from sweeps.errors import InputError
from sweeps.record.folder import Folder, get_mode, write_whole
from sweeps.spec.load import Document, map_code_paths, validate
from sweeps.spec.outline import files_needed
from sweeps.spec.schema import Spec
from sweeps.spec.text import dump_yaml, parse_yaml
from sweeps.trainers.reports import Environment


def gather_code[S: Spec](spec: S) -> tuple[S, dict[str, Path]]:
    """The user's files by their names in the code folder, and the spec with its paths pointing there."""
    document = spec.document()
    files = spec.more_code()
    folders: dict[Path, int] = {}

    def copied(written: str) -> str:
        path = Path(written)
        number = folders.setdefault(path.parent, len(folders) + 1)
        files.update({f"{number}/{file.relative_to(path.parent)}": file for file in files_needed(path)})
        return f"{number}/{path.name}"

    map_code_paths(document, spec.code_keys, copied)
    return spec.model_copy(update={key: document[key] for key in ("models", "setup")}), files


def store_code_file(folder: Folder, name: str, content: bytes, mode: int) -> None:
    folder.restrict_to_readers(mode)
    write_whole(folder.code / name, content, mode)


def store(folder: Folder, spec: Spec, code: Mapping[str, Path]) -> None:
    for name, path in code.items():
        store_code_file(folder, name, path.read_bytes(), get_mode(path))
    write_whole(folder.spec, dump_yaml(spec.document()).encode())


def store_environment(folder: Folder, environment: Environment) -> None:
    write_whole(folder.environment, json.dumps(environment, indent=1, default=vars).encode())


def read_stored(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Is the sweep folder whole?") from None


def stored_spec[S: Spec](folder: Folder, kind: type[S]) -> S:
    """To go on with the sweep. Nothing else needs it."""
    return as_stored(kind, parse_yaml(read_stored(folder.spec).decode()))


def as_stored[S: Spec](kind: type[S], document: Document) -> S:
    """The rules for a new spec do not hold, and keys that this version does not know are passed over."""
    spec = validate(kind, document, extra="ignore")
    spec._is_stored = True
    return spec
