"""Before any trial, a worker builds each block's task and reads its data. What cannot be swept is refused then."""

import itertools
from dataclasses import replace

from sweeps.cluster.demand import Demand
from sweeps.cluster.runner import Job
from sweeps.errors import InputError
from sweeps.policy.search import first_trials
from sweeps.record.events import AttemptStarted, TrialCreated
from sweeps.run.attempts import build_attempt, changed_data
from sweeps.run.director import Director
from sweeps.spec.settings import linked
from sweeps.trainers.refusal import TaskError
from sweeps.trainers.reports import Began, Failure, Fingerprint, Imported, Message, ends_attempt
from sweeps.views.wording import located

CONFIGS = 4  # that are tried, until one gets as far as the check of a swept batch size


class Preflight:
    """Directs those jobs, and then hands over. They ask for what a trial does, so their workers go on to the trials."""

    def __init__(self, director: Director) -> None:
        self.director, self.state, self.spec = director, director.state, director.spec
        self.blocks = director.situation().sampler.blocks
        self.configs = {name: itertools.islice(first_trials(b, self.spec), CONFIGS) for name, b in self.blocks.items()}
        self.waiting, self.under_way = [next(configs) for configs in self.configs.values()], dict[str, str]()
        self.is_new = not self.state.trials

    def next_job(self) -> Job | None:
        if self.waiting and len(self.under_way) < self.director.situation().slots:
            return self._job(self.waiting.pop(0))
        return None if self.under_way else self.director.next_job()

    def idle(self) -> bool:
        return not (self.waiting or self.under_way) and self.director.idle()

    def tick(self) -> None:
        self.director.tick()

    def receive(self, name: str, messages: list[Message]) -> bool:
        if not (block := self.under_way.get(name)):
            return self.director.receive(name, messages)
        for message in messages:
            if isinstance(message, Fingerprint | Imported):
                self.director.journal.append(*self.director.inputs.take(block, message))
            elif refusal := self._refusal(block, message):
                raise InputError(refusal)
        if ends_attempt(messages[-1]):
            del self.under_way[name]
            if isinstance(messages[-1], Failure) and self._checks_batch_size(block):
                self.waiting += itertools.islice(self.configs[block], 1)
        return name in self.under_way

    def _checks_batch_size(self, block: str) -> bool:
        return self.is_new and "train.batch_size" in self.blocks[block].axes

    def _job(self, trial: TrialCreated) -> Job:
        now, resources, block = self.director.situation(), self.spec.resources, trial.block
        if not self.is_new and (seen := self.state.fingerprints.get(block)):
            trial = replace(trial, config=trial.config.replacing("model", seen[0].options))
        plan = AttemptStarted(trial.trial, "preflight", now.device, resources.ranks, now.gpus)
        attempt = build_attempt(self.spec, trial, plan, self.director.workload.workdir)
        attempt = replace(attempt, sweeps_batch_size=self._checks_batch_size(block))
        self.under_way[name := f"{block} preflight {int(trial.trial)}"] = block
        demand = Demand(plan.ranks, resources.cpus, plan.gpus)
        return Job(name, self.director.inputs.given_to(attempt, block), demand)

    def _refusal(self, block: str, message: Message) -> str | None:
        """Any other failure may be that of one config or one device. The trials will meet it, and have it triaged."""
        match message:
            case Failure(cause="data"):
                return changed_data(message)
            case Failure(exception=TaskError.__name__):
                return f"models.{block}: {message.message}"
            case Failure(cause="exception", exception="FileNotFoundError") if not self.is_new:
                return f"models.{block}: {located(message.headline, message.where, 400)} Put it back, and resume."
            case Began(optimizers=replaced) if self.is_new:
                unused = {f"train.{key}" for key in replaced.keys() - linked(self.blocks[block].sections["model"])}
                if swept := unused & self.blocks[block].axes.keys():
                    return f"models.{block}: the task makes its own optimisers, so {min(swept)} would have no effect."
        return None
