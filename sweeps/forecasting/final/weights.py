"""Each candidate's weight in the final forecast, by bagged ensemble selection (Caruana et al. 2004)."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

BAGS, ROUNDS = 16, 12
MIN_WEIGHT = 0.04  # a lighter member would not repay its training
MAX_HEDGE = 0.5  # the weight that `hedged` brings the safe candidates up to
NEAR = 1.3  # times the blend's loss. A candidate that is further behind is no hedge.
SLACK = 0.025  # of the blend's loss on one period of validation, that a hedge may cost there


@dataclass(frozen=True)
class Candidates:
    """Validation's windows, flattened to one row of values."""

    errors: Tensor  # [candidates, values]
    importance: Tensor  # [values]: each one's share in the metric
    groups: Tensor  # [values]: numbered from 0. Values of different groups are about independent.
    squared: bool

    def loss(self, errors: Tensor, importance: Tensor) -> Tensor:
        return (errors.square() if self.squared else errors.abs()) @ importance

    def of(self, weights: np.ndarray) -> float:
        return float(self.loss(torch.from_numpy(weights).float() @ self.errors, self.importance))


def choose(candidates: Candidates) -> np.ndarray:
    """They add up to 1, and on validation do no worse than the best candidate alone.

    Each bag draws the groups again, which spreads the weight over all that validation cannot tell apart.
    """
    random, count = np.random.default_rng(0), len(candidates.errors)
    groups, picks = int(candidates.groups.max()) + 1, np.zeros(count)
    for _ in range(BAGS):
        importance = (
            candidates.importance * torch.from_numpy(random.exponential(size=groups)).float()[candidates.groups]
        )
        total = torch.zeros_like(candidates.errors[0])
        for _ in range(ROUNDS):
            pick = int(candidates.loss(total + candidates.errors, importance).argmin())
            total += candidates.errors[pick]
            picks[pick] += 1
    best = min(np.eye(count), key=candidates.of)
    mixtures = (_without_the_light(share * picks / picks.sum() + (1 - share) * best) for share in (1, 0.75, 0.5, 0.25))
    return next((weights for weights in mixtures if candidates.of(weights) < candidates.of(best)), best)


def hedged(weights: np.ndarray, candidates: Candidates, safe: list[int], periods: float) -> np.ndarray:
    """Moves weight to the `safe` candidates, which were neither chosen on validation nor trained across series.

    However many series there are, a short validation shows one period of them all. The networks were chosen on it,
    and often lose their lead in the next.
    """
    loss, alone = candidates.of(weights), np.eye(len(weights))
    near = [one for one in safe if candidates.of(alone[one]) <= NEAR * loss]
    if not near or (held := weights[safe].sum()) >= MAX_HEDGE:
        return weights
    hedge = choose(replace(candidates, errors=candidates.errors[near])) @ alone[near]
    shares = np.linspace((MAX_HEDGE - held) / (1 - held), 0, 10, endpoint=False)
    mixtures = (_without_the_light((1 - share) * weights + share * hedge) for share in shares)
    return next((one for one in mixtures if candidates.of(one) <= loss * (1 + SLACK / periods**2)), weights)


def _without_the_light(weights: np.ndarray) -> np.ndarray:
    kept = np.where(weights >= min(MIN_WEIGHT, weights.max()), weights, 0)
    return kept / kept.sum()
