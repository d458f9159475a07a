"""Replacements for costs that most tests do not examine: rendering charts, and fitting ETS again.

`conftest.py` applies them. Tests of those very things run without them.
"""

import functools
from types import SimpleNamespace

import numpy as np
import torch


def skip_chart_rendering(monkeypatch):
    """Each chart is still plotted, but not laid out and written as SVG."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setenv("SWEEPS_TEST_SKIP_CHARTS", "1")  # for the fork server


def skip_seed_tracebacks():
    """Until a GPU is initialized, torch formats the whole stack at each `manual_seed`, for its error messages."""
    for backend in (torch.cuda, torch.xpu, torch.mtia):
        backend.traceback = SimpleNamespace(format_stack=list)


def cache_classical_fits():
    """Most sweeps are of one synthetic table, so they would all fit the same baselines."""
    from sweeps.forecasting.data import classical

    fit = classical._fit

    @functools.cache
    def fit_once(method, content, dtype, steps, season):
        return fit(method, np.frombuffer(content, dtype).copy(), steps, season)

    def get_fit(method, history, steps, season):
        return tuple(np.copy(array) for array in fit_once(method, history.tobytes(), history.dtype, steps, season))

    classical._fit = get_fit
