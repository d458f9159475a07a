"""A model block: what is searched, and the config at any coordinates."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, override

from sweeps.models.settings import Values
from sweeps.spec.settings import Link, NoEffect, Spaces, checked, defaults, is_swept, linked
from sweeps.spec.space import Choice, Space
from sweeps.trainers.config import Config, as_json
from sweeps.trainers.settings import MOMENTA, TrainSettings

Coordinates = dict[str, float]  # by axis: "train.lr", "model.hidden"


@dataclass(frozen=True)
class Block:
    name: str
    sections: dict[str, Spaces]  # every setting that was written, fixed or not
    source: str | None = None
    ineffective: list[NoEffect] = field(default_factory=list)
    may_ignore_settings: ClassVar[bool] = False  # whether only its trials' curves can show that

    def defaults(self) -> dict[str, Values]:
        """By section."""
        return {}

    @property
    def warnings(self) -> list[str]:
        return [setting.message for setting in self.ineffective]

    def refusals(self) -> Iterator[str]:
        return (setting.message for setting in self.ineffective if setting.swept)

    @cached_property
    def spaces(self) -> dict[str, Space]:
        return {".".join((name, *path)): space for name, one in self.sections.items() for path, space in one.items()}

    @cached_property
    def axes(self) -> dict[str, Space]:
        return {name: space for name, space in self.spaces.items() if is_swept(space)}

    @cached_property
    def grid(self) -> list[list[float]] | None:
        """Each axis's coordinates, if all are finite."""
        axes = [space.coordinates() for space in self.axes.values()]
        return None if None in axes else [coordinates for coordinates in axes if coordinates]

    @property
    def size(self) -> float:
        return math.inf if self.grid is None else math.prod(map(len, self.grid))

    def centre(self) -> Coordinates:
        """A fair first trial: the defaults where they are on offer, and the middle of every range."""
        usual = {f"{part}.{name}": value for part, values in self.defaults().items() for name, value in values.items()}
        return {name: space.centre(usual.get(name, object())) for name, space in self.axes.items()}

    def config(self, at: Coordinates) -> Config:
        """Raises ValueError where the settings do not go together."""
        return Config({section: as_json(self.values(section, at)) for section in self.sections}, self.source)

    def key(self, config: Config) -> str:
        """The same for two configs that would train the same model."""
        return json.dumps(config.sections, sort_keys=True)

    def values(self, section: str, at: Coordinates) -> Values:
        values: Values = {}
        for path, space in self.sections[section].items():
            group = values
            for name in path[:-1]:
                group = group.setdefault(name, {})
            group[path[-1]] = space.at(at.get(".".join((section, *path)), 0))
        return values


class TrainingBlock(Block):
    """Of a kind that our own loop trains. Its sections are `train`, `model` and perhaps more."""

    @override
    def defaults(self) -> dict[str, Values]:
        return {"train": defaults(TrainSettings)}

    @override
    def refusals(self) -> Iterator[str]:
        yield from super().refusals()
        offered = {name: space.extremes() for (name,), space in self.sections["train"].items()}
        has_one = MOMENTA.keys() & offered.get("optimizer", ()) or "momentum" in linked(self.sections["model"])
        if set(offered.get("momentum", ())) - {None} and not has_one:
            yield "train.momentum: only sgd and rmsprop have one. Offer one as train.optimizer, or leave it out."

    @override
    def config(self, at: Coordinates) -> Config:
        written = {name: checked(TrainSettings, name, value) for name, value in self.values("train", at).items()}
        train = defaults(TrainSettings) | written
        model = {
            path: Choice((train[space.setting],)) if isinstance(space, Link) else space
            for path, space in self.sections["model"].items()
        }
        config = Block(self.name, self.sections | {"model": model}, self.source).config(at)
        return config.replacing("train", train if train["optimizer"] in MOMENTA else train | {"momentum": None})
