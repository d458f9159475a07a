"""The sweep's copies of the project's code and configuration files, as one run of a script gets them."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from sweeps.trainers.reports import CodeFile
from sweeps.trainers.scripts.sandbox.project import CODE_SUFFIXES
from sweeps.trainers.scripts.script import KEPT


class Snapshot:
    def __init__(self, code: Path, added: Mapping[str, bytes], unstored: Mapping[str, bytes]) -> None:
        """All are by their names in the code directory.

        `added` were stored since the worker got `code`. `unstored` are to be stored only once a script has read them.
        """
        files = (path for path in (code / KEPT).rglob("*") if path.is_file())
        stored = {str(path.relative_to(code)): path.read_bytes() for path in files} | dict(added)
        self.contents = {Path(name.removeprefix(KEPT)): content for name, content in {**unstored, **stored}.items()}
        self._stored_names = set(stored)

    def get_file_to_store(self, path: Path) -> CodeFile | None:
        """Return the copy of a file that the script has read, unless the sweep has stored it or must not."""
        if (name := f"{KEPT}{path}") in self._stored_names:
            return None
        self._stored_names.add(name)
        content, mode = self.contents.get(path), 0o600
        with contextlib.suppress(OSError):  # this node may lack the project
            mode = path.stat().st_mode & 0o777
            if content is None and path.suffix in CODE_SUFFIXES:  # of a project too large to be read at launch
                content = path.read_bytes()
        return None if content is None else CodeFile(name, content, mode)
