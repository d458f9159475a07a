import os
import subprocess
import sys

import pytest
import torch

from sweeps.models.noise import Noise
from sweeps.models.sde.fused.engine import FusedEngine
from sweeps.models.sde.solvers import SOLVERS
from sweeps.trainers.forecasting import forecast_objective
from sweeps.trainers.forecasting.build import build_model
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.reports import Epoch
from tests.kit import BUILT_IN, ROOT, SHAPE, attempt, only, random_inputs, reports_of
from tests.models.engines import FUSED_SOLVERS, SIZES, worst_difference


@pytest.mark.parametrize(
    ("settings", "engine"),
    [
        ({}, "fused"),
        ({"sde_type": "stratonovich"}, "fused"),
        ({"engine": "torchsde"}, "torchsde"),
        ({"backprop": "adjoint"}, "torchsde"),
        ({"state": 1000, "hidden": 1000}, "torchsde"),
        ({"state": 1000, "hidden": 1000, "engine": "fused"}, "fused"),
        ({"noise": "general"}, "torchsde"),
        ({"solver": "reversible_heun"}, "torchsde"),
    ],
)
def test_auto_takes_the_fused_engine_wherever_it_applies(settings, engine):
    assert build_model(ModelConfig("sde", settings), SHAPE).engine == engine


@pytest.mark.parametrize("rows", [1, 16, 33])
def test_the_kernel_takes_any_number_of_rows(rows):
    assert worst_difference("heun", rows, 16, 64, 20, 2, irregular=True) < 1e-4


@pytest.mark.parametrize("solver", FUSED_SOLVERS)
def test_the_engines_train_to_the_same_validation_scores(solver):
    fused, torchsde = (
        only(Epoch, reports_of(attempt(ModelConfig("sde", {"solver": solver, "engine": engine}), train={"epochs": 6})))
        for engine in ("fused", "torchsde")
    )
    assert fused[-1].val.scores["crps"] < 0.9 * fused[0].val.scores["crps"]
    assert fused[-1].val.scores == pytest.approx(torchsde[-1].val.scores, rel=0.02)


def test_without_numba_both_families_train_and_match_the_kernels(monkeypatch):
    def scores():
        runs = (attempt(BUILT_IN[name], train={"batch_size": 32}) for name in ("lstm", "sde fused"))
        return [only(Epoch, reports_of(run))[-1].val.scores["crps"] for run in runs]

    compiled = scores()
    monkeypatch.setattr(forecast_objective, "ON_CPU", frozenset())
    monkeypatch.delattr(sys.modules["sweeps.models.sde.fused"], "compiled")
    for name in ("sweeps.models.kernels.random", "sweeps.models.sde.fused.compiled"):
        monkeypatch.setitem(sys.modules, name, None)  # importing it now raises
    assert scores() == pytest.approx(compiled, rel=1e-4)


def test_a_nan_survives_the_kernels_clamps():
    model = build_model(BUILT_IN["sde fused"], SHAPE)
    with torch.no_grad():
        model.drift.bias[0] = torch.nan
    assert model(random_inputs(), Noise(0, 5)).paths.isnan().all()


@pytest.mark.slow
def test_workers_that_compile_together_leave_a_cache_that_the_next_one_uses(tmp_path):
    pytest.importorskip("numba")
    script = (
        "from tests.models.engines import *; from sweeps.models.kernels import sde as kernel\n"
        "assert worst_difference('euler', 5, 3, 4, 2, 1, False) < 1e-4\n"
        "print(len(kernel.forward.stats.cache_hits) + len(kernel.backward.stats.cache_hits))"
    )
    options = {"cwd": ROOT, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "stdout": subprocess.PIPE}
    together = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    assert [worker.communicate() and worker.returncode for worker in together] == [0, 0]
    assert subprocess.run([sys.executable, "-c", script], **options).stdout.strip() == b"2"


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", [(), ("triton_solve",)], ids=["torch", "triton"])
@pytest.mark.parametrize("solver", FUSED_SOLVERS)
def test_on_cuda_it_matches_torchsde(solver, kernels):
    engine = FusedEngine(SOLVERS[solver].scheme, frozenset(kernels))
    for sizes in [*SIZES, (1024, 16, 64, 24, 1)]:
        assert worst_difference(solver, *sizes, True, engine=engine, device="cuda") < 1e-4
