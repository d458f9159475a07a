"""Imports nothing beyond torch and pytest, so that tests/models and tests/trainers run on a bare GPU machine."""

import contextlib
import gc
import importlib.util
import os
import re
import sys
from pathlib import Path

import pytest
import torch

# Before anything imports Ray or MLflow.
os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
os.environ.update(RAY_worker_niceness="0")  # or the other tests starve Ray's workers
os.environ.update(RAY_prestart_worker_first_driver="0", RAY_enable_worker_prestart="0")  # most would never be used
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0", MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="1", MLFLOW_MODEL_CATALOG_URI=""
)
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
torch.set_num_threads(1)
gc.set_threshold(100_000)
_cluster_stack = contextlib.ExitStack()

if importlib.util.find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
    settings.load_profile("seeded")
else:
    collect_ignore_glob = ["*_properties.py"]


def pytest_configure(config):
    """torch has one accelerator in a process, so the simulated one and CUDA never meet: only `-m gpu` sees a GPU."""
    if not re.search(r"(?<!not )\bgpu\b", config.option.markexpr):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "cluster" not in item.fixturenames)  # so that the cluster can be stopped after them
    for item in items:
        # Of the processes, only one starts the shared Ray cluster, and only one runs a file's sweeps.
        on_ray = "cluster" in item.fixturenames
        group = "serving" if item.path.parent.name == "serving" else item.path.stem  # those files share their sweeps
        item.add_marker(pytest.mark.xdist_group("cluster" if on_ray else group))
        if on_ray:
            item.add_marker(pytest.mark.slow)
        if marker := item.get_closest_marker("gpu"):
            needed = marker.args[0] if marker.args else 1
            reason = f"needs {needed} CUDA GPU(s), and -m gpu"
            item.add_marker(pytest.mark.skipif(torch.cuda.device_count() < needed, reason=reason))


def can_take_shortcuts():
    return importlib.util.find_spec("mlflow") and os.environ.get("CUDA_VISIBLE_DEVICES") == ""


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if can_take_shortcuts() and sys.platform == "linux":
        from tests.forking.client import set_automatic_forking

        set_automatic_forking(not item.get_closest_marker("cold_start"))
    # Each attempt on a device ends with a collection, which would take a second to walk through all the imports.
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton prints its frozen objects as leaks


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    if not (nextitem and "cluster" in nextitem.fixturenames):
        _cluster_stack.close()  # even an idle cluster takes an eighth of a core
    # What a new process does for a real device, and for the checks that torch.compile turns off.
    torch.distributions.Distribution.set_default_validate_args(True)
    if hasattr(torch, "sim"):
        torch.sim.spoilt = torch.sim.pending = None


# Test files that examine the charts.
RENDERS_CHARTS = ("test_report", "test_stored_sweeps", "older_pythons")


@pytest.fixture(scope="session")
def shortcuts():
    """The module `tests.shortcuts`, or None on a bare GPU machine and with `-m gpu`."""
    if not can_take_shortcuts():
        return None
    from tests import shortcuts

    shortcuts.skip_seed_tracebacks()
    shortcuts.cache_classical_fits()
    return shortcuts


@pytest.fixture(scope="module", autouse=True)
def apply_shortcuts(request, shortcuts):
    with pytest.MonkeyPatch.context() as monkeypatch:
        if shortcuts and request.path.stem not in RENDERS_CHARTS:
            shortcuts.skip_chart_rendering(monkeypatch)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SWEEPS_TEST_DATA"):
        pytest.skip("SWEEPS_TEST_DATA is not set")
    return Path(os.environ["SWEEPS_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def cluster():
    from tests.shared_cluster import shared_cluster

    return _cluster_stack.enter_context(shared_cluster())


@pytest.fixture
def device(request):
    """The simulated one, or the one that a test names indirectly."""
    from sweeps.trainers.user_code.loading import load_file
    from tests.kit import simulator

    name = getattr(request, "param", "sim")
    if name == "sim":
        load_file(Path(simulator()))
    return name
