"""One Tune trial: a supervisor that holds an attempt's resources and runs none of its code.

The ranks are processes apart. So a crash or a hang leaves someone to report it, and a process whose
CUDA context may be broken is replaced without giving up the reservation.
"""

from dataclasses import dataclass, replace
from typing import Any, override

import ray
from ray import tune

from sweeps.cluster.cards import Unplaced
from sweeps.cluster.demand import Demand
from sweeps.cluster.rank_group import RankGroup
from sweeps.cluster.runner import Job
from sweeps.trainers.reports import Failure, ends_attempt


@dataclass(repr=False)
class Sealed:
    """Tune copies, flattens, prints and keeps its configs and results. It leaves this alone."""

    content: Any

    def __deepcopy__(self, memo: Any) -> "Sealed":
        return self

    @override
    def __repr__(self) -> str:
        return "sealed"


class Supervisor(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        demand = config["demand"].content if "demand" in config else Demand()
        rank = {"CPU": demand.cpus, "GPU": demand.gpus}
        if demand.names_cards:
            # Its ranks reserve their own GPUs. An idle supervisor keeps its ranks, and Tune ends it only for a
            # request that differs from its own, so a few bytes of memory stand for them here.
            rank = {"CPU": demand.cpus, "memory": 1 + round(1000 * demand.gpus) + len(demand.cards) + len(demand.avoid)}
        # Tune drops an empty first bundle, so bundle i is rank i's. Ray grants all of them or none.
        return tune.PlacementGroupFactory([{}, *[rank] * demand.ranks], strategy="PACK")

    def setup(self, config: dict[str, Any]) -> None:
        self.ranks: RankGroup | None = None
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        # Each result takes the config back to the driver, where it would keep the checkpoint in the object store.
        (job, checkpoint, self.shared), config["job"].content = config["job"].content, None
        self.job: Job = replace(job, attempt=replace(job.attempt, checkpoint=checkpoint and ray.get(checkpoint)))
        self.begun = False
        return True

    def step(self) -> dict[str, Any]:
        """Raises only if a node is lost, which makes Tune give up the broken reservation."""
        reports = self.ranks.advance(self.job) if self.ranks and self.begun else self._begin()
        if isinstance(reports[-1], Failure) or (self.job.fresh_process and ends_attempt(reports[-1])):
            self.cleanup()
        return {"reports": Sealed(reports)}

    def cleanup(self) -> None:
        if self.ranks:
            self.ranks.end()
        self.ranks = None

    def _begin(self) -> list[Any]:
        self.begun = True
        if self.ranks and self.ranks.kind != RankGroup.kind_for(self.job):
            self.cleanup()
        try:
            self.ranks = self.ranks or RankGroup(self.job, self.shared)
        except Unplaced as error:
            return [Failure("unplaced", str(error))]
        return self.ranks.begin(self.job)
