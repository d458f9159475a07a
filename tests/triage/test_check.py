"""`sweeps.check`, as a script or a notebook calls it."""

import copy
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import sweeps
from sweeps.trainers import torch_settings
from sweeps.trainers.seeding import seeded
from tests.kit import ACCELERATOR, ACCELERATORS
from tests.triage.cases import ERRORS, REPORTED, flawed, line_of, run_script, tasks

pytestmark = pytest.mark.slow

on_each = pytest.mark.parametrize("device", ACCELERATORS, indirect=True)


def check(kind, device, file="reported", **settings):
    with seeded(0):
        model = getattr(tasks(file), kind)(**settings)
        batch = model.data()["train"][:6]
    return sweeps.check(model, batch, lambda model, batch: model.loss(batch), device)


def mean(model, batch):
    return model(batch).mean()


@pytest.fixture
def faulty(device):
    flawed()
    return device


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_failure_is_pinned_on_the_device_and_on_its_module(name, faulty):
    kind, settings, module, cure = REPORTED[name]
    result = check(kind, faulty, **settings)
    assert (result.verdict, result.module, result.passed_with) == ("accelerator_only", module, cure)
    assert f"fails alone is {module} (" in str(result)


@pytest.mark.parametrize("name", REPORTED)
def test_its_script_passes_on_the_cpu_and_fails_alike_without_this_project(name, faulty, tmp_path):
    kind, settings, *_ = REPORTED[name]
    written = {path.name for path in check(kind, faulty, **settings).write(tmp_path)} - {
        "triage.md",
        "repro.py",
        "simulated.py",
    }
    ran = run_script(tmp_path)
    assert (ran.returncode, ERRORS[name] in ran.stderr.splitlines()[-1]) == (1, True)
    assert str(torch.__version__) in ran.stdout and "cpu: passed" in ran.stdout
    assert written == {"large_inputs": {"repro.pt"}, "left_on_host": {"reported.py"}}.get(name, set())
    script = (tmp_path / "repro.py").read_text()
    assert len(script.splitlines()) < 40
    assert ("loads the original ones from repro.pt" in script) == (name == "large_inputs")
    assert not any(tasks("reported").SECRET.encode() in path.read_bytes() for path in tmp_path.glob("*.*"))
    if name == "bad_param":
        assert run_script(tmp_path, ACCELERATOR / "simulated.py").returncode == 0


@pytest.mark.parametrize(("name", "shape"), [("bad_param", [1, 1, 13]), ("infinite_when_batched", [2, 37])])
def test_the_batch_and_the_sequence_shrink_as_far_as_it_still_fails(name, shape, faulty, tmp_path):
    kind, settings, *_ = REPORTED[name]
    check(kind, faulty, **settings).write(tmp_path)
    assert f"inputs = [torch.randn({shape}" in (tmp_path / "repro.py").read_text()


def test_gradients_that_only_differ_are_a_warning_with_the_module_and_a_script(faulty, tmp_path):
    result = check("Wide", faulty, width=41)
    assert (result.verdict, result.module, [w["kind"] for w in result.warnings]) == (
        "ok",
        "body.1",
        ["gradient_mismatch"],
    )
    assert tmp_path / "repro.py" in result.write(tmp_path)


@on_each
def test_a_copy_to_the_host_in_the_adjoints_backward_pass_is_a_warning_with_its_line(device):
    result = check("LatentSDE", device)
    (warning,) = (one for one in result.warnings if "to the host in the backward pass" in one.message)
    assert (result.verdict, warning.kind, "the copy to the host" in line_of(warning.where)) == ("ok", "transfer", True)
    assert warning == {"kind": "transfer", "message": warning.message, "where": warning.where}


@on_each
@pytest.mark.parametrize("kind", tasks("sound").NAMES)
def test_a_sound_model_gets_no_verdict_and_no_warning(kind, device):
    result = check(kind, device, "sound")
    assert (result.verdict, result.warnings, result.module) == ("ok", [], None), str(result)


@on_each
def test_a_tensor_left_on_the_host_is_blamed_on_the_code_with_its_module_and_line(device, tmp_path):
    result = check("Gated", device)
    assert (result.verdict, result.module) == ("accelerator_only", "gate")
    assert "It is the code" in str(result) and "reported.py:" in str(result)
    assert tmp_path / "repro.py" in result.write(tmp_path)


@pytest.mark.parametrize("there", ["cpu", *ACCELERATORS])
def test_a_plain_bug_is_the_codes_with_its_module(there, request):
    there = request.getfixturevalue("device") if there == "sim" else there
    model = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.Tanh(), nn.Linear(5, 1)))
    result = sweeps.check(model, torch.randn(2, 3), mean, there)
    assert (result.verdict, result.module, result.passed_with) == ("reproduces_on_cpu", "1.1", None)


class HidesAnIndex(nn.Embedding):
    def forward(self, rows):
        if not rows.is_cpu:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        return super().forward(rows)


def test_a_failed_allocation_that_hides_a_bad_index_shows_the_index_error(device):
    result = sweeps.check(nn.Sequential(HidesAnIndex(3, 2)), torch.tensor([1, 3]), mean, device)
    assert (result.verdict, result.module, "IndexError" in str(result)) == ("different_error_on_cpu", "0", True)


def test_after_an_error_that_spoils_the_context_it_says_what_it_could_not_run(faulty, tmp_path):
    result = check("Classifier", faulty, hidden=29, cell="GRU")
    assert (result.verdict, result.passed_with, result.module) == ("accelerator_only", None, "encoder.rnn")
    assert result.not_run == ["repeat", "cudnn_off", "full_precision", "micro_batch"]
    result.write(tmp_path)
    assert "could not run: repeat, cudnn_off" in str(result) and "could not run" in (tmp_path / "triage.md").read_text()
    assert "torch.randn([1, 5, 13]" in (tmp_path / "repro.py").read_text()


@pytest.mark.gpu
def test_on_a_real_card_a_bad_index_is_found_though_it_spoils_the_context():
    program = (
        "import sweeps, torch; model = torch.nn.Sequential(torch.nn.Embedding(3, 2)); "
        "result = sweeps.check(model, torch.tensor([1, 3]), lambda model, x: model(x).sum()); "
        "print(result.verdict, result.module)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("different_error_on_cpu 0\n")


@pytest.mark.gpu
def test_on_a_real_card_an_rnn_in_eval_mode_is_named_with_a_script_that_fails(tmp_path):
    model = nn.ModuleDict({"rnn": nn.LSTM(3, 4)}).eval()
    result = sweeps.check(model, torch.randn(5, 2, 3), lambda model, x: model["rnn"](x)[0].sum())
    assert (result.verdict, result.module, result.passed_with) == ("accelerator_only", "rnn", "cudnn_off")
    result.write(tmp_path)
    ran = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "training mode" in ran.stderr) == (1, True)


class NeedsFloat32(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (torch.inf if torch.is_autocast_enabled(x.device.type) else 1)


@on_each
def test_full_precision_ends_an_autocast_of_the_callers_own(device):
    def loss(model, batch):
        with torch.autocast(device, torch.float16):
            return model(batch).mean()

    result = sweeps.check(nn.Sequential(NeedsFloat32(3, 2)), torch.randn(4, 3), loss, device)
    assert (result.passed_with, result.module, torch.is_autocast_enabled(device)) == ("full_precision", "0", False)


@on_each
@pytest.mark.parametrize("moved", [False, True])
def test_the_model_its_gradients_the_flags_and_the_random_state_are_left_as_they_were(device, moved):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout().eval()).to(device if moved else "cpu")
    batch, scale = (
        torch.randn(5, 3, device=model[0].weight.device, requires_grad=True),
        torch.ones((), requires_grad=True),
    )
    model(batch).square().mean().backward()

    def loss(model, batch):
        torch.backends.cudnn.benchmark = True
        assert (model.training, model[2].training) == (True, False)
        return scale * model(batch.mul_(2)).square().mean() * (1 + random.random() + np.random.rand())

    def state():
        tensors = [*model.state_dict().values(), *(weight.grad for weight in model.parameters()), batch, batch.grad]
        generators = [torch.get_rng_state(), torch.get_device_module(device).get_rng_state(), np.random.get_state()[1]]
        rest = random.getstate(), torch_settings.current(), scale.grad, [part.training for part in model.modules()]
        return [one.tolist() for one in tensors + generators], [one.device for one in tensors], rest

    before = copy.deepcopy(state())
    with torch.no_grad():
        assert sweeps.check(model, batch, loss, device).verdict == "ok"
    assert state() == before


class Placed(nn.Linear):
    def __init__(self, device):
        super().__init__(3, 2, device=device)
        self.device, self.offset = device, torch.ones(3, device=device)

    def forward(self, batch):
        assert batch["lengths"].is_cpu
        return super().forward(batch["x"] + self.offset + torch.zeros(3, device=self.device))


@on_each
def test_what_the_caller_has_put_on_the_device_goes_to_the_cpu_and_what_was_left_on_the_host_stays(device):
    result = sweeps.check(Placed(device), {"x": torch.ones(4, 3, device=device), "lengths": torch.arange(4)}, mean)
    assert (result.verdict, result.warnings, f"on {device}" in str(result)) == ("ok", [], True)


@on_each
def test_a_model_that_names_its_device_is_not_refused(device):
    result = sweeps.check(nn.Linear(3, 2), torch.ones(4, 3), lambda model, x: model(x.to(device)).sum(), device)
    assert (result.verdict, "no_audit" in [warning.kind for warning in result.warnings]) == ("ok", True)


def test_bad_arguments_are_refused_with_the_cause():
    model, batch = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), torch.randn(4, 3)
    calls = {
        "must be a torch.nn.Module": (mean, batch, mean),
        "no parameter that takes a gradient": (nn.Tanh(), batch, mean),
        "must be a function": (model, batch, torch.ones(())),
        'cannot use the device "gpu"': (model, batch, mean, "gpu"),
        "Use its first argument": (model, batch, lambda _, x: model(x).sum(), "cpu"),
        "a copy for each device": (model, batch, lambda one, x: one(x).sum() + model[0].weight.sum(), "cpu"),
    }
    for message, arguments in calls.items():
        with pytest.raises(sweeps.InputError, match=message):
            sweeps.check(*arguments)
    assert (model[0].weight.grad, model[1].num_batches_tracked) == (None, 0)


def test_writing_never_replaces_the_users_own_file(device, tmp_path):
    (tmp_path / "reported.py").write_text("the only copy")
    with pytest.raises(sweeps.InputError, match="another folder"):
        check("Gated", device).write(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the only copy"]


def test_with_no_accelerator_it_says_so_and_imports_neither_ray_nor_mlflow():
    program = (
        "import sys, sweeps, torch; "
        "print(sweeps.check(torch.nn.Linear(2, 1), torch.ones(3, 2), lambda model, x: model(x).sum())); "
        "print({'ray', 'mlflow', 'pandas'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "ok: It passes on the CPU. No accelerator was tried.\nset()\n"


def test_autograds_threads_stay_off_for_a_caller_who_has_turned_them_off(device):
    seen = set()

    def loss(model, batch):
        seen.add(torch.autograd.is_multithreading_enabled())
        return mean(model, batch)

    assert sweeps.check(nn.Linear(2, 1), torch.ones(3, 2), loss, device).verdict == "ok"
    assert seen == {False}
