"""Shrinking, and the scripts for modules of many kinds."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

import sweeps
from sweeps.trainers.isolation import sources
from sweeps.trainers.isolation.search import fewest_failing
from sweeps.trainers.user_code.loading import load_file
from tests.kit import simulator
from tests.triage.cases import run_script


@given(st.data(), st.integers(2, 300))
def test_shrinking_ends_at_the_rows_that_the_failure_needs(data, size):
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=3))
    assert fewest_failing(size, lambda rows: needed <= set(range(size)[rows])) == slice(min(needed), max(needed) + 1)


@given(st.data(), st.integers(2, 10_000))
def test_shrinking_finds_the_size_at_which_a_failure_begins_in_few_tries(data, size):
    least, tries = data.draw(st.integers(1, size)), []
    rows = fewest_failing(size, lambda rows: tries.append(rows) or rows.stop - rows.start >= least)
    assert (rows.stop - rows.start, len(tries) <= 4 * size.bit_length()) == (least, True)


def sequences():
    return (torch.randn(3, 5, 4),)


def packed():
    return (pack_padded_sequence(torch.randn(5, 3, 4), [2, 5, 3], enforce_sorted=False),)


OF_TORCH = {
    "GRU(input_size=4, hidden_size=6, num_layers=2, bias=False, bidirectional=True)": packed,
    "LSTM(input_size=4, hidden_size=6, proj_size=2)": lambda: (
        *sequences(),
        (torch.ones(1, 5, 2), torch.ones(1, 5, 6)),
    ),
    "RNN(nonlinearity='relu', input_size=4, hidden_size=6, batch_first=True)": sequences,
    "Conv1d(in_channels=5, out_channels=2, kernel_size=(3,),": sequences,
    "BatchNorm1d(num_features=5, momentum=0.3)": sequences,
    "Embedding(num_embeddings=9, embedding_dim=2, padding_idx=1)": lambda: (torch.randint(9, (3, 5)),),
    "MultiheadAttention(embed_dim=4, num_heads=2, kdim=4, vdim=4, batch_first=True)": lambda: sequences() * 3,
    "TransformerEncoderLayer(d_model=4, nhead=2, dim_feedforward=8": sequences,
}


@pytest.mark.parametrize("written", OF_TORCH)
def test_a_script_builds_one_of_torchs_modules_by_its_constructor_in_under_40_lines(
    written, device, monkeypatch, tmp_path
):
    module = eval(f"nn.{written}" + ("" if written.endswith(")") else ")"))
    sound = type(module).forward

    def forward(self, *args, **kwargs):
        if not tree_leaves(args)[0].is_cpu:
            raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")
        return sound(self, *args, **kwargs)

    def loss(model, batch):
        return tree_leaves(model["part"](*batch))[0].square().sum()

    monkeypatch.setattr(type(module), "forward", forward)
    result = sweeps.check(nn.ModuleDict({"part": module}), OF_TORCH[written](), loss, device)
    assert (result.module, [path.name for path in result.write(tmp_path)]) == (
        "part",
        ["triage.md", "repro.py", "simulated.py"],
    )
    script = (tmp_path / "repro.py").read_text()
    assert (f"module = torch.nn.{written}" in script, len(script.splitlines()) < 40) == (True, True)


SCRIPT = """
import runpy, sys, sweeps, torch
from helpers import ones
device = runpy.run_path(sys.argv[1])
open("ran", "a").write("once")

class Scaled(torch.nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.layer = torch.nn.Linear(*sizes)

    def forward(self, x):
        return self.layer(x) * ones(2)

model = torch.nn.Sequential(Scaled((3, 2)))
sweeps.check(model, torch.ones(4, 3), lambda model, x: model(x).sum(), "sim").write("report")
"""


@pytest.mark.slow
def test_a_module_from_a_training_script_is_imported_without_running_that_script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "helpers.py").write_text("import torch\nones = torch.ones\n")
    subprocess.run([sys.executable, "train.py", simulator()], cwd=tmp_path, check=True)
    ran = run_script(tmp_path / "report")
    assert (ran.returncode, "on the same device" in ran.stderr.splitlines()[-1]) == (1, True)
    assert [path.read_text() for path in tmp_path.rglob("ran")] == ["once"]


def test_code_that_a_library_has_generated_is_not_taken_for_the_users(tmp_path, monkeypatch):
    """torch.compile loads its kernels from a cache folder, under torch's name."""
    (tmp_path / "kernel.py").write_text("")
    (tmp_path / "mine.py").write_text("import torch\nclass Net(torch.nn.Module):\n    def forward(self): pass\n")
    monkeypatch.setitem(sys.modules, "torch._inductor.kernel_of_a_test", load_file(tmp_path / "kernel.py"))
    assert list(sources.files([load_file(tmp_path / "mine.py").Net], whole=False)) == ["mine.py"]
