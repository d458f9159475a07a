"""The models of a sweep's folder: each trial's, and the final forecast."""

from pathlib import Path

import pandas as pd

from sweeps.errors import InputError
from sweeps.forecasting.final.fitted import Fitted
from sweeps.forecasting.predict.final import FinalDescription, FinalModel, Model
from sweeps.forecasting.predict.trained import Description, TrainedModel
from sweeps.forecasting.results import Member, chosen_final, whole_final
from sweeps.forecasting.stored import StoredData
from sweeps.record.events import REFIT
from sweeps.record.folder import Folder
from sweeps.record.inputs import read_stored
from sweeps.record.state import State, choose_trial
from sweeps.record.trial import Trial
from sweeps.trainers.state.checkpoint import TrainingState
from sweeps.trainers.state.portable import loaded


class SweepModels:
    def __init__(self, folder: Folder, state: State) -> None:
        self.folder, self.state, self.stored, self.final = folder, state, StoredData.of(folder), whole_final(state)
        chosen = chosen_final(state)
        self.fitted = Fitted.unpacked(loaded(read_stored(folder.root / chosen.fitted)) if chosen else {})

    def of_trial(self, trial: Trial, refitted: bool = False) -> TrainedModel:
        setup = self.state.sweep.setup if trial.config.source else []  # a built-in model on the CPU needs none
        about = Description(
            trial.id, trial.config, trial.created.seed, self.stored.reading, self.stored.encoding, setup
        )
        best = TrainingState.load(self.folder.weights_of(trial, REFIT if refitted else 0).read_bytes()).best
        return TrainedModel(about, best, self.folder.code, self.fitted.correlations.get(trial.id))

    def final_forecast(self, refitted: bool) -> FinalModel:
        assert self.final
        members, refitted = self.final.members, refitted and self.final.refit
        trials = [self.state.trials[member.trial] for member in members if member.trial]
        refits = {one.id: self.of_trial(one, refitted=True) for one in trials if refitted and one.refitted}
        return FinalModel(
            self.blend(members, refitted), {one.id: self.of_trial(one) for one in trials}, self.fitted, refits
        )

    def blend(self, members: list[Member], refitted: bool) -> FinalDescription:
        weights = {member.name: member.weight for member in members}
        return FinalDescription(weights, self.stored.reading, self.stored.encoding, refitted)

    def chosen(self, trial: str | int | None = None, model: str | None = None, refitted: bool = True) -> Model:
        """What `--trial` or `--model` names, as it was scored. With neither, the final forecast, or the best trial."""
        self.stored.check_usable()
        if trial is None and model is None and self.final and not self.final.as_scored:
            return self.final_forecast(refitted)
        return self.of_trial(choose_trial(self.state, trial, model))

    def or_own(self, table: pd.DataFrame | Path | None) -> pd.DataFrame | Path:
        if table is None and not (self.folder.path / self.stored.path).is_file():
            raise InputError(
                f"The sweep's table is no longer at {self.folder.path / self.stored.path}. Say where it is with --data."
            )
        return self.folder.path / self.stored.path if table is None else table
