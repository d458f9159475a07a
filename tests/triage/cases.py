"""The reported failures, what triage should find in each, and a way to run what it writes."""

import linecache

from sweeps.trainers.user_code.loading import load_file
from tests.forking.client import python
from tests.kit import ACCELERATOR, simulator

FLAWED = ACCELERATOR / "flawed.py"
# name: the task, its settings, the module to blame, and the change that gets past it
REPORTED = {
    "bad_param": ("Classifier", {"hidden": 70, "layers": 3}, "encoder.rnn", "cudnn_off"),
    "zero_gradients": ("Classifier", {"hidden": 23}, "encoder.rnn", "cudnn_off"),
    "infinite_when_batched": ("SelectsRows", {}, "attend", "micro_batch"),
    "large_inputs": ("Wide", {"width": 43, "gain": 1e4}, "body.1", None),
    "left_on_host": ("Gated", {}, "gate", None),
}
ERRORS = {
    "bad_param": "RuntimeError: cuDNN error: CUDNN_STATUS_BAD_PARAM",
    "zero_gradients": "is zero on the device alone",
    "infinite_when_batched": "is not finite on the device alone",
    "large_inputs": "RuntimeError: cuDNN error: CUDNN_STATUS_BAD_PARAM",
    "left_on_host": "Expected all tensors to be on the same device",
}


def flawed():
    simulator()
    load_file(FLAWED)
    return str(FLAWED)


def tasks(name):
    return load_file(ACCELERATOR / f"{name}.py")


def line_of(where):
    file, _, number = where.partition(":")
    return linecache.getline(str(ACCELERATOR / file), int(number))


def run_script(folder, device=FLAWED):
    """On that device, in a Python in which this project cannot be imported."""
    program = (
        "import os, runpy, sys; sys.modules |= {name: None for name in sys.modules if name.startswith('sweeps')}; "
        "sys.path.append(os.path.dirname(sys.argv[1])); "
        "device = runpy.run_path(sys.argv[1]); runpy.run_path('repro.py', run_name='__main__')"
    )
    return python("-c", program, device, cwd=folder)
