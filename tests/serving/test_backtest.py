import io
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.forecasting.export import save_winner
from sweeps.record.folder import Folder
from sweeps.tracking.store import import_mlflow
from tests.serving.cases import CASES, LOOKBACK, ROWS, TRAIN, VAL, hourly, shops
from tests.sweeping import SMALL_LSTM, command, launch

pytestmark = pytest.mark.slow
TIMES = hourly(ROWS + 60)["time"]
HOUR = pd.Timedelta(hours=1)


def first_times(backtest):
    return (backtest["cutoff"].drop_duplicates() + HOUR).tolist()


def test_by_default_it_forecasts_each_test_row_once_and_prints_the_scores_of_what_it_writes(swept, tmp_path):
    result = command("backtest", swept("panel").path, "--out", tmp_path / "backtest.csv")
    written = pd.read_csv(tmp_path / "backtest.csv", dtype={"id": "str"}, parse_dates=["cutoff", "time"])
    assert list(written) == ["id", "cutoff", "time", "target", "forecast", "q05", "q95", "actual"]
    truth = shops(TRAIN + VAL + 28).groupby("id").tail(28)
    assert (written["id"].tolist(), written["time"].tolist()) == (truth["id"].tolist(), truth["time"].tolist())
    np.testing.assert_allclose(written["actual"], truth["y"], rtol=1e-14)
    assert ((written["time"] - written["cutoff"]) / HOUR).tolist() == [1, 2, 3, 4] * 14
    own_mae = (written["forecast"] - written["actual"]).abs().mean()
    assert f"{CASES['panel'].scores(written)['mse']:#.4g}" in result.stdout
    assert f"{own_mae:#.4g}".rstrip(".") in result.stdout


def test_with_no_file_to_write_the_table_alone_is_on_standard_output(swept):
    result = command("backtest", swept("horizon 0").path, "--stride", 10, "--model", "lstm")
    written = pd.read_csv(io.StringIO(result.stdout))
    assert (len(written), (written["cutoff"] == written["time"]).all(), "mse" in result.stderr) == (3, True, True)


def test_no_forecast_depends_on_what_came_after_its_cut_off(swept):
    table = hourly()
    changed = table.assign(y=table["y"].where(table.index < ROWS - 12, 140))
    before, after = (swept("hourly").backtest(rows, stride=1, model="lstm") for rows in (table, changed))
    blind = before["cutoff"] < TIMES[ROWS - 12]
    assert (before["forecast"] == after["forecast"]).tolist() == blind.tolist()


@pytest.mark.parametrize(
    ("table", "options", "rows"),
    [
        (hourly(ROWS + 60), {}, range(TRAIN + VAL, ROWS + 57, 4)),
        (hourly(ROWS + 60).tail(60), {}, range(ROWS + LOOKBACK, ROWS + 57, 4)),
        (hourly(ROWS + 60), {"start": TIMES[ROWS], "stride": 24}, range(ROWS, ROWS + 57, 24)),
        (None, {"start": "2024-01-16", "stride": 5}, [360, 365]),
    ],
    ids=["grown", "only new rows", "from a time", "from a day"],
)
def test_a_later_table_is_forecast_wherever_the_model_has_not_seen_it(swept, table, options, rows):
    backtest = swept("hourly").backtest(table, model="lstm", **options)
    assert (first_times(backtest), backtest.attrs["warnings"]) == (TIMES[list(rows)].tolist(), [])


def test_held_out_series_are_the_test_rows_also_once_the_table_has_grown_in_place(tmp_path):
    def write(rows):
        pd.concat(hourly(rows).assign(id=name, y=lambda t: t["y"] + len(name)) for name in names).to_csv(  # noqa: B023
            tmp_path / "table.csv", index=False
        )

    names = ["a", "bb", "ccc", "dddd"]
    write(80)
    data = {"path": str(tmp_path / "table.csv"), "id": "id", "split": {"by": "series", "train": 2, "val": 1, "test": 1}}
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, data=data)
    before = sweep.backtest(stride=1)
    assert before.attrs["scores"] == pytest.approx(sweep.status()["best"]["test"], rel=1e-4)
    write(90)
    firsts = sweep.backtest().groupby("id")["time"].min().to_dict()
    assert firsts == dict.fromkeys(names, TIMES[80]) | dict.fromkeys(before["id"], TIMES[LOOKBACK])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stride", "0"], "--stride is a number of rows"),
        (["--from", "soon"], '--from: "soon" is not a time'),
        (["--from", "2031-01-01"], "too few rows from 2031-01-01"),
        (["--data", "early.csv"], "too few rows after those that the model was trained and chosen on"),
        (["--data", "blank.csv"], 'no value of "y" to compare'),
        (["--data", "absent.csv"], "cannot be read"),
        (["--data", "early.csv", "--out", "early.csv"], "is the table itself"),
        (["--trial", "1", "--model", "lstm"], "not both"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(swept, tmp_path, monkeypatch, arguments, message):
    sweep = swept("horizon 0")
    monkeypatch.chdir(tmp_path)
    CASES["horizon 0"].table.head(TRAIN).to_csv("early.csv", index=False)
    CASES["horizon 0"].table.drop(columns="y").to_csv("blank.csv", index=False)
    result = command("backtest", sweep.path, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_export_writes_the_model_again_in_the_folder_and_in_mlflow(swept, tmp_path, monkeypatch):
    sweep = sweeps.open_sweep(shutil.copytree(swept("irregular").path, tmp_path / "moved"))
    copies = list(sweep.path.glob("**/code/sweeps/models/frame.py"))
    for file in copies:
        file.write_text("as an earlier version had it")
    result = command("export", sweep.path, "--mlflow", "--onnx", tmp_path / "model.onnx")
    assert (result.returncode, (tmp_path / "model.onnx").exists()) == (0, True)
    mlflow, status = import_mlflow(), sweep.status()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", status["tracking_uri"])
    logged = mlflow.artifacts.download_artifacts(f"runs:/{status['mlflow_run_id']}/model", dst_path=tmp_path / "logged")
    for model in (sweep.path / "model", Path(logged)):
        assert "class LinearPath" in (model / "code/sweeps/models/frame.py").read_text()
    assert len(copies) == 2  # the folder's, and one in MLflow


def test_the_model_is_written_where_only_mlflow_skinny_is_installed(swept, tmp_path, monkeypatch):
    named = metadata.Distribution.from_name
    monkeypatch.setattr(metadata.Distribution, "from_name", lambda name: named("absent" if name == "mlflow" else name))
    sweep = sweeps.open_sweep(shutil.copytree(swept("irregular").path, tmp_path / "moved"))
    shutil.rmtree(sweep.path / "model")
    save_winner(Folder(sweep.path), Folder(sweep.path).state())
    assert f"mlflow=={metadata.version('mlflow-skinny')}" in (sweep.path / "model/requirements.txt").read_text()
