"""Fails a trial whose score rests on something that a checkpoint does not hold."""

import inspect
import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from sweeps.trainers.learner import Learner
from sweeps.trainers.refusal import TaskError
from sweeps.trainers.state.attributes import Key, unregistered
from sweeps.trainers.state.portable import checksum
from sweeps.trainers.state.snapshot import Snapshot

TOLERANCE = 1e-4  # relative
NOISE_RUNS, NOISE_MARGIN = 10, 5  # for a score that draws from a generator of its own


def check_restored(trained: Learner, restored: Learner, snapshot: Snapshot, step: int) -> None:
    """If the module that trains holds anything that its restored twin may not, score each."""
    suspects = _suspects(trained.module, restored.module)
    if not suspects:
        return
    for first_items in (trained.settings.batch_size, None):  # one batch may be too few for a score such as an AUC
        score = partial(_score, snapshot=snapshot, step=step, first_items=first_items)
        if math.isfinite(wanted := score(trained)):
            break
    else:
        return  # validation itself will say why
    found = score(restored)
    if math.isclose(found, wanted, rel_tol=TOLERANCE, abs_tol=1e-9):
        return
    for _ in range(NOISE_RUNS):
        if abs(found - wanted) <= NOISE_MARGIN * max(abs(score(trained) - wanted), abs(score(restored) - found)):
            return
    names = ", ".join(".".join(key).lstrip(".") for key in suspects[:3])
    outcome = f"scores {found:.4g} where it scored {wanted:.4g}" if math.isfinite(found) else "gives no score"
    raise TaskError(
        f"Built again from its checkpoint, the module {outcome}. Keep whatever training changes in a parameter, a "
        f"buffer, a tensor, a plain container or `get_extra_state`: see {names}."
    )


def _score(learner: Learner, snapshot: Snapshot, step: int, first_items: int | None) -> float:
    """It leaves the module as it was, though a forward pass may count itself."""
    scoring = replace(learner.scoring("val", step), group=learner.group.alone(), first_items=first_items)
    assert learner.attributes
    with learner.attributes.undoing(learner.device):
        snapshot.load_into(learner.module, learner.device)  # on any rank, the checkpoint's statistics are rank 0's
        try:
            found = learner.objective.evaluate(learner.module, scoring)
        except Exception:
            found = None
        snapshot.load_into(learner.module, learner.device)
    return learner.attempt.metric.of(found.scores) if found else math.nan


def _suspects(trained: nn.Module, restored: nn.Module) -> list[Key]:
    theirs = dict(unregistered(restored))
    differing = ((key, value) for key, value in unregistered(trained) if value is not theirs.get(key))
    return [key for key, value in differing if not _same(value, theirs.get(key))]


def _same(one: object, other: object) -> bool:
    if found := checksum(one):
        return found == checksum(other)
    ours, theirs = tree_leaves(one), tree_leaves(other)
    return len(ours) == len(theirs) and all(map(_same_leaf, ours, theirs))


def _same_leaf(one: object, other: object) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one.device == other.device and not one.is_sparse and torch.equal(one, other)
    if isinstance(one, str | int | float):
        return isinstance(other, type(one)) and one == other
    return one is other or (inspect.isroutine(one) and not getattr(one, "__closure__", None))
