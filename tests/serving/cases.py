"""Tables of each kind, and errors worked out from their raw values alone."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from sweeps.forecasting.data.synthetic import example_table
from tests.sweeping import SMALL_LSTM, SMALL_SDE, launch

TRAIN, VAL, TEST = 300, 40, 30  # rows of each series
ROWS = TRAIN + VAL + TEST
LOOKBACK = 12
BUILT_IN = {"lstm": SMALL_LSTM, "sde": SMALL_SDE | {"eval_paths": 512}}


def user_code(name):
    return f"{Path(__file__).with_name('stateful.py')}:{name}"


def hourly(rows=ROWS):
    return example_table(30).head(rows).rename(columns={"load": "y"}).assign(id="")


def shops(rows=ROWS):
    """Times with offsets, holes in the target, and booleans and text that are known ahead."""
    random, parts = np.random.default_rng(0), []
    for name, level in {"007": 500, "042": 90_000}.items():
        times = pd.date_range("2024-01-01", periods=ROWS + 99, freq="h", tz="Asia/Tokyo")
        offer, sky = random.random(len(times)) < 0.4, random.choice(["sun", "rain", "None", "7"], len(times))
        wave = np.sin(np.arange(len(times)) * np.pi / 12) + 0.2 * random.normal(size=len(times))
        y = level * (1 + 0.2 * offer + 0.1 * (sky == "sun") + 0.1 * wave)
        y[[50, 51, ROWS - 1 - 2]] = np.nan
        parts.append(pd.DataFrame({"id": name, "time": times, "y": y, "offer": offer, "sky": sky}).head(rows))
    return pd.concat(parts, ignore_index=True)


def irregular():
    random = np.random.default_rng(0)
    times = random.uniform(0.2, 2, ROWS).cumsum().round(3)
    return pd.DataFrame({"id": "", "time": times, "y": 50 + 9 * np.sin(times / 2) + random.normal(size=ROWS)})


def sensors():
    x = np.random.default_rng(0).normal(size=ROWS)
    return hourly().assign(x=x, y=20 + 3 * x + np.roll(x, 1))


@dataclass
class Case:
    table: pd.DataFrame
    data: dict = field(default_factory=dict)
    models: dict = field(default_factory=lambda: BUILT_IN)

    @property
    def horizon(self):
        return self.data.get("horizon", 4)

    def launch(self, folder, **sections):
        """From a CSV file."""
        self.given(self.table).to_csv(folder / "table.csv", index=False)
        split = {"train": TRAIN, "val": VAL, "test": TEST}
        data = {"path": str(folder / "table.csv"), "targets": "y", "lookback": LOOKBACK, "split": split, **self.data}
        train = {"epochs": 3, "lr": 0.03, "schedule": "constant"}
        return launch(folder / "sweep", self.models, data=data, train=train, **sections)

    def given(self, rows):
        return rows if "id" in self.data else rows.drop(columns="id")

    def cut(self, row):
        """What a user had before `row` of each series: the past, and the times and inputs that are known ahead."""
        places = self.table.groupby("id").cumcount()
        rows = self.table.assign(y=self.table["y"].where(places < row))
        return self.given(rows[places < row + max(1, self.horizon)])

    def scores(self, forecasts):
        """Against the table, in each series' own training deviations."""
        forecasts = forecasts[["time", "forecast"]].assign(id=forecasts.get("id", ""))
        both = forecasts.merge(self.table, on=["id", "time"], validate="many_to_one")
        assert len(both) == len(forecasts)
        deviations = self.table.groupby("id").head(TRAIN).groupby("id")["y"].std(ddof=0)
        errors = (both["forecast"] - both["y"]) / both["id"].map(deviations)
        return {"mse": (errors**2).mean(), "mae": errors.abs().mean()}


STATEFUL = {
    "plug-in": {"class": user_code("Counting")},
    "dynamics": {"dynamics": user_code("CountingDynamics"), "state": 3, "paths": 2, "eval_paths": 512},
}
CASES = {
    "hourly": Case(hourly(), models=BUILT_IN | STATEFUL),
    "panel": Case(shops(), {"id": "id", "known_ahead": ["offer", "sky"]}),
    "irregular": Case(irregular()),
    "horizon 0": Case(sensors(), {"inputs": "x", "horizon": 0}),
}
