"""What a resumed sweep may change: its budget and its search, but nothing that its scores rest on."""

import itertools
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from sweeps.errors import InputError
from sweeps.record import inputs
from sweeps.record.events import DriverStarted
from sweeps.record.folder import Folder, write_whole
from sweeps.record.state import State
from sweeps.run.launch import axes_of, default_trials
from sweeps.run.workload import Workload, differs
from sweeps.spec.schema import MAX_TRIALS, Spec
from sweeps.spec.section import Duration


@dataclass(frozen=True)
class Steering:
    trials: int | None = None  # in all
    time_limit: float | str | None = None  # from now
    spec: Spec | None = None

    def check(self, state: State) -> None:
        trials, name = (self.trials, "--trials") if self.trials is not None else (self._spec_trials, "search.trials")
        if trials is not None and not max(1, len(state.trials)) <= trials <= MAX_TRIALS:
            raise InputError(
                f"{name} counts the {len(state.trials)} that the sweep has, and is at most {MAX_TRIALS:,}."
            )
        self._seconds()

    def applied(self, folder: Folder, state: State, workload: Workload) -> tuple[Workload, DriverStarted]:
        """Another spec is stored once nothing speaks against it. The earlier ones stay, as `spec-1.yaml` and on."""
        if not self.spec:
            return workload, DriverStarted(self.trials or state.wanted, time_limit=self._seconds())
        spec = _going_on(self.spec, folder, workload)
        trials = self.trials or self._spec_trials
        blocks = spec.blocks(folder.code)
        trials = trials or min(MAX_TRIALS, len(state.trials) + default_trials(spec, blocks))
        spec.search = spec.search.model_copy(update={"trials": trials})
        earlier = (folder.path / f"spec-{number}.yaml" for number in itertools.count(1))
        write_whole(next(path for path in earlier if not path.exists()), folder.spec.read_bytes())
        inputs.store(folder, spec, {})
        started = DriverStarted(trials, time_limit=self._seconds(), blocks=axes_of(blocks))
        return replace(workload, spec=spec), started

    @property
    def _spec_trials(self) -> int | None:
        return self.spec.search.trials if self.spec else None

    def _seconds(self) -> float | None:
        try:
            return TypeAdapter(Duration | None).validate_python(self.time_limit)
        except ValidationError:
            raise InputError(
                f'--time-limit: "{self.time_limit}" is no duration. Write it like 90s, 30m or 8h.'
            ) from None


def _going_on(written: Spec, folder: Folder, workload: Workload) -> Spec:
    """The spec as the sweep would store it."""
    old = workload.spec
    if type(written) is not type(old):
        raise differs("kind of work")
    new = workload.resolved(written, folder)
    new.checked_blocks()
    if (new.ranking.metric, new.other_metrics) != (old.ranking.metric, old.other_metrics):
        raise differs("metric")
    if new.search.seed != old.search.seed:
        raise differs("search.seed, from which its data and its weights are drawn")
    new, files = inputs.gather_code(new)
    if changed := workload.other_code(new, {name: path.read_bytes() for name, path in files.items()}, folder):
        raise differs(f"code, in {changed}")
    return new.model_copy(
        update={"name": old.name, "tracking": old.tracking.model_copy(update={"log_every": new.tracking.log_every})}
    )
