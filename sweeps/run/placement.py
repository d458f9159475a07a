"""Settles the device and how many trials fit, and refuses what the cluster can never give."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from sweeps.cluster.demand import Demand, Node, describe, slots
from sweeps.errors import InputError
from sweeps.policy.cards import SHARES
from sweeps.policy.plan import Situation
from sweeps.policy.search import Sampler
from sweeps.spec.schema import Resources, Spec
from sweeps.trainers.reports import Accelerator

REFRESH_SECONDS = 5


def place(resources: Resources, nodes: list[Node], ask: Callable[[], Accelerator]) -> tuple[str, Demand, str | None]:
    """The device, a trial's demand, and any warning. `ask` asks torch, on a worker that Ray has given a GPU."""
    device, warning = resources.device, None
    takes_gpu = device == "cuda"
    if device == "auto":
        found = ask() if resources.gpus != 0 and any(node.gpus for node in nodes) else None
        # A GPU that the spec asks for is never given up in silence: on cuda, the first trial says what is wrong.
        device = found.kind if found and found.kind else "cuda" if resources.gpus else "cpu"
        takes_gpu = device != "cpu"
        if found and not takes_gpu:
            warning = (
                f"Ray sees a GPU, but {found.torch} cannot use it, so this sweep trains on the CPU. To use the GPU, "
                "stop it, install a torch build that matches the driver (see pytorch.org/get-started), and resume."
            )
    demand = Demand(resources.ranks, resources.cpus, float(takes_gpu) if resources.gpus is None else resources.gpus)
    if not slots(nodes, demand) and not resources.autoscale:
        raise InputError(
            f"resources: a trial needs {demand}, but the cluster's nodes are {describe(nodes)}. "
            "Ask for less, or set resources.autoscale if the cluster will grow."
        )
    return device, demand, warning


class Placement:
    """Gives the rules their situation, following the cluster as nodes come and go."""

    def __init__(
        self, spec: Spec, sampler: Sampler, nodes: Callable[[], list[Node]], ask: Callable[[], Accelerator]
    ) -> None:
        self.spec, self.sampler, self.nodes = spec, sampler, nodes
        self.device, self.demand, self.warning = place(spec.resources, nodes(), ask)
        # Under a trial's time limit, one that shared would train less than one that did not.
        left_to_us = spec.resources.gpus is None and not spec.search.trial_time_limit
        self.sharing = left_to_us and self.demand.gpus > 0 and self.demand.ranks == 1
        self.room, self._nodes, self._checked = 0, list[Node](), -math.inf

    def __call__(self) -> Situation:
        if time.monotonic() - self._checked > REFRESH_SECONDS:
            nodes, least = self.nodes(), replace(self.demand, gpus=SHARES[0]) if self.sharing else self.demand
            self.room, self._nodes = slots(nodes, least), nodes
            self._checked = time.monotonic()
        wanted = self.spec.search.concurrency
        grows = wanted and self.spec.resources.autoscale
        at_once = wanted if wanted and grows else min(wanted or self.room, self.room)
        cards = math.inf if grows else sum(node.gpus for node in self._nodes)
        return Situation(
            self.spec,
            self.sampler,
            self.device,
            self.demand.gpus,
            max(1, at_once),
            cards,
            self.sharing,
            nodes=self._nodes,
        )
