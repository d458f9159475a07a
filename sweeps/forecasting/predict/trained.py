"""A trial's best weights with all that it takes to use them."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from sweeps.forecasting.data.baselines import Baselines
from sweeps.forecasting.data.encoding import Encoding
from sweeps.forecasting.tables.reading import Decisions
from sweeps.models.forecaster import Forecaster
from sweeps.models.forecasts import Issued
from sweeps.models.noise import Noise
from sweeps.trainers.config import Config
from sweeps.trainers.forecasting.build import restore_model
from sweeps.trainers.forecasting.dataset import Batch
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.forecasting.scoring import Predictor, evaluation_seeds
from sweeps.trainers.seeding import seeded
from sweeps.trainers.state.snapshot import Snapshot
from sweeps.trainers.user_code.loading import settings_of

MAX_VALUES = 24_000_000  # in the paths of a batch; one window may have half
PATHS = 1024  # behind an SDE's forecast and interval


@dataclass(frozen=True)
class Description:
    trial: str
    config: Config
    seed: int
    reading: Decisions
    encoding: Encoding  # the sweep's, with the longest look-back
    setup: list[str]


@dataclass(frozen=True)
class TrainedModel:
    description: Description
    snapshot: Snapshot
    code: Path
    correlation: Tensor | None = None  # of an LSTM's errors over the horizon, if validation has measured it

    @property
    def trial(self) -> str:
        return self.description.trial

    @property
    def encoding(self) -> Encoding:
        return self.description.encoding.looking_back(self.description.config["data"].get("lookback"))

    @property
    def batch_size(self) -> int:
        values = self.encoding.shape.horizon * self.encoding.shape.targets
        return max(1, min(32, MAX_VALUES // (values * self.config(PATHS).settings.get("eval_paths", 1))))

    def predictor(self, baselines: Baselines, split: str, paths: int = PATHS) -> Predictor:
        """For any windows of the baselines' dataset, whose look-back may be longer than this model's."""
        module, lookback = self.module(paths), self.encoding.lookback

        @torch.no_grad()
        def predict(batch: Batch, number: int) -> Issued:
            noise_seed, global_seed = evaluation_seeds(self.description.seed, number)
            with self.settings(), seeded(global_seed):
                forecast = module(batch.inputs.last(lookback), Noise(noise_seed, len(batch)))
            return baselines.dataset.issue(forecast, batch)

        return predict

    def config(self, paths: int | None = None) -> ModelConfig:
        """An SDE samples `paths` paths, or as many pairs as a very wide window has room for."""
        config = ModelConfig.of(self.description.config)
        if config.family == "sde" and paths:
            shape = self.encoding.shape
            paths = min(paths, max(4, MAX_VALUES // (4 * shape.horizon * shape.targets) * 2))
            return replace(config, settings=config.settings | {"eval_paths": paths})
        return config

    def module(self, paths: int | None = None) -> Forecaster:
        """On the CPU, ready to forecast."""
        shape, seed = self.encoding.shape, self.description.seed
        with self.settings():
            return restore_model(self.config(paths), shape, seed, self.snapshot, self.code)

    def settings(self) -> contextlib.AbstractContextManager[None]:
        """torch's, as the model's file has them."""
        return settings_of(self.description.config.file, self.code, self.description.setup)
