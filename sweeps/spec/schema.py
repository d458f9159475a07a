"""The spec's sections. `train` and `models` hold search spaces, which `blocks` checks."""

import copy
import json
import re
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from sweeps.errors import InputError
from sweeps.models.settings import Values
from sweeps.spec.blocks import Block
from sweeps.spec.section import Duration, Names, Section
from sweeps.spec.settings import under
from sweeps.trainers.config import as_json
from sweeps.trainers.settings import Goal, Metric

DEFAULT_TRIALS, MAX_TRIALS, MAX_REPEATS = 24, 100_000, 100


class Ranking(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)] = "loss"
    """The validation score that ranks the trials. `metric: NAME` is short for one to minimise."""
    goal: Goal = "minimize"
    """Which way is better."""
    target: float | None = None
    """Once a completed trial is this good, no more are started."""

    @property
    def metric(self) -> Metric:
        return Metric(self.name, self.goal)


def expand_metric_name(metric: object) -> object:
    return {"name": metric} if isinstance(metric, str) else metric


NamedRanking = Annotated[Ranking, BeforeValidator(expand_metric_name, json_schema_input_type=Ranking | str)]


class Search(Section):
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """Trials in all. Default: 24, or the whole grid."""
    method: Literal["bayes", "tpe", "random", "grid"] = "bayes"
    """How configs are drawn."""
    start_with: Annotated[list[Values], BeforeValidator(lambda value: value or [])] = Field(default_factory=list)
    """Settings to try first, each `{model: NAME, ...}` with `train`'s under `train`. What is left out is drawn."""
    scheduler: Annotated[Literal["asha", "none"], BeforeValidator(lambda value: value or "none")] = "asha"
    """Whether to pause trials that fall behind, or for a script to stop them."""
    grace: Annotated[int, Field(ge=1)] | None = 1
    """The epoch of ASHA's first rung. With null, as for a script, a tenth of a finished trial's epochs."""
    reduction: Annotated[int | float, Field(ge=1.1)] = 3
    """One trial in this many passes a rung, and each rung is this many times as late."""
    rungs: list[Annotated[int, Field(ge=1)]] | None = None
    """The epochs of ASHA's rungs, in place of those that `grace` and `reduction` give."""
    rung_score: Literal["best", "latest"] = "best"
    """What a rung compares: each trial's best score so far, or its score at that epoch, which prunes more."""
    max_paused: Annotated[int, Field(ge=0)] = 16
    """Trials of a block that may wait at its rungs when another is drawn. Each holds a checkpoint on disk."""
    finish: Annotated[int, Field(ge=1)] = 1
    """Trials of each block that are trained to the end, at least."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Seeds the search, the data and the trials, which all share one seed."""
    time_limit: Duration | None = None
    """For the sweep. Running trials are then paused, and ranked by their best epoch."""
    trial_time_limit: Duration | None = None
    """For one trial, which then counts as completed."""
    concurrency: Annotated[int, Field(ge=1)] | None = None
    """Trials at once. Default: as many as the cluster holds."""
    keep: Annotated[int, Field(ge=1)] = 3
    """The best trials that keep their weights, besides the best of each block."""
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = 1
    """Seeds in all for each trial that keeps its weights. The best mean wins."""


class Resources(Section):
    device: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_]*$")] = "auto"
    """A torch device type, with no index. `auto` is what torch finds on a node with a GPU, else cpu."""
    ranks: Annotated[int, Field(ge=1)] = 1
    """Processes that train one trial together."""
    cpus: Annotated[float, Field(ge=0.01)] = 1
    """CPUs per rank, which is also its number of threads."""
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    """GPUs per rank; a fraction packs trials on one. Default: on a GPU, 1 or a share by measured memory."""
    step_time_limit: Duration = 600
    """A step that takes more seconds is a hang."""
    checkpoint_every: Duration = 120
    """Seconds, within an epoch. Each epoch's end has one too."""
    autoscale: bool = False
    """Wait for nodes that the cluster does not have yet. Set `search.concurrency` with it."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.ranks > 1 and 0 < (self.gpus or 0) < 1:
            raise ValueError("NCCL refuses two ranks on one GPU. Set gpus to 1, or ranks to 1")
        if self.device == "cuda" and self.gpus == 0:
            raise ValueError("device is cuda, so gpus must be above 0")
        if self.device == "gpu":
            raise ValueError('torch calls that device "cuda"')
        if self.cpus > 1 and self.cpus % 1:
            raise ValueError("cpus above 1 must be a whole number")
        return self


class Triage(Section):
    finish_on_cpu: bool = False
    """Go on training on the CPU when no change saves a trial on the accelerator."""
    time_limit: Duration = 600
    """Seconds for each replay and experiment, and for finding the failing module. For a script, 120."""
    audit: bool = True
    """Compare gradients with the CPU's before a trial trains on an accelerator."""
    transfers: bool = True
    """Watch two early steps for copies between the host and the device."""


class Tracking(Section):
    uri: str | None = None
    """An MLflow server or database. Default: MLFLOW_TRACKING_URI, else SQLite in the sweep folder."""
    experiment: str | None = None
    """The MLflow experiment. Default: the sweep's name."""
    log_every: Annotated[int, Field(ge=1)] = 10
    """Steps between logged losses and gradient norms. Each epoch's first step is logged too."""


Settings = Annotated[Values, BeforeValidator(lambda value: {} if value is None else value)]


class Spec(Section):
    """What every kind's spec has."""

    code_keys: ClassVar[tuple[str, ...]] = ()  # of a block, which name the user's files
    runs_in_child: ClassVar[bool] = False  # whether its program starts a process for each attempt

    format: Literal[1] = 1
    """The spec's format."""
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Default: the name of the data file, the task, or the script's block."""
    other_metrics: list[NamedRanking] = Field(default_factory=list)
    """Further objectives, for the front. They may be written as the rest of a list under `metric`."""
    search: Search = Search()
    train: Settings = Field(default_factory=dict)
    models: Annotated[dict[str, Settings], BeforeValidator(lambda value: value or {})] = Field(default_factory=dict)
    resources: Resources = Resources()
    triage: Triage = Triage()
    tracking: Tracking = Tracking()
    setup: Names = Field(default_factory=list)
    """Python files that every worker imports first."""
    _notes: list[str] = PrivateAttr(default_factory=list)  # on how its file was read
    _is_stored: bool = PrivateAttr(False)

    @model_validator(mode="before")
    @classmethod
    def _first_metric_ranks(cls, document: Any) -> Any:
        if not (isinstance(document, dict) and isinstance(metrics := document.get("metric"), list) and metrics):
            return document
        return document | {"metric": metrics[0], "other_metrics": metrics[1:]}

    @classmethod
    def owns(cls, block: Values, kind: str) -> bool:
        """Whether a block, as it was written, is of this kind."""
        return kind in block

    @classmethod
    def completed(cls, document: Values, folder: Path) -> Values:
        """Before it is validated. `folder` is its file's."""
        return document

    @classmethod
    def map_paths(cls, document: Values, change: Callable[[str], str]) -> None:
        """Rewrite those that are not code, in a spec that has not been checked yet."""

    @classmethod
    def block_schemas(cls) -> list[Values]:
        """The JSON Schema of each form of block."""
        return []

    @property
    @abstractmethod
    def ranking(self) -> Ranking: ...

    @property
    def refits(self) -> bool:
        """Whether the best trials are trained again at the end, on all the data."""
        return False

    def more_code(self) -> dict[str, Path]:
        """The files to keep besides those of `code_keys`, by their paths in the code folder."""
        return {}

    def document(self) -> dict[str, Any]:
        """As YAML would have it. A setting's value may have keys that are not text."""
        return self.model_dump(mode="json") | self.model_dump(include={"models"})

    @abstractmethod
    def block(self, name: str, code: Path) -> Block:
        """Check one of `models`. The user's files are looked for under `code`."""

    def starts(self, code: Path = Path()) -> list[tuple[str, Block]]:
        """Each entry of `search.start_with` as JSON, and its block with those settings fixed."""
        found = []
        for number, entry in enumerate(self.search.start_with, 1):
            with under(f"search.start_with, entry {number}: "):
                settings = dict(entry)
                name = settings.pop("model", next(iter(self.models)) if len(self.models) == 1 else None)
                if name not in tuple(self.models):
                    raise InputError(f"name its block, as in model: {next(iter(self.models), 'lstm')}.")
                block = self._fixing(name, settings).block(name, code)
                if not block.axes:
                    block.config({})  # which raises if they do not go together
                found.append((json.dumps([as_json(entry)], sort_keys=True), block))
        return found

    def _fixing(self, name: str, settings: Values) -> Self:
        written = copy.deepcopy(self.models[name])
        for key, value in settings.items():
            if key in ("train", "parameters") and isinstance(value, dict):
                written[key] = (written.get(key) or {}) | {one: _fixed(part) for one, part in value.items()}
            else:
                (written["parameters"] if key in written.get("parameters", ()) else written)[key] = _fixed(value)
        return self.model_copy(update={"models": {name: written}})

    def blocks(self, code: Path = Path()) -> dict[str, Block]:
        blocks = {}
        for name in self.models:
            if not re.fullmatch(r"\w[\w .+-]{0,59}", name):
                raise InputError(f"models.{name}: a block's name is up to 60 letters, digits, spaces and _.+-")
            block = blocks[name] = self.block(name, code)
            if self.search.method == "grid" and block.grid is None:
                axis = next(axis for axis, space in block.axes.items() if space.coordinates() is None)
                where = f"models.{name}.{axis.removeprefix('model.')}" if axis.startswith("model.") else axis
                raise InputError(f"{where}: a grid search needs values: [...], or a short range of integers.")
        return blocks

    def checked_blocks(self) -> dict[str, Block]:
        """For a new sweep, whose every swept setting must have its effect. A stored one goes on as it began."""
        blocks = self.blocks()
        if refusal := next((text for block in blocks.values() for text in block.refusals()), None):
            raise InputError(refusal)
        self.starts()
        if self.other_metrics and self.ranking.name in ("parameters", "train_seconds"):
            raise InputError(
                f"metric: the first ranks epochs too, so it must be a score. Put {self.ranking.name} later."
            )
        size = sum(block.size for block in blocks.values())
        if self.search.method == "grid" and size > MAX_TRIALS:
            raise InputError(
                f"search.method: the grid has {size:,} configs, and a sweep at most {MAX_TRIALS:,} trials, in which "
                "most settings would never vary. Use the method bayes or random, or offer fewer values."
            )
        return blocks


def _fixed(value: object) -> object:
    return {"value": value} if isinstance(value, dict | list) else value
