"""The spec of a sweep over the user's own scripts."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, override

from pydantic import BeforeValidator

from sweeps.errors import InputError
from sweeps.models.settings import Values
from sweeps.scripts.block import ScriptBlock, ScriptKeys, read_block
from sweeps.scripts.project_files import find_files_to_store, read_unstored_files
from sweeps.spec.json_schema import Schema
from sweeps.spec.load import Document, written_blocks
from sweeps.spec.schema import Ranking, Spec, expand_metric_name
from sweeps.trainers.scripts.sandbox.project import find_project_root
from sweeps.trainers.scripts.script import Script, SummaryRule

# A replay starts the script again, which is worth waiting for only where it is quick.
DEFAULTS: dict[str, Values] = {"search": {"grace": None}, "triage": {"time_limit": 120}}


class ScriptRanking(Ranking):
    summary: SummaryRule | None = None
    """For a script: how its epochs make its score. Default: as it declares, or the best epoch whose weights exist."""


class ScriptSpec(Spec):
    metric: Annotated[ScriptRanking, BeforeValidator(expand_metric_name, ScriptRanking | str)] = ScriptRanking()
    """The score that ranks the trials, by the name that the script gives it."""
    project_root: str | None = None
    """For a script: the tree that trials must not change. Default: its git work tree, or the parent of `workdir`."""
    runs_in_child = True

    @classmethod
    @override
    def owns(cls, block: Values, kind: str = "script") -> bool:
        """A class of the user's may have settings with those names."""
        return bool(block.keys() & {"script", "command"}) and not block.keys() & {"task", "class", "dynamics"}

    @classmethod
    @override
    def completed(cls, document: Document, folder: Path) -> Document:
        blocks = written_blocks(document)
        if others := [name for name, block in blocks.items() if not cls.owns(block)]:
            raise InputError(f"models.{others[0]} has no script, and other blocks do. Give it one, or sweep it apart.")
        if "data" in document:
            raise InputError("data: a script reads its own. Give it the path under `args`.")
        for block in blocks.values():
            beside = Path(block["script"]).parent if isinstance(block.get("script"), str) else folder.resolve()
            block["workdir"] = block.get("workdir") or str(beside)
        workdir = next(iter(blocks.values()))["workdir"]
        if document.get("project_root") is None and isinstance(workdir, str):
            document["project_root"] = str(find_project_root(Path(workdir), folder.resolve()))
        elif not any(
            Path(str(block["workdir"])).is_relative_to(str(document.get("project_root"))) for block in blocks.values()
        ):
            raise InputError(f"project_root: {document.get('project_root')} does not contain the workdir, {workdir}.")
        written = {name: document.get(name) or {} for name in DEFAULTS}
        return document | {name: DEFAULTS[name] | one for name, one in written.items() if isinstance(one, dict)}

    @classmethod
    @override
    def map_paths(cls, document: Document, change: Callable[[str], str]) -> None:
        if isinstance(document.get("project_root"), str):
            document["project_root"] = change(document["project_root"])
        for block in filter(cls.owns, written_blocks(document).values()):
            block |= {key: change(block[key]) for key in ("script", "workdir") if isinstance(block.get(key), str)}

    @classmethod
    @override
    def block_schemas(cls) -> list[Schema]:
        either = [{"required": ["script"]}, {"required": ["command"]}]
        return [ScriptKeys.model_json_schema() | {"additionalProperties": True, "anyOf": either}]

    @property
    @override
    def ranking(self) -> Ranking:
        return self.metric

    @override
    def block(self, name: str, code: Path = Path()) -> ScriptBlock:
        return read_block(name, self.models[name], self.resources.ranks, self.project_root, self.metric.summary)

    @override
    def more_code(self) -> dict[str, Path]:
        return {name: path for script in self.get_scripts() for name, path in find_files_to_store(script).items()}

    def get_scripts(self) -> list[Script]:
        return [self.block(name).script for name in self.models]

    def read_unstored_files(self) -> dict[str, bytes]:
        return {name: content for script in self.get_scripts() for name, content in read_unstored_files(script).items()}
