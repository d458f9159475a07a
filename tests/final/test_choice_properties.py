"""Weights, intervals and paths, on errors whose distribution is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sweeps.forecasting.final import paths, weights
from sweeps.forecasting.final.intervals import LEVELS, Widths, calibrate
from sweeps.models.forecasts import Gaussian, Quantiles
from sweeps.trainers.forecasting.scoring import capped


def contest_of(*errors, squared=True):
    errors = torch.tensor(np.array(errors), dtype=torch.float32)
    return weights.Candidates(errors, torch.ones(errors.shape[1]), torch.arange(errors.shape[1]), squared)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@given(st.integers(0, 999), st.lists(st.floats(0, 5), min_size=1, max_size=6), st.integers(1, 30), st.booleans())
def test_weights_add_up_to_one_and_do_no_worse_than_the_best_candidate(seed, sizes, values, squared):
    errors = normal(len(sizes), values, seed=seed) * np.array(sizes)[:, None]
    chosen, power = weights.choose(contest_of(*errors, squared=squared)), 2 if squared else 1
    assert chosen.sum() == pytest.approx(1) and (chosen >= 0).all()
    assert (abs(chosen @ errors) ** power).sum() <= (abs(errors) ** power).sum(1).min() * (1 + 1e-5) + 1e-20


def test_independent_candidates_weigh_as_their_precisions_and_a_hopeless_one_not_at_all():
    errors = normal(3, 5000) * np.array([[1], [2**0.5], [30]])
    assert weights.choose(contest_of(*errors)).tolist() == pytest.approx([2 / 3, 1 / 3, 0], abs=0.05)


@pytest.mark.parametrize(("bias", "periods", "share"), [(0.3, 1, 0.5), (0.3, 20, 0), (0.5, 1, 0.3), (1.0, 1, 0)])
def test_a_near_baseline_is_a_hedge_only_as_far_as_one_period_of_validation_allows(bias, periods, share):
    """A share s of it adds (s * bias) ** 2 to a loss of 1."""
    shared = np.tile([1.0, -1.0], 500)
    contest = contest_of(shared, shared + bias)
    assert weights.hedged(np.array([1.0, 0.0]), contest, [1], periods)[1] == pytest.approx(share)


@pytest.mark.parametrize("errors", [stats.norm(0, 3), stats.t(3), stats.lognorm(0.7, loc=-1)])
def test_each_steps_quantiles_are_those_of_its_errors_however_skewed(errors):
    growth = np.array([1.0, 2.0, 6.0])[:, None]
    offsets = calibrate(errors.rvs((20_000, 3, 1), random_state=0) * growth, 20_000, median=False).numpy()
    np.testing.assert_allclose(errors.cdf(offsets / growth), np.tile(LEVELS, (1, 3, 1)).T, atol=0.012)


def test_intervals_from_a_few_windows_hold_what_they_promise_on_average():
    bounds = [calibrate(normal(3, 6, 1, seed=seed), 3, median=False).numpy() for seed in range(200)]
    held = [stats.norm.cdf(one[LEVELS.index(0.95)]) - stats.norm.cdf(one[LEVELS.index(0.05)]) for one in bounds]
    assert np.mean(held) == pytest.approx(0.9, abs=0.025)


@given(st.integers(0, 999), st.integers(1, 20), st.floats(-9, 9), st.floats(0, 1), st.booleans())
def test_quantiles_never_cross_and_the_forecast_lies_within_its_interval(seed, windows, bias, holes, median):
    random = torch.Generator().manual_seed(seed)
    centre, down, up, truth = torch.randn(4, windows, 3, 2, generator=random)
    widths, observed = Widths.of(centre, down.relu(), up.relu()), torch.rand(truth.shape, generator=random) >= holes
    forecast = widths.quantiles(calibrate(widths.residuals(truth + bias, observed), windows, median))
    ordered = torch.stack([forecast.quantile(level) for level in np.linspace(0.001, 0.999, 40)])
    assert ordered.isfinite().all() and (ordered.diff(dim=0) >= -1e-5).all()
    assert (forecast.quantile(0.05) <= centre + 1e-5).all() and (centre <= forecast.quantile(0.95) + 1e-5).all()
    assert not median or torch.allclose(forecast.quantile(0.5), centre, atol=1e-5)


def test_the_plain_widths_can_set_a_windows_size_but_not_its_shape():
    own = Widths(torch.zeros(1, 2, 1), torch.tensor([[[1.0], [3.0]]]), torch.tensor([[[3.0], [9.0]]]))
    halfway = own.drawn_towards(torch.full((1, 2, 1), 16.0), 0.5)
    assert (halfway.down.flatten().tolist(), halfway.up.flatten().tolist()) == ([2, 6], [6, 18])


@pytest.mark.parametrize("measured", [False, True])
def test_the_sum_of_a_random_walks_week_has_its_true_spread(measured):
    deviations = torch.arange(1.0, 8).sqrt().view(1, 7, 1)
    errors = normal(4000, 7, 1).cumsum(1) / deviations.numpy()
    correlation = paths.measured_correlation(errors, 4000, torch.ones(1, 7, 1)) if measured else None
    drawn = paths.sample(Gaussian(torch.zeros(1, 7, 1), deviations), correlation, 20_000, seed=0)
    assert drawn.sum(2).std().item() == pytest.approx(sum(n**2 for n in range(1, 8)) ** 0.5, rel=0.03)


def test_quantiles_of_a_gaussian_have_its_tails_and_its_crps():
    levels, truth = (0.05, 0.5, 0.95), torch.linspace(-3, 7, 9)
    forecast = Quantiles([torch.full((9,), stats.norm(2, 3).ppf(level)) for level in levels], levels)
    assert forecast.quantile(0.999)[0].item() == pytest.approx(stats.norm(2, 3).ppf(0.999), rel=1e-5)
    exact = Gaussian(torch.full((9,), 2.0), torch.full((9,), 3.0)).crps(truth)
    torch.testing.assert_close(forecast.crps(truth), exact, rtol=0.01, atol=0)


def test_one_nearly_flat_series_cannot_swamp_the_mase():
    assert capped(np.array([1.0, 2.0, 3.0, 1e9])).tolist() == [1, 2, 3, 40]
