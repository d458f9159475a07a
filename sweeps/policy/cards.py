"""The cluster's GPUs one by one: which are retired, which are free, and how much of one a trial gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweeps.cluster.demand import Node
from sweeps.record.events import AttemptStarted, Retired
from sweeps.record.state import State
from sweeps.trainers.reports import CONTEXT_BYTES, Card

# Powers of two fill a card with no gaps, and a worker can be used again only for the same share.
SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)
HEADROOM = 2  # for a config that is larger than any so far


@dataclass(frozen=True)
class Cards:
    nodes: Sequence[Node] = ()
    retired: tuple[Card, ...] = ()

    @staticmethod
    def of(state: State, nodes: Sequence[Node]) -> "Cards":
        """If only retired ones are left, they are used after all."""
        cards = Cards(nodes, tuple(dict.fromkeys(filter(None, (_here(one, nodes) for one in state.retired)))))
        return cards if cards.usable > 0 else Cards(nodes)

    @property
    def usable(self) -> int:
        return int(sum(node.gpus for node in self.nodes)) - len(self.retired)

    def node_of(self, card: Card) -> Node | None:
        return next((node for node in self.nodes if node.id == card.node_id), None)

    def steered(self, plan: AttemptStarted) -> AttemptStarted:
        """Away from those that are retired, with fewer ranks if the rest are too few."""
        if not plan.gpus or plan.targets_a_gpu:
            return plan
        return replace(plan, avoid=self.retired, ranks=min(plan.ranks, self.usable) if self.retired else plan.ranks)

    def free_for(self, state: State, plan: AttemptStarted) -> bool:
        """Whether what a plan that targets a GPU asks for is free, as far as the attempts that have begun tell."""
        busy = {card for trial in state.live.values() for card in trial.attempts[-1].cards}
        others = self.usable + len(self.retired) - len({*busy, *plan.avoid})
        return busy.isdisjoint(plan.cards) if plan.cards else others > 0


def _here(retired: Retired, nodes: Sequence[Node]) -> Card | None:
    """A sweep may be resumed on a new cluster. A node that has fewer GPUs there has probably lost that one."""
    card = retired.card
    namesakes = [node for node in nodes if (node.name, node.gpus) == (card.node, retired.node_gpus)]
    if any(node.id == card.node_id for node in nodes):
        return card
    return replace(card, node_id=namesakes[0].id) if len(namesakes) == 1 else None


def share(state: State, block: str) -> float:
    """From the memory that its block's trials have needed: a whole one, until an epoch has been measured."""
    memory = state.memory.get(block)
    needed = (HEADROOM * memory.reserved + CONTEXT_BYTES) / memory.total if memory else 1.0
    return next((share for share in SHARES if share >= needed), 1.0)
