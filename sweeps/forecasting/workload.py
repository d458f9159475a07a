"""Forecasting a table, as the driver sees it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, override

import pandas as pd
from torch import nn

from sweeps.cluster.child import Child
from sweeps.errors import InputError
from sweeps.forecasting.data.prepare import Prepared, prepare
from sweeps.forecasting.data.synthetic import example_table
from sweeps.forecasting.export import save_winner
from sweeps.forecasting.final.combine import combine, trusted_trials
from sweeps.forecasting.parity import examine_winner
from sweeps.forecasting.results import NoFinal, Parity, as_event, has_current_final
from sweeps.forecasting.spec.defaults import with_visible_state
from sweeps.forecasting.spec.schema import ForecastSpec
from sweeps.forecasting.stored import StoredData, file_digest, news_of_file, store, stored_table
from sweeps.forecasting.sweep_models import SweepModels
from sweeps.forecasting.tables.files import MAX_BYTES
from sweeps.forecasting.views.subject import data_line
from sweeps.record.events import Baseline, Event, Facts, RefitsChosen
from sweeps.record.folder import Folder
from sweeps.record.state import State
from sweeps.record.trial import Trial
from sweeps.run.options import IN_PROCESS, Options
from sweeps.run.workload import Workload, differs
from sweeps.trainers.forecasting.forecast_objective import forecast_program
from sweeps.trainers.run import Program


def _can_digest(path: Path) -> bool:
    """The reader says what is wrong with any other, and refuses a huge one sooner than it could be hashed."""
    return path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= MAX_BYTES


@dataclass(frozen=True)
class Forecasting(Workload):
    spec: ForecastSpec
    prepared: Prepared
    frame: pd.DataFrame | None = None  # a table that has no file
    sha256: str | None = None  # of a new sweep's file
    news: Sequence[str] = ()  # of a stored sweep's

    @classmethod
    @override
    def new(cls, spec: ForecastSpec, table: pd.DataFrame | None = None) -> Self:
        if table is not None:
            spec.data = spec.data.model_copy(update={"path": None})
        # First, so that a write while it is read cannot pass for the table that was trained on.
        sha256 = file_digest(Path(path)) if (path := spec.data.path) and _can_digest(Path(path)) else None
        prepared = prepare(spec, table)
        frame = example_table() if table is None and not spec.data.path else table
        return cls(with_visible_state(prepared.spec), prepared, frame, sha256)

    @classmethod
    @override
    def reopen(cls, spec: ForecastSpec, folder: Folder, table: Path | None) -> Self:
        if table and not table.is_file():
            raise InputError(f"--data: there is no file {table}.")
        copy = stored_table(folder, stored := StoredData.of(folder))
        prepared = prepare(spec, copy, stored.encoding)
        return cls(prepared.spec, prepared, news=news_of_file(folder, stored, copy, table))

    @override
    def resolved(self, spec: ForecastSpec, folder: Folder) -> ForecastSpec:
        """It is read against the sweep's own copy of the table. A file that it names must begin with those rows."""
        old, stored = self.spec, StoredData.of(folder)
        copy, path = stored_table(folder, stored), spec.data.path
        if path and not stored.is_own_table(Path(path)):
            if not Path(path).is_file():
                raise differs(f"data, since there is no file {path}")
            try:
                news_of_file(folder, stored, copy, Path(path))
            except InputError:
                raise differs(f"data, in {path}") from None
        for key in spec.data.model_fields_set - {"path"}:
            ours, theirs = (one.data.model_dump()[key] for one in (old, spec))
            if key == "split":
                ours, theirs = (
                    {name: one[name] for name in spec.data.split.model_fields_set} for one in (ours, theirs)
                )
            if theirs not in (ours, None, []):
                raise differs(f"data.{key}")
        metric = spec.metric if "metric" in spec.model_fields_set else old.metric
        spec = spec.model_copy(update={"data": old.data, "metric": metric})
        if not spec.models:  # the default search, as it was sized to this table
            search = old.search.model_copy(update=spec.search.model_dump(exclude_unset=True))
            spec = spec.model_copy(update={"models": old.models, "train": old.train | spec.train, "search": search})
        return with_visible_state(spec)

    @staticmethod
    @override
    def module(folder: Folder, state: State, trial: Trial) -> nn.Module:
        return SweepModels(folder, state).of_trial(trial).module().body()

    @property
    @override
    def remarks(self) -> Sequence[str]:
        return self.news

    @property
    @override
    def program(self) -> Program:
        return forecast_program(self.prepared.dataset)

    @override
    def facts(self) -> Facts:
        return asdict(self.prepared.facts())

    @override
    def plan(self) -> dict[str, str]:
        facts, data = self.prepared.facts(), self.spec.data
        return {
            "data": data_line(facts),
            "notes": " ".join(facts.notes),
            "inputs": f"{', '.join(data.inputs + data.known_ahead)}; {self.prepared.dataset.shape.inputs} "
            "with the derived ones",
            "windows": ", ".join(f"{count:,} {part}" for part, count in facts.windows.items()),
        }

    @override
    def baselines(self, say: Callable[[str], None]) -> dict[str, Baseline]:
        say("Scoring the baselines ...")
        some, metric = self.prepared.baselines, self.spec.metric
        return {
            name: Baseline(some.label(name), some.scored(name, "val", metric), some.scored(name, "test", metric))
            for name in some.names
        }

    @override
    def store_data(self, folder: Folder) -> ForecastSpec:
        return store(folder, replace(self.prepared, spec=self.spec), self.frame, self.sha256)

    @override
    def is_concluded(self, state: State) -> bool:
        return has_current_final(state)

    @override
    def conclude(self, folder: Folder, state: State, options: Options) -> Iterator[list[Event]]:
        """On the CPU. With Ray, the user's code stays out of the driver."""
        if self.is_concluded(state):
            return
        say, limit, on_ray = options.progress.say, self.spec.triage.time_limit, options.address != IN_PROCESS
        late = f"It took longer than triage.time_limit, {limit:g} s."
        with Child(limit, options.signals.check) as child:
            say("Checking that predict gives the forecasts that were scored ...")
            for trial in state.winners().values():
                work = partial(examine_winner, folder, state, trial, self.prepared)
                try:
                    found = child.call(work) if on_ray and trial.config.source else work()
                except TimeoutError:
                    found = [Parity("skipped", late)]
                except ChildProcessError as error:
                    found = [Parity("failed", f"On the CPU {error}.")]
                yield [as_event(result, trial.id) for result in found]
            say("Choosing the final forecast ..." if self.spec.final.ensemble else "Scoring each series ...")
            choose = partial(combine, folder, state, self.prepared)
            has_code = any(trial.config.source for trial in trusted_trials(state, self.spec))
            try:
                final = child.call(choose) if on_ray and has_code else choose(options.signals.check)
            except (TimeoutError, ChildProcessError) as error:
                final = NoFinal(state.revision, late if isinstance(error, TimeoutError) else f"On the CPU {error}.")
        members = final.members if not isinstance(final, NoFinal) and final.refit else []
        yield [as_event(final), RefitsChosen([member.trial for member in members if member.trial])]

    @override
    def export(self, folder: Folder, state: State) -> None:
        save_winner(folder, state)
