"""Which of our own kernels and graphs an attempt uses on an accelerator."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sweeps.trainers import contest, graphs
from sweeps.trainers.devices import has_graphs
from sweeps.trainers.diagnostics.failure import Fault
from sweeps.trainers.diagnostics.recorder import Recorder
from sweeps.trainers.learner import Learner
from sweeps.trainers.loop import Training
from sweeps.trainers.objective import Contest
from sweeps.trainers.reports import Alert, KernelsChosen
from sweeps.trainers.state.snapshot import Snapshot

GRAPH_STEPS = graphs.WARM_UP + 3
# A replay on stale inputs is wrong in its first digit, and Adam makes much of rounding where a gradient is near zero.
GRAPH_TOLERANCE = 1e-2


def candidates(learner: Learner) -> dict[str, Contest]:
    attempt, objective = learner.attempt, learner.objective
    if attempt.changes.kernels_off:
        return {}
    found = objective.kernel_contests(learner.module, learner.device)
    if objective.wants_graphs and has_graphs(learner.device) and attempt.kind != "test":
        found["cuda_graphs"] = partial(_against_graphs, learner)
    return {name: check for name, check in found.items() if attempt.kernels is None or name in attempt.kernels}


def choose(learner: Learner, contests: dict[str, Contest]) -> Generator[Alert | KernelsChosen, None, list[str]]:
    """What the trial chose before is checked again, as the machine may be another, but it is not timed again."""
    objective, kept, spoilt = learner.objective, [], False
    for name, check in contests.items():
        try:
            own = check(learner.attempt.kernels is None)
        except graphs.CaptureFailed as error:
            if learner.attempt.kind not in ("train", "continue"):  # whose choice alone the journal keeps
                raise
            own, spoilt = f"its capture raises {str(error).strip()[:300]}", True
        if objection := next(filter(None, learner.group.gather(own)), None):
            yield Alert("kernel_fallback", f"Not using {name}: on {learner.device.type} {objection}.")
        else:
            kept.append(name)
            objective.use_kernels(learner.module, frozenset(kept))
        learner.worker.position.mark("setup", 0)
    if contests:
        learner.worker.free_weights()
        yield KernelsChosen(kept)
        if any(learner.group.gather(spoilt)):
            raise Fault("restart", "A graph's capture failed, so it goes on in a new process.")
    return kept


def _against_graphs(trial: Learner, timed: bool) -> str | None:
    """A few steps of two copies of the module, compared by how far their weights have moved."""
    if obstacle := trial.objective.graph_obstacle(trial.device):
        return obstacle
    if len(trial.schedule.batch(1)) < trial.group.size:
        return "a batch leaves some ranks no rows"
    whole = max(1, min(GRAPH_STEPS, trial.schedule.items // trial.settings.batch_size))
    epochs = -(-GRAPH_STEPS * (1 + contest.ROUNDS) // whole)
    train = replace(trial.settings, epochs=epochs, steps_per_epoch=whole, lr=1e-3, schedule="linear", warmup=0.0)
    config = trial.attempt.config.replacing("train", vars(train))
    attempt, start = replace(trial.attempt, config=config, watch_transfers=False), Snapshot.shared(trial.module)

    def steps(graphed: bool) -> contest.Work:
        learner = Learner(attempt, trial.worker, trial.objective, trial.group.alone(), start)
        learner.module.train()
        training = Training(learner, Recorder(attempt))
        training.start(graphed)

        def work() -> list[Tensor]:
            for _ in range(GRAPH_STEPS):
                training.step()
            pairs = zip(learner.layers.weights, trial.layers.weights, strict=True)
            return [torch.cat([(moved - first).detach().flatten() for moved, first in pairs])]

        return work

    ours, plain = steps(graphed=True), steps(graphed=False)
    found = contest.objection(ours, plain, GRAPH_TOLERANCE, trial.device, timed, fatal=graphs.CaptureFailed)
    trial.worker.layers = trial.layers
    return found
