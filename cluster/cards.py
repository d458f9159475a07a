"""Starts ranks on the GPUs that a job names. Ray lets nobody choose one, but it never gives out one that is held."""

from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.cluster.demand import Demand
from sweeps.trainers.reports import Card

PLACEMENT_SECONDS = 60.0  # seconds. The policy asks only for a GPU that none of the sweep's own trials is using.


class Unplaced(Exception):
    pass


def start_on_cards(demand: Demand, start: Callable[[Any], Any]) -> list[Any]:
    """`start` makes a rank, given a scheduling strategy. One that gets a wrong GPU holds it while the next one asks."""
    ranks: dict[int, Any] = {}
    wrong = []
    try:
        while missing := [rank for rank in range(demand.ranks) if rank not in ranks]:
            node = demand.cards[missing[0]].node_id if demand.cards else None
            wrong.append(start(NodeAffinitySchedulingStrategy(node, soft=False) if node else "DEFAULT"))
            there = ray.get(wrong[-1].process.remote(), timeout=PLACEMENT_SECONDS)
            card = Card(there.node_id, there.gpus[0], there.node)
            suited = [rank for rank in missing if not demand.cards or demand.cards[rank] == card]
            if suited and card not in demand.avoid:
                ranks[suited[0]] = wrong.pop()
    except ray.exceptions.RayError as error:
        wrong += ranks.values()
        raise Unplaced("Ray did not give it a GPU that it could use.") from error
    finally:
        for rank in wrong:
            ray.kill(rank)
    return [ranks[rank] for rank in range(demand.ranks)]
