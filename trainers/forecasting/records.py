"""What the driver and a forecaster's worker tell each other, within the core's records. It imports no torch."""

from dataclasses import dataclass, field
from typing import Literal

from sweeps.models.settings import FAMILIES, Values
from sweeps.trainers.config import Config, as_json

SQUARED = ("mse", "msse")  # the scores that are least at the mean


@dataclass(frozen=True)
class ModelConfig:
    family: Literal["lstm", "sde", "plugin"]
    settings: Values = field(default_factory=dict)
    options: Values = field(default_factory=dict)  # for the user's class: a plug-in or dynamics
    source: str | None = None

    @staticmethod
    def of(config: Config) -> "ModelConfig":
        family, values = config.details["family"], config["model"]
        settings = {name: value for name, value in values.items() if hasattr(FAMILIES.get(family), name)}
        return ModelConfig(family, settings, {name: values[name] for name in config.details["options"]}, config.source)

    def config(self, sections: dict[str, Values]) -> Config:
        details = {"family": self.family, "options": list(self.options)}
        return Config(sections | {"model": as_json(self.settings | self.options)}, self.source, details)


@dataclass(frozen=True)
class Breakdown:
    """The details of a forecast's evaluation."""

    blocks: list[float] = field(default_factory=list)  # the metric over runs of windows, or of a panel's series
    mse_by_step: list[float] = field(default_factory=list)
    calibration: list[tuple[float, float]] = field(default_factory=list)  # (promised, actual) coverage
    own_units: list[dict[str, float]] = field(default_factory=list)  # each target's mae, rmse and bias
