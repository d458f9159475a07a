"""What holds for every model."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from sweeps.models.forecaster import Inputs
from sweeps.models.forecasts import Gaussian, Point, Samples
from sweeps.models.frame import Ridge
from sweeps.models.lstm import LSTMStack
from sweeps.models.noise import Noise
from sweeps.models.plugin import Plugin
from sweeps.trainers.forecasting.build import build_model
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.user_code.loading import load_file
from tests.kit import BUILT_IN, ROOT, SHAPE, random_inputs

MODELS = BUILT_IN | {"plug-in": ModelConfig("plugin", source="my_model.py:GRUForecaster")}


def build(config, shape=SHAPE, ridge=None, **settings):
    torch.manual_seed(0)
    return build_model(replace(config, settings=config.settings | settings), shape, ridge, ROOT / "examples")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [SHAPE, replace(SHAPE, lookback=1, horizon=1, future=0, autoregressive=False)])
def test_the_forecast_has_the_targets_shape_and_every_weight_has_a_say(name, shape):
    model = build(MODELS[name], shape)
    forecast = model(random_inputs(shape=shape), Noise(0, 5))
    assert forecast.mean.shape == (5, shape.horizon, shape.targets)
    forecast.crps(torch.ones_like(forecast.mean)).sum().backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("training", [True, False])
def test_a_row_gets_the_same_forecast_however_the_batch_is_cut(name, training):
    model, inputs, rows = build(BUILT_IN[name]).train(training), random_inputs(irregular=True), slice(1, 4)
    part = model(Inputs(inputs.past[rows], inputs.future[rows], inputs.gaps[rows]), Noise(7, 5, rows))
    torch.testing.assert_close(part.mean, model(inputs, Noise(7, 5)).mean[rows])


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("subtract_last", [True, False])
def test_subtracting_the_last_value_makes_the_forecast_follow_a_shift_of_level(name, subtract_last):
    model, inputs = build(BUILT_IN[name], subtract_last=subtract_last), random_inputs()
    shifted = replace(inputs, past=inputs.past + torch.tensor([5.0, 5.0, 0.0]))
    change = model(shifted, Noise(0, 5)).mean - model(inputs, Noise(0, 5)).mean
    assert torch.allclose(change, torch.tensor(5.0), atol=1e-4) == subtract_last


@pytest.mark.parametrize("subtract_last", [True, False])
def test_the_linear_path_starts_as_the_ridge_regression(subtract_last):
    ridge = Ridge(
        torch.randn(4, 6), torch.randn(4), torch.zeros(4, 2), torch.zeros(2)
    )  # no spread silences the network
    inputs = random_inputs()
    own = inputs.past[:, :, :2]
    wanted = own[:, -1:] + torch.einsum("hl,blt->bht", ridge.weight, own - own[:, -1:]) + ridge.bias[:, None]
    torch.testing.assert_close(
        build(BUILT_IN["lstm"], ridge=ridge, subtract_last=subtract_last)(inputs, Noise(0, 5)).mean, wanted
    )
    assert build(BUILT_IN["lstm"], linear=False).linear is None


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_input_known_ahead_moves_its_own_step_of_the_forecast(name):
    model, inputs = build(BUILT_IN[name]), random_inputs()
    changed = replace(inputs, future=inputs.future + torch.tensor([0.0, 0.0, 3.0, 0.0])[:, None])
    moved = (model(changed, Noise(0, 5)).mean - model(inputs, Noise(0, 5)).mean).abs().sum((0, 2)) > 0
    assert moved.tolist() == [False, False, True, False]


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("calendar", [True, False])
def test_the_calendar_can_be_hidden_from_the_network(name, calendar):
    model, inputs = build(BUILT_IN[name], replace(SHAPE, calendar=1), calendar=calendar), random_inputs()
    another_day = Inputs(inputs.past + torch.tensor([0.0, 0.0, 1.0]), inputs.future + 1)
    assert torch.equal(model(another_day, Noise(0, 5)).mean, model(inputs, Noise(0, 5)).mean) != calendar


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize(("patch_calendar", "read"), [("each", [0, 1, 2, 3, 4, 5]), ("last", [1, 5])])
@pytest.mark.parametrize("subtract_last", [True, False])
def test_a_patch_shows_the_calendar_of_each_step_or_of_its_last(name, patch_calendar, read, subtract_last):
    settings = {"patch": 4, "patch_calendar": patch_calendar, "subtract_last": subtract_last, "linear": False}
    model, inputs = build(BUILT_IN[name], replace(SHAPE, calendar=1), **settings), random_inputs()
    model(replace(inputs, past=inputs.past.requires_grad_()), Noise(0, 5)).mean.sum().backward()
    say = inputs.past.grad.abs().sum(0)
    assert say[:, 2].nonzero().flatten().tolist() == read
    assert say[:, :2].all()


@pytest.mark.parametrize("name", BUILT_IN)
def test_with_volatility_a_rougher_look_back_widens_the_interval(name):
    model, inputs = build(BUILT_IN[name], volatility=True).eval(), random_inputs()
    with torch.no_grad():
        model.volatility.power.fill_(1)
    calm, rough = (model(replace(inputs, past=inputs.past * size), Noise(0, 5)) for size in (0.5, 1.0))
    widths = [(forecast.quantile(0.95) - forecast.quantile(0.05)).mean() for forecast in (calm, rough)]
    assert (widths[1] / widths[0]).item() == pytest.approx(2, rel=0.05)


def test_the_stack_equals_torchs_multi_layer_lstm():
    stack, whole = LSTMStack(3, hidden=5, layers=3), nn.LSTM(3, 5, 3, batch_first=True)
    whole.load_state_dict({f"{name[2:-1]}{name[0]}": weight for name, weight in stack.state_dict().items()})
    past = random_inputs().past
    torch.testing.assert_close(stack(past, Noise(0, 5)), whole(past)[0][:, -1])


class Returns(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, past):
        return self.output


@pytest.mark.parametrize(
    "shape", [(5, 4), (5, 4, 1), (5, 1, 2), (1, 4, 2), (5, 2, 4), (4, 2), (3, 1, 4, 2), (2, 3, 5, 4, 2)]
)
def test_a_prediction_of_another_shape_is_an_error_and_never_a_broadcast(shape):
    with pytest.raises(ValueError, match=r"targets' shape is .* \[5, 4, 2\]"):
        Plugin(Returns(torch.zeros(shape)), SHAPE)(random_inputs(), Noise(0, 5))


@pytest.mark.parametrize(("shape", "kind"), [((5, 4, 2), Point), ((1, 5, 4, 2), Point), ((9, 5, 4, 2), Samples)])
def test_a_plug_in_returns_a_point_or_samples(shape, kind):
    assert isinstance(Plugin(Returns(torch.zeros(shape)), SHAPE)(random_inputs(), Noise(0, 5)), kind)


def test_plug_ins_in_two_folders_each_get_the_file_beside_them(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "beside_it.py").write_text(f"NAME = {folder!r}")
        (tmp_path / folder / "net.py").write_text("from beside_it import NAME")
    assert [load_file(tmp_path / folder / "net.py").NAME for folder in "ab"] == ["a", "b"]


def test_the_gaussian_crps_equals_its_defining_integral():
    grid, truth = torch.linspace(-20, 20, 400_001, dtype=torch.float64), torch.tensor(1.3)
    integral = torch.trapezoid((torch.distributions.Normal(0.5, 2.0).cdf(grid) - (grid >= truth).double()) ** 2, grid)
    assert Gaussian(torch.tensor(0.5), torch.tensor(2.0)).crps(truth).item() == pytest.approx(integral.item(), rel=1e-4)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_few_samples_score_as_their_distribution_does_on_average(mirrored):
    torch.manual_seed(0)
    draws, truth = torch.randn(4, 200_000, 1, 1), torch.full((200_000, 1, 1), 0.7)
    samples = Samples(torch.cat([draws[:2], -draws[:2]]) if mirrored else draws, mirrored)
    exact = Gaussian(torch.tensor(0.0), torch.tensor(1.0)).crps(torch.tensor(0.7)).item()
    assert samples.crps(truth).mean().item() == pytest.approx(exact, rel=0.01)
    assert mirrored or samples.squared_error(truth).mean().item() == pytest.approx(0.49, rel=0.02)


@pytest.mark.parametrize("count", [2, 8, 17])
def test_the_crps_of_samples_and_its_gradient_equal_the_sum_over_pairs(count):
    torch.manual_seed(0)
    paths, truth = torch.randn(count, 5, 4, 2, requires_grad=True), torch.randn(5, 4, 2)
    wanted = (paths - truth).abs().mean(0) - (paths[:, None] - paths).abs().sum((0, 1)) / (2 * count * (count - 1))
    got = Samples(paths).crps(truth)
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(crps.square().sum(), paths) for crps in (got, wanted)))


def test_an_interval_from_32_samples_covers_what_it_says():
    torch.manual_seed(0)
    samples, truth = Samples(torch.randn(32, 50_000, 1, 1)), torch.randn(50_000, 1, 1)
    inside = (samples.quantile(0.05) <= truth) & (truth <= samples.quantile(0.95))
    assert inside.float().mean().item() == pytest.approx(0.9, abs=0.01)
