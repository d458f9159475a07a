"""What format 4 changes in a sweep of scripts: it names the project and the scoring rule, and holds no credentials."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from sweeps.record.folder import Folder
from sweeps.scripts.project_files import is_owner_only
from sweeps.trainers.scripts.sandbox.project import CONFIG_SUFFIXES, find_project_root
from sweeps.trainers.scripts.script import KEPT
from sweeps.upgrade.records import Json


def convert_script_sweep(spec: Json, entries: list[Json]) -> None:
    """Change both in place. New trials are scored by their best epoch, as those that they are compared with were."""
    spec["metric"]["summary"] = "best"
    spec["project_root"] = str(find_project_root(Path(next(iter(spec["models"].values()))["workdir"])))
    for event in (entry["event"] for entry in entries if entry["event"]["type"] == "trial_created"):
        details = event["config"]["details"]
        details |= {"summary": "best", "project_root": str(find_project_root(Path(details["workdir"])))}


def remove_secrets(folder: Folder) -> None:
    """Remove what may hold a credential, and give each other copy no wider a mode than its original has."""
    spec_text = folder.spec.read_text("utf-8")
    copies = [path for path in (folder.code / KEPT).rglob("*") if path.is_file()]
    originals = {path: Path("/", path.relative_to(folder.code / KEPT)) for path in copies}
    unread = set(_find_unnamed_configs(copies, spec_text))
    for path, original in originals.items():
        with contextlib.suppress(OSError):  # the project may be gone
            if path.suffix in CONFIG_SUFFIXES and is_owner_only(original):
                unread.add(path)
            path.chmod(path.stat().st_mode & (original.stat().st_mode | 0o700))
    for path in unread:
        path.unlink()
    if "${envvar:" in spec_text:  # the report had the value, and can be written again
        for report in (folder.report, *folder.root.glob("artifacts/**/report.html")):
            report.unlink(missing_ok=True)


def _find_unnamed_configs(copies: list[Path], spec_text: str) -> Iterator[Path]:
    """Yield the configuration files to which no code, setting or other such file refers."""
    configs = {path for path in copies if path.suffix in CONFIG_SUFFIXES}
    code = [path for path in copies if path not in configs]
    code_directories = {directory for path in code for directory in path.parents}
    text = "\n".join([spec_text, *(path.read_text("utf-8", "replace") for path in code)])

    def is_named(path: Path) -> bool:
        names = [path.stem, *(parent.name for parent in path.parents if parent not in code_directories)]
        quoted_names = rf"""["'/](?:{"|".join(map(re.escape, names))})["'/]"""
        is_listed = re.search(rf"(?m)[-:=,\[] *{re.escape(path.stem)} *(?:$|[,\]])", text)
        return bool(path.name in text or f"*{path.suffix}" in text or re.search(quoted_names, text) or is_listed)

    while named := set(filter(is_named, configs)):
        configs -= named
        text += "\n".join(path.read_text("utf-8", "replace") for path in named)
    yield from configs
