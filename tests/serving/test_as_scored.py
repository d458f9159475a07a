"""Every way to a forecast gives the model that was scored. Errors are worked out here, from the raw values."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import sweeps
from sweeps.forecasting.parity import examine_winner
from sweeps.forecasting.predict import history
from sweeps.kinds import reopen
from sweeps.record.folder import Folder
from sweeps.tracking.store import import_mlflow
from tests.serving.cases import CASES, LOOKBACK, ROWS, TEST, TRAIN, VAL, Case, hourly, user_code
from tests.sweeping import SMALL_LSTM, by_model, client_of, command

pytestmark = pytest.mark.slow
EACH_MODEL = [(name, model) for name, case in CASES.items() for model in case.models]


def assert_as_scored(sweep, model, scores):
    reported = sweep.status()["best_by_model"][model]["test"]
    sampled = model in ("sde", "dynamics")
    assert scores == pytest.approx({name: reported[name] for name in scores}, rel=0.01 if sampled else 1e-4)


def origins_in_test(case):
    return range(TRAIN + VAL, ROWS - max(1, case.horizon) + 1)


@pytest.mark.parametrize(("name", "model"), EACH_MODEL)
def test_a_backtest_at_stride_1_has_the_test_score(swept, name, model):
    sweep, case = swept(name), CASES[name]
    backtest = sweep.backtest(stride=1, model=model)
    assert_as_scored(sweep, model, case.scores(backtest))
    assert_as_scored(sweep, model, {name: backtest.attrs["scores"][name] for name in ("mse", "mae", "crps")})
    assert sweep.status()["best_by_model"][model]["check"]["outcome"] == "same"
    assert (by_model(sweep)[model]["warnings"], backtest.attrs["warnings"]) == ([], [])


def through_onnx(file, case, series):
    session, rows = onnxruntime.InferenceSession(file), case.table[case.table["id"] == series].copy()
    names = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    rows = rows.assign(**{"y": rows["y"].ffill(), "y is missing": rows["y"].isna()})
    if "gap" in names["past"]:
        rows["gap"] = rows["time"].diff()
    rows = rows.assign(**{name: rows["sky"] == name[4:] for name in names["past"] if name.startswith("sky=")})
    ends = np.array(origins_in_test(case))[:, None] + (case.horizon == 0)
    past, ahead = ends + np.arange(-LOOKBACK, 0), ends + (np.arange(case.horizon) if case.horizon else -1)
    feed = {
        "past": rows[names["past"]].to_numpy("float32")[past],
        "future": rows[names["future"]].to_numpy("float32")[ahead],
    }
    if "gap" not in names["past"]:
        seconds = pd.DatetimeIndex(rows["time"]).as_unit("s").asi8
        feed["times"] = seconds[ends + np.arange(-LOOKBACK, case.horizon)]
    (forecast,) = session.run(["forecast"], {given.name: feed[given.name] for given in session.get_inputs()})
    return pd.DataFrame({"id": series, "time": rows["time"].array[ahead.ravel()], "forecast": forecast.ravel()})


@pytest.mark.parametrize("name", CASES)
def test_predict_on_a_cut_table_the_mlflow_model_and_onnx_have_the_test_score(swept, name, tmp_path):
    sweep, case = swept(name), CASES[name]
    cuts = [case.cut(row) for row in origins_in_test(case)]
    for model in case.models:
        assert_as_scored(sweep, model, case.scores(pd.concat(sweep.predict(cut, model=model) for cut in cuts)))
    exported = import_mlflow().pyfunc.load_model(sweep.path / "model")
    assert_as_scored(sweep, sweep.status()["best"]["model"], case.scores(pd.concat(map(exported.predict, cuts))))
    by_series = [
        through_onnx(sweep.export_onnx(tmp_path / "model.onnx", series=series or None), case, series)
        for series in case.table["id"].unique()
    ]
    assert_as_scored(sweep, "lstm", case.scores(pd.concat(by_series)))


def served_on_validation(sweep, model):
    with pytest.warns(sweeps.ForecastWarning, match="trained or chosen on some of these rows"):
        served = sweep.backtest(hourly(ROWS - TEST), start=hourly()["time"][TRAIN], stride=1, model=model)
    return CASES["hourly"].scores(served)["mse"]


def test_a_plug_ins_counters_are_those_of_its_best_epoch_in_its_export_too(tmp_path):
    case = Case(hourly(), models={"plug-in": {"class": user_code("Counting")}})
    sweep = case.launch(tmp_path, whole=True)
    trial = by_model(sweep)["plug-in"]
    assert trial["best_epoch"] < trial["epochs"]
    assert served_on_validation(sweep, "plug-in") == pytest.approx(trial["val"]["mse"], rel=1e-4)
    exported = import_mlflow().pyfunc.load_model(sweep.path / "model")
    assert exported.unwrap_python_model().trained.module().body().steps == 10 * trial["best_epoch"]
    assert_as_scored(
        sweep, "plug-in", case.scores(pd.concat(exported.predict(case.cut(r)) for r in origins_in_test(case)))
    )


def test_forecasting_leaves_the_callers_generators_alone(swept):
    sweep = swept("hourly")
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    sweep.predict(model="plug-in")
    assert torch.equal(torch.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    names = ["MixesWindows", "RefusesOneWindow", "KeepsAList", "DropsOutAlways"]
    return Case(hourly(), models={name: {"class": user_code(name)} for name in names}).launch(
        tmp_path_factory.mktemp("flawed"), whole=True
    )


def test_a_model_that_predict_cannot_reproduce_is_a_loud_warning_and_a_random_one_is_none(flawed):
    winners = flawed.status()["best_by_model"]
    assert {name: winner["check"]["outcome"] for name, winner in winners.items()} == {
        "MixesWindows": "different",
        "RefusesOneWindow": "failed",
        "KeepsAList": "same",
        "DropsOutAlways": "same",
    }
    for text in (command("status", flawed.path).stdout, (flawed.path / "report.html").read_text()):
        assert text.count("Do not trust the scores") == 2
        assert "Do not trust the scores of trial 0001 (MixesWindows)" in text
    trial = by_model(flawed)["MixesWindows"]
    assert [warning["kind"] for warning in trial["warnings"]] == ["forecast_mismatch"]
    assert client_of(flawed).get_run(trial["mlflow_run_id"]).data.tags["warnings"] == "forecast_mismatch"


def test_the_backtest_of_a_model_that_mixes_windows_has_what_predict_would_give(flawed):
    first = flawed.backtest(model="MixesWindows", stride=1).head(4)
    wanted = flawed.predict(CASES["hourly"].cut(TRAIN + VAL), model="MixesWindows")
    np.testing.assert_allclose(first["forecast"], wanted["forecast"], rtol=1e-5)


def test_state_in_a_list_is_in_the_score_and_in_the_forecast(flawed):
    trial = by_model(flawed)["KeepsAList"]
    assert trial["warnings"] == by_model(flawed)["DropsOutAlways"]["warnings"] == []
    assert served_on_validation(flawed, "KeepsAList") == pytest.approx(trial["val"]["mse"], rel=1e-4)


def outcomes(sweep):
    folder = Folder(sweep.path)
    state, prepared = folder.state(), reopen(folder).prepared
    return {examine_winner(folder, state, trial, prepared)[0].outcome for trial in state.winners().values()}


@pytest.mark.parametrize("name", ["panel", "irregular", "horizon 0"])
def test_the_check_would_find_a_fault_of_ours_on_the_way_from_the_raw_table(swept, name, monkeypatch):
    sweep, on_grid = swept(name), history.on_grid

    def in_other_units(table):
        return on_grid(
            replace(table, columns={n: v * 1.05 if v.dtype == float else v for n, v in table.columns.items()})
        )

    monkeypatch.setattr(history, "on_grid", in_other_units)
    assert outcomes(sweep) == {"different"}


def test_a_table_that_changed_overnight_raises_no_alarm(tmp_path):
    sweep = Case(hourly(), models={"lstm": SMALL_LSTM}).launch(tmp_path)
    (tmp_path / "table.csv").write_text("time,y\n")
    assert outcomes(sweep) == {"same"}


def test_user_code_that_dies_in_the_check_does_not_take_the_driver_along(cluster, tmp_path):
    models = {"dies": {"class": user_code("DiesOutsideAWorker")}, "lstm": SMALL_LSTM}
    status = Case(hourly(), models=models).launch(tmp_path, cluster=cluster).status()
    checks = {name: winner["check"] for name, winner in status["best_by_model"].items()}
    assert (status["state"], checks["lstm"]["outcome"], checks["dies"]["outcome"]) == ("finished", "same", "failed")
    assert "exit code 7" in checks["dies"]["detail"]
