"""How a trial trains."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sweeps.models.settings import setting

Goal = Literal["minimize", "maximize"]
MOMENTA = {"sgd": 0.9, "rmsprop": 0.0}  # the optimisers that have one, and their defaults
OPTIMIZER_SETTINGS = ("optimizer", "momentum", "lr", "schedule", "warmup", "weight_decay")  # a task may bring its own


@dataclass(frozen=True)
class Metric:
    """The score that ranks epochs and trials."""

    name: str = "loss"
    goal: Goal = "minimize"

    @property
    def label(self) -> str:
        """To follow a split's name, so that `val_loss` is not shown as "test val_loss"."""
        return re.sub(r"(?i)^(?:val|valid|validation|eval|dev)[_/. -](?=.)", "", self.name)

    def of(self, scores: Mapping[str, float | None]) -> float:
        score = scores.get(self.name)
        return math.nan if score is None else score

    def cost(self, scores: Mapping[str, float | None]) -> float:
        return self.as_cost(self.of(scores))

    def as_cost(self, score: float) -> float:
        """Lower is better, whatever the goal."""
        return -score if self.goal == "maximize" else score


@dataclass(frozen=True)
class TrainSettings:
    epochs: int = setting(8, "The most epochs that a trial trains for.", ge=1)
    batch_size: int = setting(128, "Items in a step, over all ranks together.", ge=1)
    steps_per_epoch: int | None = setting(None, "Ends an epoch early, for very large data.", ge=1)
    shuffle: bool = setting(True, "False gives the training items in order.")
    optimizer: Literal["adamw", "adam", "sgd", "rmsprop"] = setting("adamw", "The optimiser.")
    momentum: float | None = setting(None, "For `sgd`, where it defaults to 0.9, and `rmsprop`, to 0.", ge=0)
    lr: float = setting(2e-3, "The learning rate.", gt=0)
    schedule: Literal["cosine", "linear", "constant"] = setting("cosine", "How the learning rate decays.")
    warmup: float = setting(0.0, "The share of steps over which the learning rate rises.", ge=0, lt=1)
    weight_decay: float = setting(0.0, "Weight decay.", ge=0)
    clip: float | None = setting(1.0, "The largest total gradient norm; null for no clipping.", gt=0)
    patience: int | None = setting(3, "Stop after this many epochs with no gain; null for never.", ge=1)
    weights: Literal["best", "last"] = setting("best", "The epoch that is scored and kept.")
    seed: int | None = setting(None, "For the weights, the batches and the noise. Default: `search.seed`.", ge=0)
    loss: Literal["auto", "mse", "mae", "crps"] = setting(
        "auto", "For forecasting. `auto` is the metric for a point, else CRPS, plus MSE if that is the metric."
    )
    precision: Literal["float32", "bfloat16", "float16"] = setting("float32", "The last two are mixed.")
