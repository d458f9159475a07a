"""What differs on an accelerator: torch's flags, the time that dynamics get, and memory."""

import gc
import weakref

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from sweeps.trainers import reports as r
from sweeps.trainers import torch_settings
from sweeps.trainers.attempt import Changes, Until
from sweeps.trainers.forecasting.forecast_objective import forecast_program
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.run import run
from sweeps.trainers.worker import Worker
from tests.kit import ACCELERATOR, ACCELERATORS, BUILT_IN, attempt, faulty, final_weights, only, reports_of, waves

pytestmark = pytest.mark.slow
SHORT = {"epochs": 1, "steps_per_epoch": 3, "optimizer": "sgd"}
FLAGGED = """
import contextlib
import torch
from torch import nn

{at_import}

class Layer(nn.Linear):
    def forward(self, x):
        tf32 = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
        print(torch.get_float32_matmul_precision(), *tf32)
        return super().forward(x)

class Net(nn.Module):
    def __init__(self, shape):
        super().__init__()
        {when_built}
        self.shape, self.layer = shape, Layer(shape.inputs, shape.horizon * shape.targets)

    def forward(self, past):
        {in_forward}
        with {around}:
            return self.layer(past[:, -1]).view(-1, self.shape.horizon, self.shape.targets)
"""
LOWERED = "torch.set_float32_matmul_precision('medium')"
IEEE = "highest False False"


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize(
    ("parts", "usual"),
    [
        ({"around": "torch.backends.cudnn.flags(enabled=False)"}, "highest False True"),
        ({"around": "torch.backends.cudnn.flags(enabled=True, allow_tf32=False)"}, IEEE),
        ({"at_import": LOWERED}, "medium True True"),
        ({"when_built": LOWERED}, "medium True True"),
        ({"in_forward": LOWERED}, "medium True True"),
        ({"at_import": "torch.backends.cuda.matmul.allow_tf32 = True"}, "high True True"),
    ],
)
def test_a_users_precision_holds_in_training_but_not_in_the_audit_or_in_full_precision(
    tmp_path, capsys, device, parts, usual
):
    blank = {"at_import": "", "when_built": "", "in_forward": "", "around": "contextlib.nullcontext()"}
    (tmp_path / "net.py").write_text(FLAGGED.format(**blank | parts))
    model, before = ModelConfig("plugin", source="net.py:Net"), torch_settings.current()

    def seen(changes):
        reports = reports_of(attempt(model, train=SHORT, device=device, changes=changes), code=tmp_path)
        assert final_weights(reports)
        assert only(r.Alert, reports) == []
        assert torch_settings.current() == before
        return capsys.readouterr().out.splitlines()

    lines = seen(Changes())
    assert (lines[:2], set(lines[2:])) == ([IEEE] * 2, {usual})
    assert set(seen(Changes(full_precision=True))) == {IEEE}


DYNAMICS = """
import math
import numpy as np
import torch
from torch import nn

class S(nn.Module):
    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self):
        super().__init__()
        self.net, self.clock, self.knots = nn.Linear(9, 8), nn.Linear(1, 1), torch.tensor([0.1, 0.4])
        self.register_buffer("times", self.knots.clone())

    def f(self, t, y):
        return self.net(torch.cat([{time}, y], dim=1)).tanh()

    def g(self, t, y):
        return y.sigmoid()
"""


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("backprop", ["direct", "adjoint"])
@pytest.mark.parametrize(
    "time",
    [
        "t.expand(len(y), 1)",
        "torch.sin(2 * t).repeat(len(y), 1)",
        "torch.stack([t, t.cos()]).sum().to(y).expand(len(y), 1)",
        "self.clock(t.view(1, 1)).expand(len(y), 1)",
        "torch.ones(len(y), 1, device=t.device) * t.to(y.device)",
        "y[:, :1] * torch.searchsorted(self.times, t, right=True) * self.times[(t > 0.3).long()]",
        "y.new_full((len(y), 1), float(t) + (t / 2).item() + math.sin(t) + np.cos(t.numpy()) + int(4 * t))",
        "torch.full((len(y), 1), fill_value=t, device=y.device) + torch.full_like(y[:, :1], t)",
        "y[:, :1] * (1 if t < 0.3 else [2, 3, 4][torch.searchsorted(self.knots, t)])",
    ],
)
def test_dynamics_may_join_the_time_to_the_state_or_read_it_with_no_transfer(tmp_path, time, backprop, device):
    (tmp_path / "sde.py").write_text(DYNAMICS.format(time=time))
    settings = {"dynamics": "sde.py:S", "backprop": backprop, "paths": 2, "eval_paths": 4}
    options = {"train": SHORT, "changes": Changes(full_precision=True), "audit": False}
    there, here = (
        reports_of(attempt(ModelConfig("sde", settings, source="sde.py:S"), device=on, **options), code=tmp_path)
        for on in (device, "cpu")
    )
    torch.testing.assert_close(final_weights(there), final_weights(here), rtol=1e-3, atol=1e-4)
    assert [seen.sites for seen in only(r.Transfers, there)] == [[], []]


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("ending", ["finished", "pruned"])
@pytest.mark.parametrize("model", [*BUILT_IN.values(), faulty("Healthy"), faulty("RefersToItself")])
def test_no_weight_of_a_trial_outlives_it(model, ending, device):
    weights = []
    program, worker = forecast_program(waves()), Worker(ACCELERATOR)

    def note(module, *_):
        weights.extend(weakref.ref(weight) for weight in module.parameters() if not weight.is_cpu)

    gc.disable()  # a worker seldom collects
    try:
        with register_module_forward_hook(note):
            reports = run(program, attempt(model, train=SHORT | {"epochs": 2}, device=device), worker)
            next(one for one in reports if isinstance(one, r.Epoch) and (one.ended_by or ending == "pruned"))
            if ending == "pruned":
                reports.close()
        assert weights
        assert [weight for weight in weights if weight() is not None] == []
    finally:
        gc.enable()


def test_a_replay_on_the_cpu_runs_the_torch_operations_that_a_device_runs(monkeypatch):
    from sweeps.models.sde.fused import compiled

    def refuse(*_, **__):
        raise RuntimeError("a Numba kernel ran")

    monkeypatch.setattr(compiled, "forward", refuse)
    assert reports_of(attempt(BUILT_IN["sde fused"]))[-1].message == "a Numba kernel ran"
    assert reports_of(attempt(BUILT_IN["sde fused"], "replay", until=Until(2)))[-1] == r.Passed()
