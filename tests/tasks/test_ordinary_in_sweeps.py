"""Ordinary PyTorch through whole sweeps, in a plug-in and in dynamics. test_ordinary.py has tasks too."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from sweeps.forecasting.data.synthetic import example_table
from tests.sweeping import SMALL_LSTM, SMALL_SDE, by_model, command, launch, weights_of, write_spec

pytestmark = pytest.mark.slow
FILE = Path(__file__).with_name("ordinary.py")
BODIES = ("Unfreezes", "UsesUpAList", "Normalised", "Lazy", "Sparse", "ExtraState")
LONE_LAST = {"batch_size": 57, "steps_per_epoch": None}  # of 685 windows


def block(host, **settings):
    return {"class": f"{FILE}:PlugIn", **settings} if host == "plug-in" else dynamics("Dynamics", **settings)


def dynamics(name, **settings):
    return {"dynamics": f"{FILE}:{name}", **SMALL_SDE, **settings}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    models = {f"{host} {body}": block(host, body=body, sizes=[5]) for host in ("plug-in", "sde") for body in BODIES}
    models |= {
        "joint": dynamics("Joint"),
        "swallows": dynamics("TakesAnything", method="milstein", dt=0.01, adaptive=True, stepss=2, scale=2.0),
    }
    return launch(tmp_path_factory.mktemp("ordinary") / "sweep", models, train=LONE_LAST)


@pytest.mark.parametrize("name", [f"{host} {body}" for host in ("plug-in", "sde") for body in BODIES] + ["joint"])
def test_it_trains_is_tested_and_is_served_as_scored(sweep, name):
    trial = by_model(sweep)[name]
    assert (trial["status"], trial["error"], trial["warnings"]) == ("completed", None, [])
    winner = sweep.status()["best_by_model"][name]
    assert winner["check"]["outcome"] == "same"
    errors = sweep.backtest(model=name, stride=1).eval("forecast - actual") / example_table()["load"][:700].std(ddof=0)
    assert winner["test"]["mse"] == pytest.approx(errors.pow(2).mean(), rel=1e-3 if "plug-in" in name else 0.1)


@pytest.mark.parametrize("host", ["plug-in", "sde"])
def test_a_layer_that_is_unfrozen_trains(sweep, host):
    weights = weights_of(sweep, by_model(sweep)[f"{host} Unfreezes"]["id"])
    assert next(value for name, value in weights.items() if name.endswith("late.bias")).all()


def test_dynamics_that_take_anything_do_not_swallow_the_solvers_settings(sweep):
    trial = by_model(sweep)["swallows"]
    assert (trial["config"]["model"]["solver"], trial["config"]["model"]["scale"]) == ("milstein", 2.0)
    messages = [warning["message"] for warning in trial["warnings"]]
    assert [message.split()[0] for message in messages] == [
        f"models.swallows.{k}" for k in ("dt", "adaptive", "stepss")
    ]
    assert messages[-1].endswith('Did you mean "steps"?')


@pytest.mark.parametrize("model", [SMALL_LSTM | {"type": "lstm"}, dynamics("Dynamics")], ids=["lstm", "dynamics"])
def test_with_a_look_back_of_one_the_model_sees_the_state(tmp_path, model):
    """The best forecast of this series is -0.8 times its last value, and the last value alone is far off."""
    random, values = np.random.default_rng(0), [0.0]
    for shock in random.normal(size=899):
        values.append(-0.8 * values[-1] + shock)
    table = pd.DataFrame({"step": range(900), "y": values})
    data, train = {"time": "step", "lookback": 1, "horizon": 1}, {"lr": 0.05, "epochs": 4, "steps_per_epoch": None}
    sweep = launch(tmp_path / "sweep", {"net": model | {"subtract_last": True}}, table, data=data, train=train)
    forecasts = [sweep.predict(table.assign(y=[*values[:-1], last]))["forecast"].item() for last in (-2.0, 2.0)]
    assert forecasts == pytest.approx([1.6, -1.6], abs=0.5)


DOUBLE = """
import torch
{}

class Net(torch.nn.Module):
    def __init__(self, shape, salt=0):
        super().__init__()
        self.head = torch.nn.Linear(shape.lookback, shape.horizon)

    def forward(self, past):
        assert torch.get_default_dtype() == torch.zeros(1).dtype == torch.{}
        return self.head(past[:, :, 0]).unsqueeze(-1)

class Drift(torch.nn.Linear):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self):
        super().__init__(3, 3)

    def f(self, t, y):
        return self(y)

    def g(self, t, y):
        return y.sigmoid()
"""


def test_a_files_default_dtype_holds_for_its_own_trials_and_for_no_others(tmp_path):
    (tmp_path / "helper.py").write_text("import torch\ntorch.set_default_dtype(torch.float64)\n")
    for name, start in {"double": "import helper", "twin": "import helper", "single": ""}.items():
        (tmp_path / f"{name}.py").write_text(DOUBLE.format(start, "float64" if start else "float32"))
    models = {
        "double": {"class": f"{tmp_path}/double.py:Net", "salt": {"values": [0, 1]}},
        "single": {"class": f"{tmp_path}/single.py:Net"},
        "lstm": SMALL_LSTM,
        "twin": {"dynamics": f"{tmp_path}/twin.py:Drift", **SMALL_SDE},
    }
    sweep = launch(tmp_path / "sweep", models, search={"keep": 5})
    status = sweep.status()
    assert [trial["error"] and trial["error"]["traceback"] for trial in status["trials"]] == [None] * 5
    assert {winner["check"]["outcome"] for winner in status["best_by_model"].values()} == {"same"}
    dtypes = [{weight.dtype for weight in weights_of(sweep, trial["id"]).values()} for trial in status["trials"]]
    assert dtypes == [{torch.float64}, {torch.float32}, {torch.float32}, {torch.float64}, {torch.float64}]
    assert (len(sweep.predict(model="double")), torch.get_default_dtype()) == (4, torch.float32)


FLAWED = """
import torch

class Sound(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape.lookback, shape.horizon)

    def forward(self, past):
        return super().forward(past[:, :, 0]).unsqueeze(-1)

class FailsInValidation(Sound):
    def forward(self, past):
        return super().forward(past) if self.training else 1 // 0

class CannotBeLoaded(Sound):
    def get_extra_state(self):
        return 1

    def set_extra_state(self, state):
        raise KeyError("vocabulary")
"""


def test_doctor_finds_a_model_that_fails_in_validation_or_when_its_checkpoint_is_loaded(tmp_path):
    (tmp_path / "flawed.py").write_text(FLAWED)
    models = {name: {"class": f"flawed.py:{name}"} for name in ("Sound", "FailsInValidation", "CannotBeLoaded")}
    result = command("doctor", write_spec(tmp_path / "spec.yaml", models))
    lines = [line for line in result.stdout.splitlines() if " on cpu: " in line]
    assert (result.returncode, [line.split()[0] for line in lines]) == (1, ["ok", "FAULT", "FAULT"])
    assert "validation: ZeroDivisionError" in lines[1]
    assert "KeyError: 'vocabulary' (flawed.py:20)" in lines[2]


def test_one_seed_cannot_tell_two_identical_blocks_apart(tmp_path):
    twin = SMALL_LSTM | {"type": "lstm", "linear": False}
    text = command("status", launch(tmp_path / "sweep", {"one": twin, "two": twin}).path).stdout
    (line,) = (line for line in text.splitlines() if "runner-up" in line)
    assert "noise" not in line
    assert "With one seed, the sweep cannot tell" in text
