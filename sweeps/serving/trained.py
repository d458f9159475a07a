from pathlib import Path

from sweeps.forecasting.predict.final import Model
from sweeps.forecasting.predict.saved import from_stored
from sweeps.serving.path import hide_other_copies
from sweeps.upgrade.exports import open_export


def load_model(path: Path) -> Model:
    hide_other_copies()
    return from_stored(*open_export(path))


class TrainedModel:
    """The name that exports of format 1 import."""

    load = staticmethod(load_model)
