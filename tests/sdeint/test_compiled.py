import pytest
import torch
from torch._dynamo.utils import counters

import sweeps
from sweeps.models.sde.solve import compiled, inductor
from tests.sdeint.equations import BACKPROPS, Neural, assert_same, outcome

TS = torch.tensor([0, 0.1, 0.5, 1], dtype=torch.float64)


@pytest.fixture(autouse=True)
def fresh():
    compiled._graph.cache_clear()
    torch.compiler.reset()
    counters.clear()


@pytest.fixture
def traced(monkeypatch):
    """Our rewriting and torch's tracing, without the ten seconds that Inductor takes."""
    monkeypatch.setattr(inductor.torch._inductor, "compile", lambda module, *_: module.forward)


def graphs():
    return counters["stats"]["unique_graphs"]


def both(make, **options):
    return [
        outcome(sweeps.sdeint, make(), TS, compile=compile, **{"dt": 1 / 19, **options}) for compile in (True, False)
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*cannot be compiled")
def test_one_compiled_graph_gives_the_same_gradients_under_each_backprop_and_twice_over():
    for backprop in BACKPROPS:
        assert_same(*both(Neural, method="euler", backprop=backprop))
    sde = Neural()
    loss = sweeps.sdeint(sde, sde.begin(), TS, dt=1 / 8, method="euler", compile=True).sum()
    assert_same(*(torch.autograd.grad(loss, sde.source, retain_graph=True) for _ in range(2)))
    assert graphs() == 1


@pytest.mark.filterwarnings("error:.*cannot be compiled")
@pytest.mark.parametrize(
    ("method", "kind", "noise", "logqp"),
    [
        ("milstein", "ito", "scalar", False),
        ("srk", "ito", "additive", False),
        ("midpoint", "stratonovich", "diagonal", True),
        ("heun", "stratonovich", "general", False),
        ("reversible_heun", "stratonovich", "general", False),
    ],
)
def test_each_method_traces_to_one_graph(traced, method, kind, noise, logqp):
    assert_same(*both(lambda: Neural(kind, noise), method=method, logqp=logqp, extra=True))
    assert graphs() == 1


class Counting(torch.nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self):
        super().__init__()
        self.layer, self.evaluations = torch.nn.Linear(2, 2), 0

    def f_and_g(self, t, y):
        self.evaluations += 1
        return self.layer(y), y.sigmoid()


def test_other_lengths_steps_batch_sizes_and_instances_do_not_compile_again(traced):
    def run(rows, steps):
        sde = Counting()
        sweeps.sdeint(sde, torch.ones(rows, 2), [0, 1], dt=1 / steps, method="euler", compile=True)
        assert sde.evaluations > steps

    run(5, 16), run(6, 16)
    settled = graphs()
    for rows, steps in ((5, 8), (7, 100), (40, 33)):
        run(rows, steps)
    assert 1 <= graphs() == settled <= 3


@pytest.mark.parametrize("backprop", BACKPROPS)
def test_a_drift_that_cannot_be_compiled_is_solved_all_the_same(traced, backprop):
    class Branching(Neural):
        def f(self, t, y):
            return super().f(t, y) if t < 0.4 else self.h(t, y)

    with pytest.warns(UserWarning, match="Branching cannot be compiled") as caught:
        assert_same(*both(Branching, method="euler", backprop=backprop))
        assert_same(*both(Branching, method="euler", backprop=backprop))
    assert len([one for one in caught if "compiled" in str(one.message)]) == 1


@pytest.mark.filterwarnings("ignore:.*cannot be compiled")
def test_a_context_that_is_looked_up_by_the_time_is_not_frozen_into_the_graph(traced):
    class LookingUp(Neural):
        def f(self, t, y):
            return y * self.context[min(torch.searchsorted(TS, t, right=True), len(TS) - 1)]

    assert_same(*both(LookingUp, method="euler", backprop="checkpoint"))


@pytest.mark.filterwarnings("error:.*cannot be compiled")
def test_one_small_layer_may_feed_the_next_and_frozen_ones_record_no_graph(traced):
    sde = Counting()
    sde.layer = torch.nn.Sequential(torch.nn.Linear(2, 5), torch.nn.Linear(5, 2, bias=False)).requires_grad_(False)
    found = []
    for compile in (True, False):
        torch.manual_seed(0)
        found.append(sweeps.sdeint(sde, torch.ones(3, 2), [0, 1], dt=1 / 8, method="euler", compile=compile).numpy())
    assert found[0] == pytest.approx(found[1], rel=1e-5)
