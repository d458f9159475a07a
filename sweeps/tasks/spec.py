"""The spec of a sweep over the user's own tasks."""

from collections.abc import Callable
from pathlib import Path
from typing import override

from sweeps.errors import InputError
from sweeps.models.settings import Values
from sweeps.spec.blocks import Block
from sweeps.spec.json_schema import Schema, section, train_section
from sweeps.spec.load import Document, absolute, is_wandb, map_source, written_blocks
from sweeps.spec.outline import split_source
from sweeps.spec.schema import NamedRanking, Ranking, Spec
from sweeps.spec.settings import under
from sweeps.tasks.block import read_block
from sweeps.tasks.wandb import from_wandb

# Nothing is done to a task that its spec does not ask for.
TRAIN_DEFAULTS: Values = {"schedule": "constant", "clip": None, "patience": None}


class TaskSpec(Spec):
    metric: NamedRanking = Ranking()
    """The validation score that ranks the trials."""
    workdir: str | None = None
    """A task's working folder, on the workers that have it. Default: the spec's."""
    code_keys = ("task",)

    @classmethod
    @override
    def completed(cls, document: Document, folder: Path) -> Document:
        if others := [name for name, block in written_blocks(document).items() if "task" not in block]:
            raise InputError(
                f"models.{others[0]} has no task, and other blocks do. Their scores cannot be compared: "
                "give it one, or sweep it apart."
            )
        if "data" in document:
            raise InputError("data: a task brings its own, from its method `data`. Leave out the table and its flags.")
        return document | {"workdir": document.get("workdir") or str(folder.resolve())}

    @classmethod
    @override
    def map_paths(cls, document: Document, change: Callable[[str], str]) -> None:
        if isinstance(document.get("workdir"), str):
            document["workdir"] = change(document["workdir"])

    @classmethod
    @override
    def block_schemas(cls) -> list[Schema]:
        source = {"type": "string", "description": "`file.py:Class` of your own task."}
        return [section({"task": source, "train": train_section()}, required=["task"], additionalProperties=True)]

    @property
    @override
    def ranking(self) -> Ranking:
        return self.metric

    @override
    def block(self, name: str, code: Path) -> Block:
        return read_block(name, dict(self.models[name]), self.train, code, self._is_stored)


def with_task(document: Document, task: str | None) -> tuple[Document, list[str]]:
    """And notes. `--task` is that of a W&B file, or of each block that names none, or else makes the one block."""
    if task is None:
        if is_wandb(document):
            raise InputError("This W&B sweep file has no program. Add one, or name a class with --task file.py:Class.")
        return document, []
    source = map_source(task, absolute(Path()))
    if is_wandb(document):
        return from_wandb(document, source)
    with under("--task: "):
        blocks = written_blocks(document) or {split_source(source)[1][:60]: {}}
    if all("task" in block for block in blocks.values()):
        raise InputError("--task: every block of the spec names its own task. Leave --task out.")
    return document | {"models": {key: {"task": source, **block} for key, block in blocks.items()}}, []
