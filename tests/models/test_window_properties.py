import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweeps.models.forecaster import Inputs, Shape
from sweeps.models.noise import Noise
from sweeps.trainers.forecasting.build import build_model
from sweeps.trainers.forecasting.records import ModelConfig

SHAPE = Shape(inputs=1, targets=1, lookback=8, horizon=5, future=0)
FAMILIES = {"lstm": {"hidden": 4, "head": "quantiles"}, "sde": {"encoder": 4, "state": 2, "engine": "torchsde"}}


def forecast(family, past, mask=None, **settings):
    torch.manual_seed(0)
    settings = {"scale_windows": True, "mask": True, "mlp": 8, "patch": 3, **FAMILIES[family], **settings}
    model = build_model(ModelConfig(family, settings), SHAPE, None, None).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.3)
        given = model(Inputs(past, torch.zeros(len(past), 5, 0), None, mask), Noise(0, len(past)))
    return torch.stack([given.quantile(level) for level in (0.05, 0.5, 0.95)])


def history(seed):
    return 5 + torch.randn(2, 8, 1, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("family", FAMILIES)
@given(st.integers(0, 99), st.floats(-5, 5), st.sampled_from([0, 3]))
def test_a_series_so_many_times_as_large_gets_a_forecast_so_many_times_as_large(family, seed, power, season):
    past = history(seed)
    small, large = (forecast(family, one, season=season) for one in (past, past * 10**power))
    torch.testing.assert_close(large / 10**power, small, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@given(st.integers(0, 99), st.integers(1, 7), st.sampled_from([0, 3]))
def test_what_stands_before_a_series_began_is_not_read(family, seed, absent, season):
    past, mask = history(seed), (torch.arange(8) >= absent).float().view(1, 8, 1).expand(2, 8, 1)
    padded = past.where(mask > 0, 99.0)
    assert torch.equal(forecast(family, past, mask, season=season), forecast(family, padded, mask, season=season))
    assert not torch.allclose(forecast(family, past, season=season), forecast(family, padded, season=season))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_flat_look_back_gets_a_forecast_near_its_level(family, level):
    assert (forecast(family, torch.full((1, 8, 1), level)) - level).abs().max() < 1
