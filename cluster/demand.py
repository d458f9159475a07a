"""What an attempt needs, against what the cluster has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import override

from sweeps.trainers.reports import Card


@dataclass(frozen=True)
class Demand:
    ranks: int = 1
    cpus: float = 1.0  # per rank
    gpus: float = 0.0  # per rank
    cards: tuple[Card, ...] = ()  # by rank, where not any will do
    avoid: tuple[Card, ...] = ()

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def names_cards(self) -> bool:
        return bool(self.cards or self.avoid)

    @override
    def __str__(self) -> str:
        return f"{self.ranks} × ({self.cpus:g} CPU, {self.gpus:g} GPU)"


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    id: str = field(default="", compare=False)
    name: str = field(default="", compare=False)

    def room(self, demand: Demand) -> int:
        """How many ranks fit. A fraction of a GPU cannot straddle two of them."""
        by_cpu = int(self.cpus / demand.cpus + 1e-9)
        if not demand.gpus:
            return by_cpu
        by_gpu = self.gpus * int(1 / demand.gpus + 1e-9)
        return min(by_cpu, int(by_gpu))


def slots(nodes: list[Node], demand: Demand) -> int:
    """How many such attempts can run at once."""
    return sum(node.room(demand) for node in nodes) // demand.ranks


def describe(nodes: list[Node]) -> str:
    kinds = dict.fromkeys(nodes)
    return ", ".join(f"{nodes.count(node)} × ({node.cpus:g} CPU, {node.gpus:g} GPU)" for node in kinds)


def widened(environment: Mapping[str, str], own: list[str], visible: str) -> dict[str, str]:
    """Whichever variable Ray has set to a rank's `own` GPUs, for their make (ray#49260), and always CUDA's."""
    names = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
    variables = {name: visible for name in names if own and environment.get(name) == ",".join(own)}
    # ROCR's hides cards from HIP, which then counts the rest from 0, and reads CUDA's variable as its own.
    return variables if "ROCR_VISIBLE_DEVICES" in variables else variables | {"CUDA_VISIBLE_DEVICES": visible}


def visible_gpus(places: list[tuple[str, list[str]]], rank: int) -> tuple[str, int | None]:
    """The GPUs that a rank sees and its device index, from every rank's (node, GPU ids).

    NCCL's peer-to-peer can fail between GPUs that a process cannot see, so a rank sees all of its
    trial's GPUs on its node. Its own is then found by id, which need not match its local rank.
    """
    node, own = places[rank]
    together = sorted({gpu for other, gpus in places if other == node for gpu in gpus}, key=lambda i: (len(i), i))
    return ",".join(together), together.index(own[0]) if own else None
