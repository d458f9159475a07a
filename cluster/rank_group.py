"""The ranks of one trial, started together, watched together and ended together."""

import contextlib
import sys
import textwrap
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sweeps.cluster.cards import start_on_cards
from sweeps.cluster.failures import SETUP_SECONDS, death, hang, traces
from sweeps.cluster.rank import AttemptFailed, Rank
from sweeps.cluster.runner import FIXED_HASHES, Job
from sweeps.trainers.reports import ECHO_GRACE, Alert, Failure, Message, Output, root_cause


class RankGroup:
    def __init__(self, job: Job, shared: Any) -> None:
        """`shared` is a reference into the object store. Raises a RayError or Unplaced if a rank cannot start."""
        self.kind, demand = self.kind_for(job), job.demand

        def start(strategy: Any) -> Any:
            cpus = 0 if demand.names_cards else demand.cpus  # which the supervisor's reservation then stands for
            options = {"num_cpus": cpus, "num_gpus": demand.gpus, "scheduling_strategy": strategy}
            if job.attempt.config.source and sys.flags.hash_randomization:  # on a cluster that we did not start
                options["runtime_env"] = {"env_vars": FIXED_HASHES}
            return ray.remote(Rank).options(**options).remote(job.variables)

        if demand.names_cards:
            self.ranks = start_on_cards(demand, start)
        else:
            group = ray.util.get_current_placement_group()
            self.ranks = [start(PlacementGroupSchedulingStrategy(group, index)) for index in range(demand.ranks)]
        self.places = self._ask([rank.process.remote() for rank in self.ranks])
        spread = len({place.node_id for place in self.places}) > 1
        (port,) = self._ask([self.ranks[0].listen.remote()]) if spread else [None]
        self._ask([rank.take_place.remote(n, self.places, port, demand.threads) for n, rank in enumerate(self.ranks)])
        self._ask([rank.unpack.remote(shared) for rank in self.ranks])

    @staticmethod
    def kind_for(job: Job) -> tuple[Any, ...]:
        """Ranks go on to any job of the same kind. The user's file is part of that: it may change anything."""
        return job.demand, job.attempt.device, job.variables, job.attempt.config.file, job.fresh_process and job.name

    def begin(self, job: Job) -> list[Message]:
        calls = [rank.begin.options(name=f"{job.name} start").remote(job.attempt, job.name) for rank in self.ranks]
        return self._collect(calls, job.attempt.step_time_limit)

    def advance(self, job: Job) -> list[Message]:
        return self._collect(
            [rank.advance.options(name=job.name).remote() for rank in self.ranks], job.attempt.step_time_limit
        )

    def end(self) -> None:
        for rank in self.ranks:
            ray.kill(rank)

    @staticmethod
    def _ask(calls: list[Any]) -> list[Any]:
        return ray.get(calls, timeout=SETUP_SECONDS)

    def _collect(self, calls: list[Any], limit: float) -> list[Message]:
        """Rank 0's reports and everyone's warnings and output. At the first failure, that in place of the rest."""
        waiting = dict(zip(calls, range(len(calls)), strict=True))
        answers: dict[int, list[Message]] = {}
        failures: list[Failure] = []
        give_up = float("inf")
        while waiting and time.monotonic() < give_up:
            done, _ = ray.wait(list(waiting), timeout=0.2 if failures else min(10, limit / 2))
            if done:
                rank = waiting.pop(done[0])
                answers[rank] = self._answer(done[0], rank)
                failures += [report for report in answers[rank] if isinstance(report, Failure)]
            elif not failures and (hung := hang({n: self.places[n] for n in waiting.values()}, limit)):
                failures.append(hung)
            if failures:
                grace = ECHO_GRACE if all(one.is_echo for one in failures) else 0
                give_up = min(give_up, time.monotonic() + grace)
        if failures and all(one.is_echo for one in failures):
            for rank in waiting.values():
                traces(self.places[rank])  # gloo notices a lost node long before Ray does
        for rank in waiting.values():
            with contextlib.suppress(ConnectionError):
                answers[rank] = [Output(traces(self.places[rank]).output)]
        said = [_by(rank, one) for rank in sorted(answers) for one in answers[rank] if isinstance(one, Alert | Output)]
        if failures:
            return [*said, root_cause(failures)]
        return [*said, *(report for report in answers[0] if not isinstance(report, Alert | Output))]

    def _answer(self, call: Any, rank: int) -> list[Message]:
        try:
            return ray.get(call)
        except ray.exceptions.RayError as error:
            if isinstance(failed := getattr(error, "cause", None), AttemptFailed):
                return failed.reports
            return [Output(traces(self.places[rank]).output), death(error, self.places[rank], rank)]


def _by(rank: int, said: Alert | Output) -> Message:
    return Output(textwrap.indent(said.text, f"[rank {rank}] ")) if rank and isinstance(said, Output) else said
