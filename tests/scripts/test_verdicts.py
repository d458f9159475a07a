"""Triage of scripts that are written with `.cuda()`, on the simulated device."""

import json
import re

import pytest

from sweeps.record.folder import Folder
from tests.kit import ACCELERATOR, simulator
from tests.scripts.kit import PROGRAMS, output, spec_file, spec_of, swept, trials, written
from tests.sweeping import cli, command, run_sweep
from tests.triage.cases import run_script

pytestmark = pytest.mark.slow
FAULTY, FLAWED = PROGRAMS / "faulty.py", ACCELERATOR / "flawed.py"
# --fault: the verdict, the module to blame, the change that gets past it, and the warnings
FAULTS = {
    "none": (None, None, None, []),
    "copies": (None, None, None, ["transfer"]),
    "zero": ("accelerator_only", "rnn", "cudnn_off", ["gradient_mismatch"]),
    "bad_param": ("accelerator_only", "rnn", "cudnn_off", []),
    "batched": ("accelerator_only", "attend", None, []),
    "bug": ("reproduces_on_cpu", "rnn", None, []),
    "diverges": ("reproduces_on_cpu", None, None, []),
    "in_the_loss": ("accelerator_only", None, None, []),
}


def on_flawed(**triage):
    simulator()
    return {"setup": [str(FLAWED)], "resources": {"device": "sim"}, "triage": triage}


def line_at(where):
    name, number = where.split(":")
    return (PROGRAMS / name).read_text().splitlines()[int(number) - 1]


def assert_reproduces(folder):
    ran = run_script(folder)
    assert (ran.returncode, "cpu: passed" in ran.stdout) == (1, True), ran.stdout + ran.stderr


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_gets_its_verdict_in_a_sweep(fault, tmp_path):
    sweep = run_sweep(spec_of(FAULTY, on_flawed(), fault=fault), tmp_path / "sweep")
    (trial,) = trials(sweep)
    found, warned = trial["triage"] or {}, sorted({one["kind"] for one in trial["warnings"]})
    assert (*map(found.get, ("verdict", "module", "continued_with")), warned) == FAULTS[fault], output(sweep)
    assert (trial["status"] == "completed") == (not found or bool(found["continued_with"]))
    if found.get("verdict") == "accelerator_only" and found["module"]:
        assert_reproduces((sweep.path / found["repro"]).parent)
    if fault == "copies":
        assert "the copy to the host" in line_at(trial["warnings"][0]["where"])
    if fault == "in_the_loss":
        assert ".numpy()" in line_at(trial["error"]["where"])


def checked(*arguments):
    simulator()
    return cli("check", "--device=sim", f"--setup={FLAWED}", *arguments, cwd=PROGRAMS)


@pytest.mark.parametrize("fault", ["copies", "bad_param", "bug"])
def test_check_finds_the_same(fault, tmp_path):
    ran = checked("--json", f"--out={tmp_path}", "faulty.py", "--fault", fault)
    found, (verdict, *rest) = json.loads(ran.stdout), FAULTS[fault]
    assert (ran.returncode, found["verdict"]) == (int(bool(verdict)), verdict or "ok")
    assert [found["module"], found["passed_with"], sorted({one["kind"] for one in found["warnings"]})] == rest
    assert found["verdict"] in (tmp_path / "triage.md").read_text()
    if verdict == "accelerator_only":
        assert_reproduces(tmp_path)


def test_a_layers_failure_is_triaged_without_running_the_script_again(tmp_path):
    text = "print('a start')\n" + FAULTY.read_text()
    sweep = swept(tmp_path, text, on_flawed(), args=["--fault=late", "--steps=300", "--at=300"])
    (trial,) = trials(sweep)
    assert (trial["error"]["step"], trial["triage"]["verdict"]) == (300, "accelerator_only")
    assert (output(sweep).count("a start"), trial["triage"]["module"]) == (1, "first")
    assert_reproduces(sweep.path / "trials" / "0001")


def test_a_failure_outside_the_modules_that_the_cpu_would_take_too_long_to_reach_has_no_verdict(tmp_path):
    slow_on_cpu = FAULTY.read_text().replace("    optimizer.step()", "    __import__('time').sleep(x.is_cpu * 1.5)")
    arguments = ["--fault=in_the_loss", "--steps=50", "--at=50"]
    sweep = swept(tmp_path, slow_on_cpu, on_flawed(time_limit=60), args=arguments)
    assert trials(sweep)[0]["triage"]["verdict"] == "inconclusive"
    reached = re.search(r"At step (\d+), its pace showed", (sweep.path / "trials/0001/triage.md").read_text())
    assert int(reached[1]) < 15


def test_a_gradient_that_overflows_under_a_scaler_or_is_passed_over_is_no_failure(tmp_path):
    text = """
        import torch
        model = torch.nn.Linear(2, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scaler = torch.amp.GradScaler("cpu")
        for step in range(1, 9):
            optimizer.zero_grad()
            loss = 4 * model(torch.ones(2).cuda()).sum()
            if step == 1:
                (loss * torch.nan).backward()
                continue
            scaler.scale(loss * (1e38 if step == 3 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        print("loss", loss.item())
    """
    sweep = swept(tmp_path, text, {"tracking": {"log_every": 1}})
    assert trials(sweep)[0]["status"] == "completed", output(sweep)
    norms = [
        norm for log in Folder(sweep.path).state().trials["0001"].logs for norm in log.series.get("grad_norm/total", [])
    ]
    assert norms and norms == pytest.approx([4 * 3**0.5] * len(norms), rel=1e-4)


def test_doctor_tries_a_script_on_the_cpu_and_on_the_device(tmp_path):
    ran = command("doctor", spec_file(tmp_path, FAULTY.read_text(), on_flawed(), fault="bad_param"))
    assert (ran.returncode, "ok    net on cpu" in ran.stdout) == (1, True), ran.stdout
    assert re.search("FAULT net on sim.*BAD_PARAM", ran.stdout)


def test_a_replay_that_ends_before_the_failing_step_does_not_clear_the_code(tmp_path):
    text = """
        import sys, torch
        model = torch.nn.Linear(1, 1).cuda()
        if model.weight.is_cpu:
            sys.exit()
        model(torch.ones(1).cuda()).backward()
        [][0]
    """
    (trial,) = trials(swept(tmp_path, text, on_flawed(audit=False)))
    assert trial["triage"]["verdict"] == "inconclusive"
    assert "before it got that far" in trial["triage"]["cpu_error"]["message"]


def test_a_script_that_leaves_its_model_on_the_host_is_told_so_and_not_cleared_for_the_device(tmp_path):
    ran = checked(written(tmp_path, "import torch; m = torch.nn.Linear(1, 1); m(torch.ones(1)).backward()"))
    assert ran.stdout.startswith("ok: It passes, but on the CPU alone") and "device_unused" in ran.stdout
