"""Joins each step's own distribution into paths, by a Gaussian copula. Errors that run on then add up as they do."""

import numpy as np
import torch
from torch import Tensor

from sweeps.models.forecasts import Gaussian, Quantiles

EVEN_AT = 5  # the independent windows at which validation has as much say as the widths


def implied_correlation(widths: Tensor) -> Tensor:
    """`[horizon, horizon]`, from `widths: [batch, horizon, targets]`.

    In a linear process, each step's variance exceeds the last one's by the square of what is left of the first shock.
    """
    profile = (widths / widths.mean(1, keepdim=True).clamp(min=1e-30)).mean((0, 2)).double().clamp(min=1e-6)
    shocks = profile.square().cummax(0).values.diff(prepend=profile.new_zeros(1)).sqrt()
    steps = torch.arange(len(shocks))
    effects = shocks[(steps.unsqueeze(1) - steps).abs()].tril()
    return _normalised(effects @ effects.T)


def measured_correlation(residuals: np.ndarray, independent: float, widths: Tensor) -> Tensor:
    """From `residuals: [windows, horizon, targets]`. They are not centred: a bias runs on like any other error."""
    rows = torch.from_numpy(np.nan_to_num(residuals)).double().transpose(1, 2).flatten(0, 1)
    say = independent / (independent + EVEN_AT)
    return say * _normalised(rows.T @ rows) + (1 - say) * implied_correlation(widths)


def _normalised(covariance: Tensor) -> Tensor:
    deviations = covariance.diag().sqrt().clamp(min=1e-30)
    return (covariance / deviations / deviations.unsqueeze(1)).fill_diagonal_(1).float()


def sample(forecast: Gaussian | Quantiles, correlation: Tensor | None, count: int, seed: int) -> Tensor:
    """`[count, batch, horizon, targets]`. The targets are independent of each other."""
    widths = forecast.quantile(0.95) - forecast.quantile(0.05)
    correlation = implied_correlation(widths) if correlation is None else correlation
    variances, directions = torch.linalg.eigh(correlation.double())
    root = (directions * variances.clamp(min=0).sqrt()).to(widths.dtype)
    draws = torch.randn(count, *widths.shape, dtype=widths.dtype, generator=torch.Generator().manual_seed(seed))
    return forecast.at(root @ draws)
