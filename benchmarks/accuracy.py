"""The default sweep on public sets. What `predict` and `backtest` give is scored here, against what followed."""

import json
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from benchmarks.timing import ETT_SPLIT, arguments
from benchmarks.watching import run_quietly
from sweeps.forecasting.predict.backtest import Span, backtest
from sweeps.forecasting.predict.final import FinalModel
from sweeps.forecasting.predict.forecast import forecast
from sweeps.forecasting.results import whole_final
from sweeps.forecasting.stored import StoredData
from sweeps.forecasting.sweep_models import SweepModels
from sweeps.forecasting.tables.table import read_table
from sweeps.record.folder import Folder

SEASONS = {"hourly": 24, "monthly": 12, "quarterly": 4}


def coverage(rows: pd.DataFrame) -> float:
    return rows["actual"].between(rows["q05"], rows["q95"]).mean()


@dataclass(frozen=True)
class Competition:
    """NAME-history.csv.gz and NAME-future.csv.gz, each with the columns id, time and y."""

    history: Path
    command = ("predict",)

    @property
    def future(self) -> pd.DataFrame:
        return pd.read_csv(self.history.with_name(self.history.name.replace("-history", "-future")), dtype={"id": str})

    @property
    def flags(self) -> list[object]:
        return [
            "--data",
            self.history,
            "--id",
            "id",
            "--target",
            "y",
            "--horizon",
            self.future["id"].value_counts().max(),
        ]

    def forecasts(self, model: FinalModel, folder: Folder) -> pd.DataFrame:
        return forecast(model, self.history)

    def score(self, forecasts: pd.DataFrame) -> tuple[float, float]:
        season = next((steps for word, steps in SEASONS.items() if word in self.history.name), 1)
        history = pd.read_csv(self.history, dtype={"id": str})
        naive = history.groupby("id")["y"].diff(season).abs().groupby(history["id"]).mean()
        ours, actual = (rows.assign(step=rows.groupby("id").cumcount()) for rows in (forecasts, self.future))
        rows = actual.rename(columns={"y": "actual"}).merge(ours, on=["id", "step"], validate="1:1")
        assert len(rows) == len(actual) and rows["forecast"].notna().all(), "a series has no forecast"
        return ((rows["forecast"] - rows["actual"]).abs().groupby(rows["id"]).mean() / naive).mean(), coverage(rows)


@dataclass(frozen=True)
class LongTable:
    """Scored by MSE over every test window, on targets that are standardised by their training rows."""

    path: Path
    targets: list[str]
    horizon: int
    split: dict[str, int] | None = None
    command = ("backtest", "--stride", 1)

    @property
    def flags(self) -> list[object]:
        targets = [word for name in self.targets for word in ("--target", name)]
        split = ["--set", f"data.split={json.dumps(self.split)}"] if self.split else []
        return ["--data", self.path, *targets, "--horizon", self.horizon, *split]

    def forecasts(self, model: FinalModel, folder: Folder) -> pd.DataFrame:
        table = read_table(self.path, model.description.reading)
        return backtest(model, table, Span(StoredData.of(folder).split, None, stride=1))

    def score(self, forecasts: pd.DataFrame) -> tuple[float, float]:
        table = pd.read_csv(self.path)
        training = table[: self.split["train"] if self.split else round(0.7 * len(table))]
        deviations = forecasts["target"].map(training[self.targets].std(ddof=0))
        return (((forecasts["forecast"] - forecasts["actual"]) / deviations) ** 2).mean(), coverage(forecasts)


def sets(data: Path) -> dict[str, Competition | LongTable]:
    histories = sorted((data / "competitions").glob("*-history.csv.gz"))
    ett, texas = (data / "benchmarks" / name for name in ("ETTh1.csv", "texas_electricity_demand_2019.csv"))
    return {
        **{path.name.partition("-")[0]: Competition(path) for path in histories},
        "texas": LongTable(texas, list(pd.read_csv(texas, nrows=1).columns[-1:]), 24),
        "ett": LongTable(ett, ["OT"], 24, ETT_SPLIT),
        "ett_all": LongTable(ett, list(pd.read_csv(ett, nrows=1).columns[1:]), 96, ETT_SPLIT),
    }


def parts(model: FinalModel) -> dict[str, dict[str, float]]:
    """Of the final forecast: its networks alone, in the same proportions, and the two classical baselines."""
    networks = {name: weight for name, weight in model.description.weights.items() if name in model.trials}
    return {
        "networks": {name: weight / sum(networks.values()) for name, weight in networks.items()},
        **{name: {name: 1.0} for name in ("theta", "ets")},
    }


def measure(task: Competition | LongTable, out: Path, device: str) -> list[str]:
    began = time.monotonic()
    run_quietly("launch", *task.flags, "--set", f"resources.device={device}", "--out", out)
    minutes = (time.monotonic() - began) / 60
    run_quietly(*task.command, out, "--out", out / "forecasts.csv")
    score, held = task.score(pd.read_csv(out / "forecasts.csv", dtype={"id": str}))

    folder, cells = Folder(out), []
    state = folder.state()
    model = SweepModels(folder, state).final_forecast(refitted=isinstance(task, Competition))
    for members in parts(model).values():
        part = replace(model, description=replace(model.description, weights=members))
        cells.append(f"{task.score(task.forecasts(part, folder))[0]:#.4g}" if members else "-")
    baselines = sum(weight for name, weight in model.description.weights.items() if name not in model.trials)
    first = min(trial.score for trial in list(state.trials.values())[:2])
    gains = [
        1 - one / first for one in (state.ranking()[0].score, state.sweep.ranking.of(whole_final(state).val.scores))
    ]
    shares = [f"{share:.1%}" for share in (baselines, *gains)]
    return [f"{score:#.4g}", f"{held:.3f}", *cells, *shares, f"{minutes:.1f}"]


def main() -> None:
    parser = arguments(__doc__, data=True)
    parser.add_argument("--only", nargs="+", metavar="SET")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the sweeps here.")
    options = parser.parse_args()
    print(
        "| set | final forecast | coverage | its networks alone | Theta | ETS | baselines' weight | "
        "the search's gain | with the blend | minutes |"
    )
    print("| --- " * 10 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, task in sets(options.data).items():
            if not options.only or name in options.only:
                out = (options.keep or Path(scratch)) / name
                print(f"| {name} | {' | '.join(measure(task, out, options.device))} |", flush=True)


if __name__ == "__main__":
    main()
