"""A forecaster and its windows, as our loop trains them."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from sweeps.models import gpu
from sweeps.models.forecaster import Forecaster
from sweeps.models.forecasts import Forecast, Gaussian, Issued, Point, Quantiles, Samples
from sweeps.models.frame import Ridge
from sweeps.models.kernels import ON_CPU
from sweeps.models.noise import Noise
from sweeps.models.sde.model import NeuralSDE
from sweeps.models.settings import SDESettings
from sweeps.trainers import memory
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.forecasting import kernel_contests as contests
from sweeps.trainers.forecasting.build import build_model, restore_model
from sweeps.trainers.forecasting.dataset import Batch, Dataset, Gatherer
from sweeps.trainers.forecasting.records import SQUARED, ModelConfig
from sweeps.trainers.forecasting.ridge import fit_ridge
from sweeps.trainers.forecasting.scoring import evaluate, evaluation_seeds
from sweeps.trainers.group import micro_batches
from sweeps.trainers.objective import Contest, Losses, MicroBatch, Objective, Scoring
from sweeps.trainers.reports import Evaluation
from sweeps.trainers.run import Program
from sweeps.trainers.seeding import seeded
from sweeps.trainers.settings import TrainSettings
from sweeps.trainers.state.moving import HOST
from sweeps.trainers.state.snapshot import Snapshot
from sweeps.trainers.train import train
from sweeps.trainers.worker import Worker

MAX_SCORED_VALUES, SCORE_TERMS = 16_000_000, 16  # in one batch of validation; as many as scoring holds of each target
TABLE_SHARE = 0.5  # the most that a table may take of the room on a device


def forecast_program(dataset: Dataset) -> Program:
    return partial(train, partial(ForecastObjective, dataset))


def loss_terms(forecast: Forecast, truth: Tensor, loss: str, metric: str) -> Tensor:
    if loss == "auto" and not isinstance(forecast, Point):
        # A sum of proper scores is proper: the spread is learnt, and the mean for what it is judged by.
        # Among many zeros, the first would drag the mean towards the median. So there it may not move the mean.
        moved = truth + (forecast.mean - forecast.mean.detach()) if metric == "msse" else truth
        spread = forecast.pinball(moved) if isinstance(forecast, Quantiles) else forecast.crps(moved)
        return spread + forecast.squared_error(truth) if metric in SQUARED else spread
    loss = metric if loss == "auto" else loss
    if loss in ("mae", "mase"):
        return ((forecast.quantile(0.5) if isinstance(forecast, Quantiles) else forecast.mean) - truth).abs()
    return forecast.squared_error(truth) if loss in SQUARED else forecast.crps(truth)


class ForecastObjective(Objective):
    fuses = True

    def __init__(self, dataset: Dataset, attempt: Attempt, worker: Worker) -> None:
        dataset = dataset.looking_back(attempt.config["data"].get("lookback", dataset.shape.lookback))
        if attempt.kind == "refit":
            dataset = dataset.training_on_everything()
        self.dataset, self.attempt, self.worker, self.config = dataset, attempt, worker, ModelConfig.of(attempt.config)
        self.settings = TrainSettings(**attempt.config["train"])
        if attempt.changes.kernels_off and self.config.family == "sde":
            self.config = replace(self.config, settings=self.config.settings | {"engine": "torchsde"})
        self.runs_user_code = self.config.source is not None
        self.wants_graphs = not self.runs_user_code and bool(self.config.settings.get("cuda_graphs"))
        # A replay runs the torch operations that the device ran, and the audit's few rows would never earn Numba back.
        self.kernels = ON_CPU if attempt.device == "cpu" and attempt.kind != "replay" else frozenset()
        self._gatherers: dict[torch.device, Gatherer] = {}

    def build(self) -> Forecaster:
        return self._ready(build_model(self.config, self.dataset.shape, self._ridge(), self.worker.code))

    def _ridge(self) -> Ridge | None:
        """The driver has fitted it for the longest look-back, on the training rows."""
        settings = self.config.settings
        unread = self.config.family == "plugin" or (
            settings.get("scale_windows") and settings["linear_start"] == "zero"
        )
        if unread or self.dataset.ridge:
            return self.dataset.ridge
        return self.worker.group.first(fit_ridge(self.dataset))

    def restore(self, snapshot: Snapshot, device: torch.device) -> Forecaster:
        shape, seed = self.dataset.shape, self.attempt.seed
        return self._ready(restore_model(self.config, shape, seed, snapshot, self.worker.code, device))

    def _ready(self, model: Forecaster) -> Forecaster:
        self.engine, model.kernels = model.engine, self.kernels
        if "numba" in self.kernels:  # compile now, and not within a step's time limit
            if model.draws_noise:
                self._noise(0, 1, slice(None)).normal(0, like=torch.empty(0, device=HOST))
            if model.engine == "fused":
                from sweeps.models.sde.fused import compiled

                compiled.load()
        return model

    def kernel_contests(self, module: nn.Module, device: torch.device) -> dict[str, Contest]:
        found: dict[str, Contest] = {}
        if not gpu.applies(device):
            return found
        if module.draws_noise:
            found["triton_noise"] = partial(contests.against_noise, device)
        if isinstance(module, NeuralSDE) and module.scheme:
            state, hidden = module.settings.state, module.settings.hidden
            if gpu.fits(state, hidden):
                found["triton_solve"] = partial(contests.against_solve, module.scheme, state, hidden, device)
        return found

    def use_kernels(self, module: nn.Module, kernels: frozenset[str]) -> None:
        self.kernels = cast(Forecaster, module).kernels = kernels

    def graph_obstacle(self, device: torch.device) -> str | None:
        return None if self._gatherer(device).device == device else "there is no room for the table"

    def body(self, module: nn.Module) -> nn.Module:
        return cast(Forecaster, module).body()

    def training_items(self) -> int:
        return len(self.dataset.splits["train"])

    def load(self, module: nn.Module, micro: MicroBatch) -> tuple[Batch, int | Tensor]:
        """With the whole batch's count of targets, which the loss is divided by."""
        gatherer = self._gatherer(micro.device)
        numbers = gatherer.numbers(micro.items) if micro.on_device is None else micro.on_device[1:]
        own = gatherer.batch("train", numbers[micro.rows])
        return self._in_hand(own, slice(None), micro.device), gatherer.count_observed("train", numbers)

    def loss(self, module: nn.Module, batch: tuple[Batch, int | Tensor], micro: MicroBatch) -> Losses:
        (own, count), seed = batch, micro.seed if micro.on_device is None else micro.on_device[0]
        with micro.autocast():
            forecast = module(own.inputs, self._noise(seed, len(micro.items), micro.rows))
        terms = loss_terms(forecast, own.truth, self.settings.loss, self.attempt.metric.name)
        weights = own.observed if own.weight is None else own.observed * own.weight
        return {"loss": (terms * weights).sum() * (1 / count)}

    def evaluate(self, module: nn.Module, scoring: Scoring) -> Evaluation:
        dataset, split, size = self.dataset, scoring.split, self._scored_at_once()
        if scoring.first_items or self.attempt.kind == "refit":  # which has trained on those rows
            dataset = replace(dataset, splits={split: dataset.splits[split].head(scoring.first_items or size)})
        predict = partial(self.predict, module, scoring.device, micro_batch=scoring.micro_batch)
        metric, gatherer = self.attempt.metric.name, self._gatherer(scoring.device)
        return evaluate(predict, dataset, split, metric, size, scoring.group, gatherer)

    def _scored_at_once(self) -> int:
        shape, settings = self.dataset.shape, self.config.settings
        paths = settings.get("eval_paths", SDESettings.eval_paths) if self.config.family == "sde" else 1
        values = shape.horizon * shape.targets * max(paths, SCORE_TERMS)
        return max(1, min(self.settings.batch_size, MAX_SCORED_VALUES // values))

    @torch.no_grad()
    def predict(
        self, module: nn.Module, device: torch.device, batch: Batch, number: int, micro_batch: int | None = None
    ) -> Issued:
        """`number` is that of the batch's first window."""
        self.worker.position.renew()
        noise_seed, global_seed = evaluation_seeds(self.attempt.seed, number)
        with seeded(global_seed) if self.runs_user_code else contextlib.nullcontext():
            parts = [
                module(self._in_hand(batch, rows, device).inputs, self._noise(noise_seed, len(batch), rows))
                for rows in micro_batches(range(len(batch)), micro_batch)
            ]
        return self.dataset.issue(parts[0] if len(parts) == 1 else _join(parts), batch)

    def _noise(self, seed: int | Tensor, batch: int, rows: slice) -> Noise:
        return Noise(seed, batch, rows, self.kernels)

    def _gatherer(self, device: torch.device) -> Gatherer:
        """On that device if the table fits there, else on the host."""
        if device not in self._gatherers:
            fits = self.dataset.nbytes <= memory.room(device, self.attempt.memory_share) * TABLE_SHARE
            self._gatherers[device] = Gatherer(self.dataset, device if fits else HOST)
        return self._gatherers[device]

    def _in_hand(self, batch: Batch, rows: slice, device: torch.device) -> Batch:
        taken = batch.take(rows, device)
        self.worker.shapes = taken.shapes
        return taken


def _join(parts: list[Any]) -> Forecast:
    if isinstance(parts[0], Samples):
        return Samples(torch.cat([part.paths for part in parts], dim=1), parts[0].mirrored)
    if isinstance(parts[0], Quantiles):
        return Quantiles([torch.cat(level) for level in zip(*(p.values for p in parts), strict=True)], parts[0].levels)
    mean = torch.cat([part.mean for part in parts])
    return Point(mean) if isinstance(parts[0], Point) else Gaussian(mean, torch.cat([p.deviation for p in parts]))
