"""A model as its export holds it: a description in JSON, and tensors."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sweeps.forecasting.final.fitted import Fitted
from sweeps.forecasting.predict.final import FinalDescription, FinalModel, Model
from sweeps.forecasting.predict.trained import Description, TrainedModel
from sweeps.trainers.state.snapshot import Snapshot


@dataclass(frozen=True)
class _Export:
    trials: list[Description]
    final: FinalDescription | None  # None if it is the one trial
    format: int = 3


_EXPORT = TypeAdapter(_Export)


def to_stored(model: Model) -> tuple[bytes, dict[str, Any]]:
    if isinstance(model, FinalModel):
        final, trials, refits, fitted = model.description, model.trials, model.refits, model.fitted
    else:
        final, trials, refits, fitted = None, {model.trial: model}, {}, Fitted()
    tensors = {
        "trials": {name: vars(one.snapshot) for name, one in trials.items()},
        "refits": {name: vars(one.snapshot) for name, one in refits.items()},
        "fitted": replace(
            fitted, correlations={} if model.correlation is None else {"final": model.correlation}
        ).packed(),
    }
    return _EXPORT.dump_json(_Export([one.description for one in trials.values()], final), indent=1), tensors


def from_stored(description: dict[str, Any], tensors: dict[str, Any], code: Path) -> Model:
    export, fitted = _EXPORT.validate_python(description, extra="ignore"), Fitted.unpacked(tensors["fitted"])
    trials, refits = (
        {one.trial: TrainedModel(one, Snapshot(**held[one.trial]), code) for one in export.trials if one.trial in held}
        for held in (tensors["trials"], tensors["refits"])
    )
    if export.final:
        return FinalModel(export.final, trials, fitted, refits)
    return replace(trials[export.trials[0].trial], correlation=fitted.correlations.get("final"))
