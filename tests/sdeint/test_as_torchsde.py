import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
import torchsde

import sweeps
from tests.sdeint.equations import BACKPROPS, CASES, ROWS, STATE, Neural, assert_same, brownian, compare, outcome

OFF_THE_GRID = torch.tensor([0.1, 0.13, 0.14, 0.5, 0.77], dtype=torch.float64)
ON_THE_GRID = torch.tensor([0, 0.25, 0.75], dtype=torch.float64)


@pytest.mark.parametrize("backprop", BACKPROPS)
@pytest.mark.parametrize(("method", "kind", "noise"), CASES)
def test_values_and_gradients_are_torchsdes(method, kind, noise, backprop):
    compare(Neural(kind, noise), OFF_THE_GRID, backprop, method=method, extra=True)


@pytest.mark.parametrize("backprop", BACKPROPS)
@pytest.mark.parametrize(
    ("method", "kind", "noise"),
    [
        (None, "ito", "diagonal"),
        (None, "ito", "general"),
        (None, "stratonovich", "additive"),
        ("milstein", "ito", "scalar"),
        ("reversible_heun", "stratonovich", "diagonal"),
    ],
)
def test_so_is_logqp_and_the_default_method(method, kind, noise, backprop):
    compare(Neural(kind, noise), ON_THE_GRID, backprop, method=method, logqp=True, extra=True)


@pytest.mark.parametrize("backprop", BACKPROPS)
@pytest.mark.parametrize("has", [("f_and_g",), ("f", "g_prod"), ("f_and_g_prod",), ("f", "g", "f_and_g_prod")])
def test_any_set_of_methods_that_torchsde_takes_will_do(has, backprop):
    inner = Neural("stratonovich", "general")

    def product(t, y, v):
        return 2 * (inner.g(t, y) @ v.unsqueeze(2)).squeeze(2)  # doubled, to show which method was used

    methods = {"f": inner.f, "g": inner.g, "g_prod": product}
    methods["f_and_g"] = lambda t, y: (inner.f(t, y), inner.g(t, y))
    methods["f_and_g_prod"] = lambda t, y, v: (inner.f(t, y), product(t, y, v))
    sde = SimpleNamespace(**{name: methods[name] for name in has}, sde_type="stratonovich", noise_type="general")

    def ours(_, *args, **options):
        return sweeps.sdeint(sde, *args, backprop=backprop, **options)

    def theirs(_, *args, **options):
        if backprop != "adjoint":
            return torchsde.sdeint(sde, *args, **options)
        return torchsde.sdeint_adjoint(sde, *args, adjoint_params=[inner.context, *inner.parameters()], **options)

    options = {"bm": brownian(inner, ON_THE_GRID), "dt": 1 / 8}
    assert_same(outcome(ours, inner, ON_THE_GRID, **options), outcome(theirs, inner, ON_THE_GRID, **options))


def test_names_choose_the_methods_and_the_times_may_be_a_list():
    compare(Neural(), [0, 0.3, 1], names={"drift": "h"}, method="euler")


@pytest.mark.parametrize("backprop", BACKPROPS)
def test_a_solve_goes_on_from_the_extra_state_of_another(backprop):
    sde = Neural("stratonovich", "general")
    options = {"bm": brownian(sde, ON_THE_GRID), "dt": 1 / 16, "method": "reversible_heun"}

    def in_two(sde, y0, ts):
        first, extra = sweeps.sdeint(sde, y0, ts[:2], extra=True, backprop=backprop, **options)
        return torch.cat(
            [first, sweeps.sdeint(sde, first[-1], ts[1:], extra_solver_state=extra, backprop=backprop, **options)[1:]]
        )

    assert_same(outcome(in_two, sde, ON_THE_GRID), outcome(torchsde.sdeint, sde, ON_THE_GRID, **options))


@pytest.mark.parametrize("backprop", BACKPROPS)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ito", {"method": "milstein", "adaptive": True, "rtol": 0.1, "atol": 0.1, "logqp": True}),
        ("ito", {"method": "milstein", "options": {"grad_free": True}}),
        ("stratonovich", {"method": "log_ode"}),
    ],
)
def test_what_we_lack_is_handed_to_torchsde(kind, options, backprop):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compare(Neural(kind), ON_THE_GRID, backprop, "foster", **options)
    assert any('memory of "direct"' in str(one.message) for one in caught) == (backprop == "checkpoint")


@pytest.mark.parametrize(("kind", "back"), [("ito", "euler"), ("stratonovich", "heun")])
def test_the_adjoint_goes_back_by_the_method_asked_for(kind, back):
    compare(Neural(kind), ON_THE_GRID, "adjoint", method="milstein", adjoint_method=back)


@pytest.mark.parametrize("backprop", BACKPROPS)
@pytest.mark.parametrize("method", ["milstein", "srk"])
def test_a_constant_diffusion_has_no_derivative_to_take(method, backprop):
    class Constant(Neural):
        def g(self, t, y):
            return torch.full_like(y, 0.3)

    compare(Constant(), ON_THE_GRID, backprop, method=method)


@pytest.mark.parametrize("backprop", BACKPROPS)
def test_one_time_gives_the_first_state(backprop):
    sde = Neural()
    assert torch.equal(sweeps.sdeint(sde, sde.begin(), [0.5], backprop=backprop), sde.start.unsqueeze(0))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ts": [0, 1, 1]}, "strictly increasing"),
        ({"ts": [0, float("inf")]}, "finite"),
        ({"ts": torch.tensor([0.0, 1], requires_grad=True)}, "no gradient"),
        ({"ts": torch.tensor([1e6, 1e6 + 1]), "dt": 1e-3}, "lost in rounding"),
        ({"dt": 0}, "above 0"),
        ({"y0": torch.ones(STATE)}, r"\[batch, state\]"),
        ({"backprop": "checkpoints"}, '"checkpoint"'),
        ({"method": "heun"}, "stratonovich"),
        ({"method": "rk4"}, "Expected method"),
        ({"bm": torchsde.BrownianInterval(0, 1, (ROWS, 1))}, r"shape \[5, 3\], not \[5, 1\]"),
        ({"bm": torchsde.BrownianInterval(0, 1, (ROWS, STATE)), "method": "srk"}, "space-time"),
        ({"names": {"diffusion": "narrow"}}, r"diffusion must have the shape \[5, 3\], not \[5, 1\]"),
    ],
)
def test_a_wrong_argument_is_named(change, words):
    sde = Neural()
    sde.narrow = lambda t, y: y[:, :1]
    with pytest.raises(ValueError, match=words):
        sweeps.sdeint(sde, **{"y0": sde.begin(), "ts": [0, 1], "dt": 0.5, "method": "euler", **change})


@pytest.mark.slow
def test_it_imports_neither_ray_nor_mlflow():
    code = "import sys, sweeps; sweeps.sdeint; print(*{'ray', 'mlflow', 'pandas', 'torchsde'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "torchsde\n"
