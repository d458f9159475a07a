"""torch's process-wide flags, within and after a replay or an experiment."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from sweeps.trainers import devices
from tests.forking.client import python

# Each setting is read as torch's manual spells it. The last loop shows which precisions inherit from their parents.
READ_FLAGS = """
import contextlib, torch
from torch import backends
from sweeps.trainers import devices

def print_flags():
    for expression in (
        "torch.get_float32_matmul_precision()", "backends.cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32",
        *(f"backends.{{scope}}fp32_precision" for scope in (
            "", "cudnn.", "cudnn.rnn.", "cudnn.conv.", "cuda.matmul.", "mkldnn.", "mkldnn.rnn.", "mkldnn.matmul."
        )),
        "backends.cuda.matmul.allow_fp16_accumulation", "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
        "backends.cuda.matmul.allow_bf16_reduced_precision_reduction", "backends.cuda.cudnn_sdp_enabled()",
        "backends.cuda.flash_sdp_enabled()", "backends.cuda.fp16_bf16_reduction_math_sdp_allowed()",
    ):
        try:
            print(expression, eval(expression))
        except RuntimeError:
            print(expression, "is inconsistent")

{before}
if {replays}:
    with devices.arithmetic(cudnn_off=True, ieee=True):
        torch.nn.Identity()(0)
        backends.cuda.matmul.allow_fp16_accumulation = True
        backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        backends.cuda.enable_flash_sdp(False)
        backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
print_flags()
for precision in ("ieee", "tf32", "none"):
    backends.fp32_precision = precision
    print_flags()
"""


@pytest.mark.parametrize(
    "before",
    [
        "",
        "torch.set_float32_matmul_precision('medium')",
        "backends.fp32_precision = 'tf32'",
        "backends.cudnn.rnn.fp32_precision = 'ieee'; backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.allow_tf32 = False; backends.cudnn.conv.fp32_precision = 'tf32'",
    ],
)
def test_after_a_replay_every_flag_behaves_as_in_a_process_without_one(before):
    replayed, untouched = (python("-c", READ_FLAGS.format(before=before, replays=replays)) for replays in (True, False))
    assert (replayed.returncode, untouched.returncode) == (0, 0), replayed.stderr + untouched.stderr
    assert replayed.stdout.splitlines() == untouched.stdout.splitlines()


def test_cudnn_off_disables_cudnn_attention_even_where_the_model_selects_it():
    backend = torch.backends.cuda
    with devices.arithmetic(cudnn_off=True):
        assert not backend.cudnn_sdp_enabled()
        backend.enable_cudnn_sdp(True)
        assert not backend.cudnn_sdp_enabled()
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            assert (backend.cudnn_sdp_enabled(), backend.math_sdp_enabled()) == (False, True)
    assert backend.cudnn_sdp_enabled()
