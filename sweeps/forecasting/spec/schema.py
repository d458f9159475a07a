"""The spec of a forecasting sweep: its table, and what ranks its trials."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import BeforeValidator, Field, model_validator

from sweeps.forecasting.spec.blocks import read_block
from sweeps.forecasting.tables.reading import Reading
from sweeps.models.settings import FAMILIES, SDESettings, Values
from sweeps.spec.blocks import Block
from sweeps.spec.json_schema import Schema, section, sweepable, train_section
from sweeps.spec.schema import Ranking, Spec
from sweeps.spec.section import Names, Section
from sweeps.spec.settings import read_train
from sweeps.spec.space import Space, parse_space

Moment = Annotated[str, BeforeValidator(str, json_schema_input_type=str | float)]
Share = Annotated[int | float, Field(gt=0)]
Score = Literal["mse", "mae", "mase", "msse", "crps"]


class Split(Section):
    train: Share | None = None
    """Rows (an integer) or a share (a fraction). Default: 0.7."""
    val: Share | None = None
    """The same. Default: 0.15."""
    test: Share | None = None
    """The same. Default: 0.15."""
    val_from: Moment | None = None
    """The time at which validation starts, in place of the sizes."""
    test_from: Moment | None = None
    """The time at which the test rows start."""
    by: Literal["time", "series"] = "time"
    """`series` holds out whole series."""
    horizons: Annotated[int, Field(ge=0)] | None = None
    """Validation and the test each get from one to this many horizons of a series; 0 leaves the sizes as they are."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sizes = [size for size in (self.train, self.val, self.test) if size is not None]
        shares = [size for size in sizes if size < 1]
        if (self.val_from is None) != (self.test_from is None):
            raise ValueError("give both val_from and test_from")
        if self.val_from is not None and (sizes or self.by == "series"):
            raise ValueError("val_from and test_from cut at times, so leave out train, val, test and by")
        if 0 < len(shares) < len(sizes) or any(size > 1 and size % 1 for size in sizes):
            raise ValueError("give every size in rows (integers), or every size as a share below 1")
        if sum(shares) > 1 + 1e-9 or (len(shares) < 3 and sum(shares) > 1 - 1e-9):
            raise ValueError(f"the shares add up to {sum(shares):g}, but all three must fit in 1")
        return self


def _steps_or_space(lookback: Any) -> Any:
    if not isinstance(lookback, dict):
        return lookback
    space = parse_space(lookback)
    if not all(type(steps) is int and steps >= 1 for steps in space.extremes()):
        raise ValueError("every look-back must be a whole number, 1 or more. For a range, give whole ends, or q: 1")
    return lookback if len(set(space.extremes())) > 1 else space.extremes()[0]


class Data(Reading):
    path: str | None = None
    """A CSV, TSV, JSON, Parquet or Excel file, zipped or not. Default: the synthetic example."""
    targets: Names = Field(default_factory=list)
    """The columns to forecast. Default: the only numeric column."""
    inputs: Names = Field(default_factory=list)
    """The columns in the look-back. Default: the targets."""
    known_ahead: Names = Field(default_factory=list)
    """Columns whose values over the horizon are known when forecasting."""
    lookback: Annotated[Annotated[int, Field(ge=1)] | Values | None, BeforeValidator(_steps_or_space)] = None
    """Steps that a model sees, or a search space of them. Default: by the frequency and the length."""
    horizon: Annotated[int, Field(ge=0)] | None = None
    """Steps to forecast; 0 estimates the look-back's last step. Default: by the frequency."""
    season: Annotated[int, Field(ge=1)] | None = None
    """Steps in a season, for MASE, the baselines and the default search; 1 for none. Default: by the frequency."""
    non_negative: bool | None = None
    """Never forecast below zero. Default: for a target that has not been negative."""
    calendar: bool | None = None
    """Add the time of day, week and year as inputs. Default: yes, up to two million rows."""
    scale: Literal["series", "every", "pooled"] | None = None
    """Standardise a panel's longer `series` by their own training rows, `every` one, or all by the `pooled` rows."""
    split: Split = Split()

    @property
    def lookbacks(self) -> Space:
        return parse_space(self.lookback)

    @property
    def longest_lookback(self) -> int:
        return max(self.lookbacks.extremes())


class Final(Section):
    ensemble: bool = True
    """Forecast with a weighted mean of trials and baselines, and not with the best trial alone."""
    refit: bool = True
    """Train those again on all rows."""


def _name_alone(metric: Any) -> Any:
    """It may be written as a task's is."""
    if isinstance(metric, dict) and metric.keys() <= {"name", "goal"} and "name" in metric:
        if metric.get("goal", "minimize") != "minimize":
            raise ValueError("a forecast's scores are errors, so the goal is minimize")
        return metric["name"]
    return metric


class ForecastSpec(Spec):
    data: Data = Data()
    metric: Annotated[Score, BeforeValidator(_name_alone, json_schema_input_type=Score | Ranking)] = "mse"
    """The score that ranks the trials. Default: msse for a target with many zeros, else mase for a panel, else mse."""
    final: Final = Final()
    code_keys = ("class", "dynamics")

    @classmethod
    @override
    def map_paths(cls, document: Values, change: Callable[[str], str]) -> None:
        if isinstance(data := document.get("data"), dict) and isinstance(data.get("path"), str):
            data["path"] = change(data["path"])

    @classmethod
    @override
    def block_schemas(cls) -> list[Schema]:
        shared: Schema = {"type": {"enum": ["lstm", "sde"], "description": "Default: the block's name."}}
        source: Schema = {"type": "string", "description": "`file.py:Class` of your own forecaster."}
        return [
            *(section(shared | sweepable(family) | {"train": train_section()}) for family in FAMILIES.values()),
            section(shared | sweepable(SDESettings), required=["dynamics"], additionalProperties=True),
            section({"class": source}, required=["class"], additionalProperties=True),
        ]

    @property
    @override
    def refits(self) -> bool:
        return self.final.refit

    @property
    @override
    def ranking(self) -> Ranking:
        return Ranking(name=self.metric)

    @override
    def blocks(self, code: Path = Path()) -> dict[str, Block]:
        read_train(self.train, {}, "", self._is_stored)  # there may be no block yet
        return super().blocks(code)

    @override
    def block(self, name: str, code: Path) -> Block:
        block = read_block(name, dict(self.models[name]), self.train, code, self._is_stored)
        searched = isinstance(self.data.lookback, dict)
        return (
            replace(block, sections=block.sections | {"data": {("lookback",): self.data.lookbacks}})
            if searched
            else block
        )
