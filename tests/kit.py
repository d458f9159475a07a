"""Small datasets and attempts. Like the code that it serves, it needs only torch and torchsde."""

from pathlib import Path

import numpy as np
import pytest
import torch

from sweeps.models.forecaster import Inputs, Shape
from sweeps.models.frame import Ridge
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.forecasting.dataset import Dataset, Windows
from sweeps.trainers.forecasting.forecast_objective import ForecastObjective, forecast_program
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.group import Group
from sweeps.trainers.learner import Learner
from sweeps.trainers.reports import Checkpoint
from sweeps.trainers.run import run
from sweeps.trainers.settings import Metric, TrainSettings
from sweeps.trainers.state.checkpoint import TrainingState
from sweeps.trainers.worker import Worker

ROOT = Path(__file__).parent.parent
ACCELERATOR = ROOT / "tests" / "accelerator"
ACCELERATORS = ["sim", pytest.param("cuda", marks=pytest.mark.gpu)]
SHAPE = Shape(inputs=3, targets=2, lookback=6, horizon=4, future=1)

BUILT_IN = {
    "lstm": ModelConfig("lstm", {"layers": 2, "hidden": 8, "dropout": 0.3, "patch": 2}),
    "sde fused": ModelConfig("sde", {"encoder": 8, "state": 3, "hidden": 5, "paths": 3, "eval_paths": 4}),
    "sde direct": ModelConfig("sde", {"encoder": 8, "state": 3, "paths": 3, "eval_paths": 4, "engine": "torchsde"}),
    "sde adjoint": ModelConfig("sde", {"encoder": 8, "state": 3, "paths": 3, "eval_paths": 4, "backprop": "adjoint"}),
}


def simulator():
    """The setup file of the simulated device."""
    return str(ACCELERATOR / "simulated.py")


def on_sim(**resources):
    """A spec's sections for it."""
    return {"setup": [simulator()], "resources": {"device": "sim", **resources}}


def faulty(name, **options):
    return ModelConfig("plugin", options=options, source=f"faulty.py:{name}")


def random_inputs(batch=5, shape=SHAPE, irregular=False, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    past = torch.randn(batch, shape.lookback, shape.inputs, generator=generator, dtype=dtype)
    future = torch.randn(batch, shape.horizon, shape.future, generator=generator, dtype=dtype)
    gaps = 0.2 + 2 * torch.rand(batch, shape.horizon, generator=generator, dtype=dtype)
    return Inputs(past, future, gaps if irregular else None)


def waves(windows=65, shape=SHAPE, holes=False):
    """Noisy sine waves. With a batch of 16, the last training batch has one window.

    The ridge is blank, so that a model has all of them to learn.
    """
    rows = shape.lookback + windows + 60
    random = np.random.default_rng(0)
    inputs = np.sin(np.arange(rows)[:, None] / (2 + np.arange(shape.inputs))) + 0.1 * random.normal(
        size=(rows, shape.inputs)
    )
    inputs = inputs.astype(np.float32)
    targets = (
        np.where(random.random((rows, shape.targets)) < 0.3, np.nan, inputs[:, : shape.targets]) if holes else None
    )
    places = {"train": (shape.lookback, windows), "val": (rows - 50, 20), "test": (rows - 25, 20)}
    splits = {name: Windows(np.array([first]), np.array([count])) for name, (first, count) in places.items()}
    return Dataset(
        shape, inputs, targets, None, np.array([0]), np.ones((1, shape.targets)), splits, ridge=Ridge.blank(shape)
    )


def attempt(model, kind="train", train=None, **options):
    settings = TrainSettings(**{"epochs": 2, "batch_size": 16, "lr": 0.01, **(train or {})})
    setup = (simulator(),) if options.get("device") == "sim" else ()
    return Attempt(
        kind, model.config({"train": vars(settings)}), **{"metric": Metric("mse"), "setup": setup, **options}
    )


def reports_of(one, dataset=None, code=ACCELERATOR):
    return list(run(forecast_program(dataset or waves()), one, Worker(code)))


def learner_of(one, dataset):
    worker = Worker()
    return Learner(one, worker, ForecastObjective(dataset, one, worker), Group(), None)


def only(kind, reports):
    return [report for report in reports if isinstance(report, kind)]


def final_weights(reports):
    assert only(Checkpoint, reports), reports[-1].traceback or reports[-1].message
    return TrainingState.load(only(Checkpoint, reports)[-1].content).latest.weights


def relative_error(got, wanted):
    return ((got.cpu() - wanted.cpu()).norm() / wanted.norm().clamp(min=1e-30)).item()


def on_two_ranks(module, *arguments):
    """Calls the module's `be_rank(rank, *arguments)` in two processes."""
    from tests.forking.client import Python

    calls = (f"from {module} import be_rank; be_rank(*{(rank, *map(str, arguments))!r})" for rank in (0, 1))
    ranks = [Python("-c", call, cwd=ROOT) for call in calls]
    try:
        assert [rank.wait(timeout=200) for rank in ranks] == [0, 0], [
            rank.kill() or rank.stdout.read() for rank in ranks
        ]
    finally:
        for rank in ranks:
            rank.kill()
