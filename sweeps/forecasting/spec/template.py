"""The commented spec that `init` writes."""

import dataclasses
import json
from typing import Any

from sweeps.forecasting.spec.schema import ForecastSpec
from sweeps.forecasting.tables.reading import Reading
from sweeps.models.settings import LSTMSettings, SDESettings, Values
from sweeps.spec.schema import DEFAULT_TRIALS
from sweeps.trainers.settings import TrainSettings

_COMMENTS = {
    "targets": "the columns to forecast",
    "inputs": "the columns that a model sees",
    "known_ahead": "columns that are known over the horizon too",
    "lookback": "steps that a model sees",
    "horizon": "steps to forecast",
}


def _flow(value: Any) -> str:
    """JSON is YAML, and quotes whatever a column is called."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _lines(values: Values, comments: dict[str, str], indent: int) -> list[str]:
    pairs = ((f"{' ' * indent}{key}: {_flow(value)}", comments.get(key)) for key, value in values.items())
    return [f"{line:<44}  # {comment}" if comment else line for line, comment in pairs]


def _descriptions(kind: type) -> dict[str, str]:
    return {field.name: field.metadata["description"] for field in dataclasses.fields(kind)}


def commented_spec(spec: ForecastSpec, path: str, about: str) -> str:
    """`spec` has its defaults filled in, and `path` leads from the new file to the data."""
    data = spec.data.model_dump()
    reading = {key: data[key] for key in Reading.model_fields if data[key] not in (None, [])}
    others = spec.data.model_dump(exclude_defaults=True, include={"season", "non_negative", "scale", "split"})
    search = spec.search
    lines = [
        f"# {' '.join(about.split())}",
        "# `sweeps schema` prints every key, as a JSON Schema for your editor.",
        "format: 1",
        f"name: {_flow(spec.name)}",
        "data:",
        *_lines({"path": path, **reading, **{key: data[key] for key in _COMMENTS}, **others}, _COMMENTS, 2),
        *([] if "split" in others else ["  # split: {train: 0.7, val: 0.15, test: 0.15}"]),
        *_lines({"metric": spec.metric}, {"metric": "mse, mae, mase, msse or crps, on validation"}, 0),
        *_lines({"final": spec.final.model_dump()}, {"final": "a blend, trained again on all rows"}, 0),
        "search:",
        *_lines(
            {
                "trials": spec.search.trials or DEFAULT_TRIALS,
                "method": search.method,
                "keep": search.keep,
                "finish": search.finish,
            },
            {"method": "bayes, tpe, random or grid", "keep": "trials for the ensemble", "finish": "of each block"},
            2,
        ),
        "  # time_limit: 8h",
        "",
        "# Each setting below is a fixed value, {values: [...]}, or a range as in W&B Sweeps.",
        "train:",
        *_lines(
            {key: value for key, value in spec.train.items() if value is not None}, _descriptions(TrainSettings), 2
        ),
        "models:",
        "  lstm:",
        *_lines(spec.models["lstm"], _descriptions(LSTMSettings), 4),
        "  sde:",
        *_lines(spec.models["sde"], _descriptions(SDESettings), 4),
        '    # backprop: {values: ["direct", "checkpoint", "adjoint"]}',
        '  # mine: {class: "my_model.py:MyNet", width: {min: 16, max: 128}}',
        "",
        *_lines(
            {"resources": {"device": "auto", "ranks": 1}}, {"resources": "ranks: 2 trains each trial on two GPUs"}, 0
        ),
    ]
    return "\n".join(lines) + "\n"
