"""Draws the next trial. It depends only on the journal and the seed, so a resumed search remembers."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sweeps.errors import InputError
from sweeps.models.noise import derive_seed
from sweeps.policy.bayes import History, Outlook
from sweeps.policy.effects import Equivalence
from sweeps.policy.encoding import Encoding, random_coordinates
from sweeps.policy.tpe import informative, tpe
from sweeps.record.events import Created, TrialCreated
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.spec.blocks import Block, Coordinates
from sweeps.spec.schema import Search, Spec
from sweeps.trainers.config import Config

STARTUP = 4  # ended trials of a block, before a model takes over from random draws
EARLY_STARTUP = 10  # or this many with a first score
RANDOM_DRAWS, MAX_SCAN = 200, 200_000


class Sampler:
    """What it remembers only saves time: a new one, after a resume, draws the same."""

    def __init__(self, blocks: dict[str, Block], search: Search, starts: Sequence[tuple[str, Block]] = ()) -> None:
        self.blocks, self.search, self.starts = blocks, search, starts
        self._encodings = {name: Encoding(block) for name, block in blocks.items()}
        self._grids = {name: _grid(block) for name, block in blocks.items()}  # each as far as it has been drawn
        self._latest: dict[str, list[Coordinates]] = {}
        self._outlooks: dict[str, tuple[object, Outlook]] = {}
        self._tried, self._counted = set[tuple[str, str]](), 0

    def draw(self, state: State) -> TrialCreated | None:
        """A valid config that has not been tried, or None if there is none."""
        number = len(state.trials) + 1
        seed = derive_seed(self.search.seed, number) % 2**31
        for trial in itertools.islice(state.trials.values(), self._counted, None):
            if trial.block in self.blocks:
                self._tried.add((trial.block, self.blocks[trial.block].key(trial.config)))
        self._counted = len(state.trials)
        done = {trial.created.asked_for for trial in state.trials.values()} if self.starts else set()
        waiting: list[tuple[str | None, Block]] = [(entry, block) for entry, block in self.starts if entry not in done]
        for entry, block in [*waiting, *((None, block) for block in self._blocks_by_turn(state, seed))]:
            equivalence = Equivalence(state, block.name) if block.may_ignore_settings and not entry else None
            candidates = _uninformed(block, seed, first=True) if entry else self._candidates(block, state, seed)
            for at in itertools.chain(equivalence.propose_extremes(block) if equivalence else (), candidates):
                try:
                    config = block.config(at)
                except ValueError:
                    continue
                is_tried = (block.name, block.key(config)) in self._tried
                if not (is_tried or (equivalence and equivalence.is_redundant(config))):
                    drawn = TrialCreated(f"{number:04d}", block.name, at, config, self._seed(config), entry)
                    return replace(drawn, point=self._point(Trial(drawn))) if entry else drawn
        return None

    def outlook(self, state: State, block: str) -> Outlook | None:
        """For the method `bayes`, once the block has had its start."""
        if self.search.method != "bayes" or block not in self.blocks or not self.blocks[block].axes:
            return None
        trials = [trial for trial in state.trials.values() if trial.block == block]
        scored = [trial for trial in trials if trial.epochs]
        if len(scored) < EARLY_STARTUP and sum(trial.ending not in (None, "pruned") for trial in scored) < STARTUP:
            return None
        running = [trial.id for trial in state.open.values() if trial.block == block and not trial.paused]
        moment = (
            len(trials),
            state.epochs_ended[block],
            running,
            [len(trial.epochs) for trial in trials],
            len(state.open),
        )
        if block not in self._outlooks or self._outlooks[block][0] != moment:
            history = History(trials, self._encodings[block], state.epochs_ended[block])
            self._outlooks[block] = moment, Outlook(history, derive_seed(self.search.seed, block, len(trials)))
        return self._outlooks[block][1]

    def _point(self, trial: Trial) -> Coordinates:
        encoding = self._encodings[trial.block]
        return dict(zip(encoding.axes, encoding.of_trial(trial)[0].tolist(), strict=True)) if encoding.axes else {}

    def _seed(self, config: Config) -> int:
        """Trials share it, so that they differ by their settings alone.

        It is not the number that was written, from which a task draws its data: a model would start from those draws.
        """
        own = config["train"].get("seed")
        return derive_seed(self.search.seed if own is None else own, 1) % 2**31

    def _blocks_by_turn(self, state: State, seed: int) -> list[Block]:
        """In turn, until each has had its start. Then the better is favoured, but each keeps half an even share."""
        trials = [trial for trial in state.trials.values() if trial.block in self.blocks]
        counts = Counter(trial.block for trial in trials)
        order = sorted(self.blocks, key=lambda name: counts[name])
        hopeful = {trial.block for trial in trials if trial.ending in (None, "completed")}
        if stranded := [name for name in order if name not in hopeful and counts[name] < 3]:
            order.insert(0, stranded[0])
        elif self.search.method in ("bayes", "tpe") and counts[order[0]] >= max(STARTUP, len(trials) / len(order) / 2):
            order.insert(0, _favourite(trials, np.random.default_rng(seed)) or order[0])
        return [self.blocks[name] for name in dict.fromkeys(order)]

    def _candidates(self, block: Block, state: State, seed: int) -> Iterator[Coordinates]:
        """From the most wanted to the last resort."""
        history = [trial for trial in state.trials.values() if trial.block == block.name]
        if self.search.method == "grid":
            yield from self._latest.get(block.name, [])  # which may not have been taken
            for at in self._grids[block.name]:
                self._latest[block.name] = [at]
                yield at
            return
        if outlook := self.outlook(state, block.name):
            others = state.sweep.others  # every other draw is for the front
            bound = others[len(history) // 2 % len(others)] if others and len(history) % 2 else None
            yield from (dict(zip(block.axes, at.tolist(), strict=True)) for at in outlook.proposals(bound))
        elif self.search.method == "tpe" and block.axes and len(scored := informative(history)) >= STARTUP:
            disqualified_ids = state.get_disqualified_trials()
            seen = [(self._point(trial), math.inf if trial.id in disqualified_ids else trial.cost) for trial in scored]
            yield from (tpe(block.axes, seen, seed + retry) for retry in range(2))
        yield from _uninformed(block, seed, first=not history)


def _favourite(trials: list[Trial], random: np.random.Generator) -> str | None:
    """The block of the best trial among a random half, so that a close second gets its turns."""
    some = [trial for trial in trials if trial.epochs and random.random() < 0.5]
    return min(some, key=lambda trial: trial.cost).block if some else None


def _uninformed(block: Block, seed: int, first: bool) -> Iterator[Coordinates]:
    if first:
        yield block.centre()
    random = np.random.default_rng(seed)
    for _ in range(int(min(RANDOM_DRAWS, 5 * block.size))):
        yield {name: random_coordinates(space, 1, random).item() for name, space in block.axes.items()}
    if block.size <= MAX_SCAN:
        yield from _grid(block)


def first_trials(block: Block, spec: Spec) -> Iterator[TrialCreated]:
    """What a sweep of that block alone would begin with."""
    state = State(Created("", "", "", spec.ranking.name, {block.name: {}}, 1), 1, 0.0)
    sampler = Sampler({block.name: block}, spec.search)
    while drawn := sampler.draw(state):
        state.trials[drawn.trial] = Trial(drawn)
        yield drawn
    if not state.trials:
        raise InputError(f"models.{block.name}: no config in its search space is valid.")


def _grid(block: Block) -> Iterator[Coordinates]:
    assert block.grid is not None
    yield from (dict(zip(block.axes, at, strict=True)) for at in itertools.product(*block.grid))
