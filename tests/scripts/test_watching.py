"""Watching a script changes none of its numbers, in whatever Python and on however many ranks it runs."""

import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from sweeps.record.folder import Folder
from tests.kit import ACCELERATOR, ROOT, simulator
from tests.scripts.kit import PROGRAMS, losses, output, result, spec_of, swept, trials, written
from tests.sweeping import run_sweep

pytestmark = pytest.mark.slow


def norms(sweep, name="total", trial="0001"):
    logs = Folder(sweep.path).state().trials[trial].logs
    return [norm for log in logs for norm in log.series.get(f"grad_norm/{name}", [])]


@pytest.mark.cold_start
def test_the_sde_example_prints_and_saves_what_it_does_alone(tmp_path):
    text, arguments = (ROOT / "examples/scripts/latent_sde.py").read_text(), ["--epochs=1", "--backprop=checkpoint"]
    sweep = swept(tmp_path, text, args=arguments)
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    alone = subprocess.check_output([sys.executable, "train.py", *arguments], cwd=tmp_path / "work", env=variables)
    assert alone.decode() in output(sweep)
    assert (sweep.files() / "latent_sde.pt").read_bytes() == (tmp_path / "work/latent_sde.pt").read_bytes()
    assert norms(sweep, "encoder") and not trials(sweep)[0]["warnings"]


def test_norms_are_the_scripts_own_and_every_spelling_of_cuda_means_the_cpu(tmp_path):
    text = """
        import json, torch
        from torch import nn

        @getattr(torch.jit, "script", lambda function: function)  # torch 2.16 has no TorchScript
        def shifted(x):
            return x + torch.ones(1)

        class Padded(nn.Module):
            def forward(self, x):
                return x.to("cuda") + torch.zeros(3, device="cuda") + x.new_ones(1).cuda()

        torch.cuda.set_device(0), torch.cuda.manual_seed(0), torch.cuda.synchronize()
        model = nn.Sequential(nn.Linear(2, 3, device="cuda:1"), nn.Dropout(), Padded()).to(0)
        run, own = torch.compile(model, backend="aot_eager", fullgraph=True), []
        rows = torch.randn(6, 2, generator=torch.Generator("cuda"), device=torch.device("cuda"))
        in_a_fork = {"num_workers": 1, "multiprocessing_context": "fork"}
        for batch in torch.utils.data.DataLoader(rows, batch_size=2, pin_memory=True, **in_a_fork):
            model.zero_grad()
            batch = batch.pin_memory().cuda(non_blocking=True).type(torch.cuda.FloatTensor)
            run(shifted(batch) + torch.cuda.FloatTensor([1])).sum().backward()
            own.append(nn.utils.clip_grad_norm_(model.parameters(), 1e-3).item())
        torch.save(rows, "rows.pt"), torch.load("rows.pt", map_location="cuda:0")
        json.dump(own, open("result.json", "w"))
        print("loss 1")
    """
    sweep = swept(tmp_path, text, {"tracking": {"log_every": 1}})
    assert losses(sweep) == [1], output(sweep)
    assert norms(sweep) == pytest.approx(result(sweep), rel=1e-4) and len(result(sweep)) == 3


def python_with_torch_alone(folder):
    """Its packages are links to torch and to what that needs, which leaves NumPy out."""
    venv.create(folder, symlinks=True)
    site, waiting = Path(sysconfig.get_path("purelib", vars={"base": folder})), ["torch"]
    while waiting:
        package = metadata.distribution(waiting.pop())
        needs = map(Requirement, package.requires or [])
        waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    written(site, "print('its own sitecustomize')", "sitecustomize.py")
    return str(folder / "bin" / "python")


def test_a_python_with_torch_alone_is_watched_and_triaged(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")  # which has the tests' own sitecustomize
    simulator()
    python = python_with_torch_alone(tmp_path / "env")
    assert subprocess.run([python, "-c", "import sweeps"], cwd=tmp_path, capture_output=True).returncode
    text = (PROGRAMS / "faulty.py").read_text().replace("import torchsde\n", "")
    sections = {"setup": [str(ACCELERATOR / "flawed.py")], "resources": {"device": "sim"}}
    sweep = swept(tmp_path, text, sections, command=[python, "${program}", "${args}"], fault="bad_param")
    found = trials(sweep)[0]["triage"]
    assert [found[key] for key in ("verdict", "module", "continued_with")] == ["accelerator_only", "rnn", "cudnn_off"]
    assert norms(sweep, "rnn.2") and "its own sitecustomize" in output(sweep)


# Rank r has the input r + 1, so the mean gradient of two ranks is 1.5.
DDP = """
    import os, sys, torch, torch.distributed as dist

    def train(rank, size):
        dist.init_process_group("nccl", rank=rank, world_size=size)
        assert "RANK" not in os.environ or torch.accelerator.device_count() == 2
        torch.cuda.set_device(rank)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(rank), device_ids=[rank])
        model(torch.full((1,), rank + 1.0).to(rank)).sum().backward()
        open(f"rank{rank}", "w").write("here")
        if rank == 0 or "RANK" in os.environ:
            print("loss", model.module.weight.grad.item() + rank)
        dist.destroy_process_group()

    if __name__ == "__main__" and "RANK" in os.environ:
        train(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    elif __name__ == "__main__":
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="1")
        torch.multiprocessing.spawn(train, (2,), 2)
"""


def test_two_ranks_on_two_nodes_train_together_and_their_files_come_back(cluster, tmp_path):
    nodes = [cluster.add_node(num_cpus=1, num_gpus=1) for _ in range(2)]
    try:
        spec = spec_of(written(tmp_path / "work", DDP), {"resources": {"device": "cpu", "gpus": 1, "ranks": 2}})
        sweep = run_sweep(spec, tmp_path / "sweep", cluster=cluster)
    finally:
        for node in nodes:
            cluster.cluster.remove_node(node)
    (trial,) = trials(sweep)
    assert len({place["node_id"] for place in trial["attempts"][0]["places"]}) == 2
    assert (trial["epochs"], losses(sweep), norms(sweep)) == (1, [1.5], [1.5]), output(sweep)
    assert sorted(path.name for path in sweep.files().iterdir()) == ["rank0", "rank1"]


def test_ranks_that_a_script_spawns_meet_at_a_port_of_the_trials_own(tmp_path):
    sweep = swept(tmp_path, DDP)
    assert (losses(sweep), norms(sweep)) == ([1.5], [1.5]), output(sweep)
