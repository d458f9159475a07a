"""Runs jobs through Ray Tune. Tune places them; a `Director` decides everything else."""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, override

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from sweeps.cluster.demand import Node
from sweeps.cluster.object_store import unmap_after
from sweeps.cluster.runner import Code, Director, SharedInputs
from sweeps.cluster.trainable import Sealed, Supervisor
from sweeps.trainers.reports import Accelerator, Checkpoint, Failure
from sweeps.trainers.run import Program


@dataclass
class RayRunner:
    """This process must have joined the cluster."""

    dashboard: str | None

    def nodes(self) -> list[Node]:
        alive = [(node, node["Resources"]) for node in ray.nodes() if node["Alive"]]
        return [
            Node(offer.get("CPU", 0.0), offer.get("GPU", 0.0), node["NodeID"], node["NodeManagerHostname"])
            for node, offer in alive
        ]

    def accelerator(self, code: Path, setup: list[str], tick: Callable[[], None]) -> Accelerator:
        return _ask_torch(Code.pack(code), setup, tick)

    def run(self, director: Director, program: Program, code: Path) -> None:
        _run_jobs(director, SharedInputs(program, Code.pack(code)))


def _look(code: Code, setup: list[str]) -> Accelerator:
    from sweeps.trainers.devices import accelerator
    from sweeps.trainers.user_code.loading import load_file

    with tempfile.TemporaryDirectory() as scratch:
        folder = code.unpack(Path(scratch))
        for file in setup:
            load_file(folder / file)
        return accelerator()


def _ask_torch(code: Code, setup: list[str], tick: Callable[[], None]) -> Accelerator:
    """On a worker. To Ray, Apple's and Intel's are GPUs like NVIDIA's."""
    answer = ray.remote(_look).options(num_cpus=0, num_gpus=0.01, max_retries=0).remote(code, setup)
    while not ray.wait([answer], timeout=0.2)[0]:
        tick()
    try:
        return ray.get(answer)
    except ray.exceptions.RayError:  # the first trial will meet the same, and report it in full
        return Accelerator("cuda", "torch")


class _Link:
    """Shared by the pieces that Tune calls. Tune pickles those at the end, and must not take the driver along."""

    def __init__(self, director: Director, shared: Any) -> None:
        self.director, self.shared = director, shared
        self.raised: BaseException | None = None

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()

    def guarded(self, call: Any, *arguments: Any) -> Any:
        """Tune would wrap our exception, or blame it on a trial. Keep it, and wind down."""
        try:
            return None if self.raised else call(*arguments)
        except BaseException as error:
            self.raised = error
            return None


class _Jobs(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self.link = link

    def suggest(self, trial_id: str) -> Any:
        link = self.link
        job = link.guarded(link.director.next_job)
        if job is None:
            return Searcher.FINISHED if link.raised or link.director.idle() else None
        # Tune keeps every config, and writes them all to disk. So the checkpoint goes by reference.
        checkpoint = job.attempt.checkpoint and ray.put(job.attempt.checkpoint)
        unmap_after(job.attempt.checkpoint)
        job = replace(job, attempt=replace(job.attempt, checkpoint=None))
        return {"name": job.name, "demand": Sealed(job.demand), "job": Sealed((job, checkpoint, link.shared))}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The director has heard already, through the scheduler or the callback."""

    def save(self, checkpoint_path: str) -> None:
        """The journal holds the search."""


class _Scheduler(FIFOScheduler):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self.link = link

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself. FIFO's choice would scan every past trial at each step."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        reports, result["reports"].content = result["reports"].content, None
        trial.config["job"].content = None  # it has arrived
        unmap_after(next((report.content for report in reports if isinstance(report, Checkpoint)), None))
        if self.link.guarded(self.link.director.receive, trial.config["name"], reports):
            return TrialScheduler.CONTINUE
        return TrialScheduler.STOP

    def save(self, checkpoint_path: str) -> None:
        """The journal holds the rungs."""


class _LostWorkers(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self.link = link

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        trial.config["job"].content = None
        lost = Failure("lost", "The trial's worker or node was lost.", traceback=str(trial.get_error() or ""))
        self.link.guarded(self.link.director.receive, trial.config["name"], [lost])


class _Stop(tune.Stopper):
    def __init__(self, link: _Link) -> None:
        self.link = link

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        self.link.guarded(self.link.director.tick)
        return self.link.raised is not None


def _run_jobs(director: Director, shared: SharedInputs) -> None:
    link = _Link(director, ray.put(shared))
    with tempfile.TemporaryDirectory(prefix="sweeps-tune-") as storage, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="ray")
        tuner = tune.Tuner(
            Supervisor,
            tune_config=tune.TuneConfig(
                search_alg=_Jobs(link),
                scheduler=_Scheduler(link),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=storage,
                verbose=0,
                stop=_Stop(link),
                callbacks=[_LostWorkers(link)],
                failure_config=tune.FailureConfig(max_failures=0),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        tuner.fit()
    if link.raised:
        raise link.raised
