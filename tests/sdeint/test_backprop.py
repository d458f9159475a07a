"""`checkpoint` and `adjoint` solve again in the backward pass. Each test has a way for that to go wrong."""

import gc
import math
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import sweeps
from tests.sdeint.equations import ROWS, STATE, Neural, assert_same, outcome

TS = torch.tensor([0, 0.3, 1], dtype=torch.float64)
EXACT = [("checkpoint", "midpoint"), ("adjoint", "reversible_heun")]


def solve(sde, y0, ts=TS, seed=0, **options):
    torch.manual_seed(seed)
    return sweeps.sdeint(sde, y0, ts, **{"dt": 1 / 32, **options})


def assert_as_direct(make, backprop, method, run=solve, within=1e-10):
    ours, direct = (outcome(run, make("stratonovich"), TS, backprop=b, method=method) for b in (backprop, "direct"))
    assert_same(ours, direct, within)


class Tied(Neural):
    """The context and the first state are made from weights that the drift uses too, and the drift reads both."""

    def begin(self):
        self.context = self.drift[2](self.drift[0](nn.functional.pad(self.source, (0, 1))))
        self.first = self.start * self.context
        return self.first

    def f(self, t, y):
        return super().f(t, y) + self.first


class Late(Neural):
    """Each quarter of the time has its own context, and only the last uses the prior."""

    def begin(self):
        self.contexts = torch.stack([self.source * n for n in range(5)]).sin().unbind()
        return self.start * 1

    def f(self, t, y):
        return self.contexts[int(4 * t)] * (self.prior(y) if t > 0.75 else y)


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(STATE + 1, STATE, dtype=torch.float64))

    def forward(self, x):
        return (x @ self.weight).tanh()


class Scripted(Neural):
    def begin(self):
        self.drift = torch.jit.script(Affine())
        return super().begin()


class Potential(Neural):
    def f(self, t, y):
        with torch.enable_grad():
            y = y if y.requires_grad else y.detach().requires_grad_()
            return -torch.autograd.grad(super().f(t, y).square().sum(), y, create_graph=True)[0]


class Hooked(Neural):
    def begin(self):
        y0 = super().begin()
        for tensor in (self.context, self.drift[0].weight):
            tensor.register_hook(lambda gradient: 2 * gradient)
        return y0


needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="make test-older-pythons runs it")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(("backprop", "method"), EXACT)
@pytest.mark.parametrize("make", [Tied, Late, pytest.param(Scripted, marks=needs_torchscript), Potential, Hooked])
def test_whatever_the_drift_reads_gets_its_gradient_once(make, backprop, method):
    assert_as_direct(make, backprop, method)


@pytest.mark.parametrize("by_torchsde", [False, True])
@pytest.mark.parametrize("make", [Tied, Late])
def test_so_it_does_under_the_adjoint_sde(make, by_torchsde):
    options = {"method": "midpoint", "dt": 1 / 256, "options": {"grad_free": by_torchsde}}
    ours, direct = (outcome(solve, make("stratonovich"), TS, backprop=b, **options) for b in ("adjoint", "direct"))
    for own, true in zip(ours, direct, strict=True):
        assert (own - true).norm() <= 0.05 * true.norm()


@pytest.mark.parametrize(("backprop", "method"), EXACT)
def test_a_context_may_be_replaced_before_the_backward_pass(backprop, method):
    def two_batches(sde, y0, ts, **options):
        first = solve(sde, y0, **options)
        sde.context = sde.source.cos()
        second = solve(sde, y0, **options)
        sde.context = None
        return first, second

    assert_as_direct(Neural, backprop, method, two_batches)


def test_checkpoints_repeat_dropout_and_leave_the_layers_state_as_direct_backprop_does():
    def run(backprop):
        sde = Neural("stratonovich")
        sde.drift = nn.Sequential(
            parametrizations.spectral_norm(sde.drift[0]), nn.BatchNorm1d(6), nn.Dropout(0.3), sde.drift[2]
        ).double()

        def then_eval(*args, **options):
            ys = solve(*args, **options)
            sde.eval()
            return ys

        return *outcome(then_eval, sde, TS, backprop=backprop), *sde.buffers(), torch.rand(3)

    assert_same(run("checkpoint"), run("direct"))


def test_checkpoints_repeat_autocast():
    def mixed(sde, y0, ts, **options):
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=options["backprop"] != "direct"):
            return solve(sde, y0.float(), ts.float(), **options)

    class Single(Neural):
        def begin(self):
            self.float().context = self.source.float()
            return self.start

    assert_as_direct(Single, "checkpoint", "heun", mixed, within=1e-5)


@pytest.mark.parametrize(("backprop", "method"), EXACT)
def test_second_derivatives_are_direct_backprops(backprop, method):
    def penalty(sde, y0, ts, **options):
        return torch.autograd.grad(solve(sde, y0, **options).square().sum(), [y0, sde.context], create_graph=True)

    assert_as_direct(Tied, backprop, method, penalty)


@pytest.mark.parametrize("backprop", ["checkpoint", "adjoint"])
def test_a_retained_graph_gives_its_gradients_twice(backprop):
    sde = Tied()
    loss = solve(sde, sde.begin(), backprop=backprop, method="euler").sum()
    assert_same(*(torch.autograd.grad(loss, sde.source, retain_graph=True) for _ in range(2)))


@pytest.mark.parametrize("backprop", ["checkpoint", "adjoint"])
@pytest.mark.parametrize("change", ["closure", "in place", "cache"])
def test_a_change_that_cannot_be_undone_is_refused(change, backprop):
    sde, scale, table = Neural(), 1.0, torch.ones(STATE)
    parametrizations.orthogonal(sde.prior)
    sde.f = lambda t, y: sde.prior(y) * scale * table
    with parametrize.cached() if change == "cache" else torch.enable_grad():
        loss = solve(sde, sde.begin(), backprop=backprop).sum()
    scale += change == "closure"
    table += change == "in place"
    with pytest.raises(RuntimeError, match="has changed since it was solved"):
        loss.backward()


def most_saved(backprop, steps, method="euler"):
    """The most results of the drift that were alive at once."""
    counts = {"alive": 0, "most": 0}

    class Counted:
        def __init__(self):
            counts["alive"] += 1
            counts["most"] = max(counts.values())

        def __del__(self):
            counts["alive"] -= 1

    class Counting(Neural):
        def f(self, t, y):
            drift = super().f(t, y)
            if drift.grad_fn:
                drift.grad_fn.metadata["counted"] = Counted()
            return drift

    sde = Counting("ito" if method == "euler" else "stratonovich")
    gc.disable()
    try:
        solve(sde, sde.begin(), dt=1 / steps, method=method, backprop=backprop).sum().backward()
    finally:
        gc.enable()
    assert counts["alive"] == 0
    return counts["most"]


def test_the_graph_in_memory_grows_as_the_root_of_the_steps_with_checkpoints_and_not_at_all_with_the_adjoint():
    assert most_saved("direct", 256) >= 256
    assert most_saved("checkpoint", 1024) <= math.sqrt(1024) + 2
    assert most_saved("adjoint", 256) <= 10
    assert most_saved("adjoint", 256, "reversible_heun") <= 10


def test_hooks_on_saved_tensors_see_only_the_checkpoints():
    sde, saved = Neural(), []
    y0 = sde.begin()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.shape) or tensor, lambda t: t):
        solve(sde, y0, dt=1 / 256, method="euler", backprop="checkpoint")
    assert 16 <= saved.count((ROWS, STATE)) <= 24


@pytest.mark.parametrize("backprop", ["checkpoint", "adjoint"])
def test_a_result_that_is_kept_on_the_module_does_not_keep_every_earlier_one(backprop):
    sde, results = Neural(), []
    for _ in range(4):
        sde.latest = solve(sde, sde.begin(), method="euler", backprop=backprop).sum()
        sde.latest.backward()
        results.append(weakref.ref(sde.latest))
    assert [result() is None for result in results] == [True, True, True, False]


def test_a_solve_outside_autocast_is_repeated_outside_it():
    def gradient(backprop):
        sde = Neural().float()
        sde.context = sde.source.float()
        with torch.autocast("cpu", torch.bfloat16):
            with torch.autocast("cpu", enabled=False):
                loss = solve(sde, sde.start.float(), TS.float(), method="euler", backprop=backprop).sum()
            return torch.autograd.grad(loss, sde.context)

    assert_same(gradient("checkpoint"), gradient("direct"), 1e-5)


def test_the_adjoints_arguments_do_not_change_a_solve_without_one():
    sde = Neural("stratonovich")
    assert torch.equal(solve(sde, sde.begin(), adjoint_method="heun"), solve(sde, sde.begin()))


def test_milstein_keeps_its_correction_in_inference_mode():
    sde = Neural("stratonovich")
    with torch.inference_mode():
        inferred = solve(sde, sde.begin(), method="milstein")
    assert_same(inferred, solve(sde, sde.begin(), method="milstein").detach())
