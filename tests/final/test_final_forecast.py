"""The final forecast, as the user gets it. Errors are worked out here, from the raw values."""

import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import sweeps
from sweeps.run.options import IN_PROCESS
from sweeps.tracking.store import import_mlflow
from tests.sweeping import SMALL_LSTM, all_runs, cli, client_of, command, launch, resume, write_spec

pytestmark = pytest.mark.slow
FINAL = {"ensemble": True, "refit": True}
LINEAR = f"{Path(__file__).with_name('forecasters.py')}:Linear"
KEYS, HORIZON = ["store", "item"], 4


def shops():
    """Quarters, with their futures. The series are short, differ in size by far, and a sixth are mostly zeros."""
    random, parts = np.random.default_rng(0), []
    for number in range(120):
        rows = random.choice([10, 16, 30, 44]) + HORIZON
        y = 10 ** random.uniform(0, 6) * np.exp(random.normal(0.03, 0.05, rows).cumsum())
        y = y * np.resize([1.3, 0.9, 0.7, 1.1], rows) if number % 6 else random.poisson(0.3, rows)
        time = pd.date_range(end="2024-10-01", periods=rows, freq="QS")
        parts.append(pd.DataFrame({"store": f"s{number // 10}", "item": f"i{number % 10}", "time": time, "y": y}))
    whole = pd.concat(parts, ignore_index=True)
    return whole[whole["time"] < "2024"], whole[whole["time"] >= "2024"]


HISTORY, FUTURE = shops()


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """The default search."""
    out, overrides = tmp_path_factory.mktemp("final") / "sweep", {"data.id": KEYS, "train.epochs": 9}
    return sweeps.launch(HISTORY, horizon=HORIZON, trials=2, overrides=overrides, out=out, address=IN_PROCESS)


def mase(forecasts, actual, history):
    errors = forecasts.merge(actual, on=[*KEYS, "time"]).assign(error=lambda rows: abs(rows["forecast"] - rows["y"]))
    changes = history.assign(change=history.groupby(KEYS)["y"].diff(4).abs()).groupby(KEYS)["change"].mean()
    return (errors.groupby(KEYS)["error"].mean() / changes[changes > 0]).dropna()


def test_short_series_of_any_size_are_all_forecast_better_than_by_last_year_with_honest_intervals(panel):
    forecasts = panel.predict()
    both = forecasts.merge(FUTURE, on=[*KEYS, "time"], validate="1:1")
    last_year = HISTORY.rename(columns={"y": "forecast"}).assign(time=HISTORY["time"] + pd.DateOffset(years=1))
    assert list(forecasts) == [*KEYS, "time", "target", "forecast", "q05", "q95"] and len(both) == len(FUTURE)
    assert mase(forecasts, FUTURE, HISTORY).mean() < 0.8 * mase(last_year, FUTURE, HISTORY).mean()
    assert 0.84 < both["y"].between(both["q05"], both["q95"]).mean() < 0.96


def test_quantiles_are_in_order_around_the_forecast_and_nothing_is_negative(panel):
    forecasts = panel.predict(quantiles=[0.975, 0.5, 0.001], samples=400)
    ordered = forecasts[["q00.1", "q05", "q50", "q95", "q97.5"]].to_numpy()
    assert (np.diff(ordered) >= 0).all() and (forecasts.select_dtypes("number") >= 0).all(axis=None)
    assert forecasts["forecast"].between(forecasts["q05"], forecasts["q95"]).all()
    assert forecasts.filter(like="sample_").gt(forecasts["q95"], axis=0).mean(axis=None) == pytest.approx(
        0.05, abs=0.01
    )


def test_a_history_with_a_negative_value_may_get_a_negative_forecast(panel):
    falling = HISTORY[(HISTORY["store"] == "s0") & (HISTORY["item"] == "i1")].tail(10).assign(y=-np.arange(10.0))
    assert (panel.predict(falling)["forecast"] < 0).all()


def test_a_new_series_is_forecast_like_its_smaller_twin(panel):
    known = HISTORY[(HISTORY["store"] == "s0") & (HISTORY["item"] == "i1")]
    twin = known.assign(store="new", y=known["y"] * 1e6)
    np.testing.assert_allclose(panel.predict(twin)["forecast"] / 1e6, panel.predict(known)["forecast"], rtol=0.02)


def test_the_final_test_score_and_each_series_errors_are_those_of_its_backtest(panel):
    final, backtest = panel.status()["final"], panel.backtest(stride=1)
    errors = pd.read_csv(final["errors_by_series"]).set_index(KEYS)
    backtest["error"] = abs(backtest["forecast"] - backtest["actual"])
    own = backtest.groupby(KEYS)["error"].mean()
    assert len(errors) == 120 and sum(member["weight"] for member in final["members"]) == pytest.approx(1)
    np.testing.assert_allclose(errors.loc[own.index, "mae"], own, rtol=1e-3, atol=1e-5)
    assert final["own_units"]["y"]["mae"] == pytest.approx(backtest["error"].mean(), rel=1e-3)
    assert final["test"]["mase"] == pytest.approx(errors.loc[own.index, "mase"].mean(), rel=1e-3)
    assert final["val"]["coverage90"] == pytest.approx(0.9, abs=0.025)


def test_mlflow_has_the_final_forecast_in_the_sweeps_own_run_and_its_model_serves_it(panel, tmp_path):
    status, client = panel.status(), client_of(panel)
    run = client.get_run(status["mlflow_run_id"])
    assert status["final"]["refit"] and len(all_runs(client)) == len(status["trials"]) + 1 == 3
    assert run.data.metrics["final/test/mase"] == status["final"]["test"]["mase"]
    assert "errors.csv" in [artifact.path for artifact in client.list_artifacts(run.info.run_id)]
    model = import_mlflow().pyfunc.load_model(shutil.copytree(panel.path / "model", tmp_path / "model"))
    served, ours = model.predict(HISTORY, params={"quantiles": [0.1]}), panel.predict(quantiles=0.1)
    pd.testing.assert_frame_equal(served, ours)


def test_a_backtest_takes_the_refit_only_for_rows_that_it_never_saw(panel):
    """An SDE's noise goes by a window's place, so each pair has the same windows."""
    after = panel.backtest(pd.concat([HISTORY, FUTURE]), start="2024-01-01", stride=HORIZON)
    np.testing.assert_allclose(after["forecast"], panel.predict()["forecast"], rtol=1e-4, atol=1e-5)

    a_year_on = HISTORY.assign(time=HISTORY["time"] + pd.DateOffset(years=1))
    with pytest.warns(match="flatter"):
        scored = panel.backtest(start="2022-01-01", stride=HORIZON)
        mixed = panel.backtest(a_year_on, start="2023-01-01", stride=HORIZON)
    same, unseen = np.isclose(mixed["forecast"], scored["forecast"], rtol=1e-4), mixed["cutoff"] >= "2023-10-01"
    assert same[~unseen].all() and same[unseen].mean() < 0.5


def test_onnx_takes_the_raw_look_back_of_an_lstm_that_scales_its_windows(panel, tmp_path):
    _, series = max(HISTORY[HISTORY["item"] == "i1"].groupby(KEYS), key=lambda group: len(group[1]))
    name = "/".join(series[KEYS].iloc[0])
    session = onnxruntime.InferenceSession(panel.export_onnx(tmp_path / "model.onnx", series=name))
    shapes = {given.name: given.shape for given in session.get_inputs()}
    lookback = shapes["past"][1]
    times = pd.date_range(end="2024-10-01", periods=lookback + HORIZON, freq="QS").as_unit("s").asi8
    feed = {"past": series["y"].to_numpy("float32")[None, -lookback:, None], "times": times[None]}
    assert list(shapes) == list(feed)
    ours = panel.predict(series, model="lstm")[["forecast", "q05", "q95"]].to_numpy()
    np.testing.assert_allclose(np.hstack([part[0] for part in session.run(None, feed)]), ours, rtol=1e-3)


@pytest.mark.parametrize("levels", ["0", "90", "0.1,high"])
def test_a_quantile_that_is_no_probability_is_refused(panel, levels):
    done = command("predict", panel.path, "--quantiles", levels)
    assert done.returncode == 2 and "between 0 and 1" in done.stderr


def test_a_panel_with_no_zeros_is_forecast_by_its_median(tmp_path):
    table, data = HISTORY[HISTORY.groupby(KEYS)["y"].transform("min") > 0], {"id": KEYS, "split": {"train": 0.5}}
    forecasts = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, table, data=data, final=FINAL).predict(quantiles=0.5)
    np.testing.assert_allclose(forecasts["forecast"], forecasts["q50"], rtol=1e-5)


def walk(rows=900, seed=0):
    return pd.DataFrame({"t": np.arange(rows), "y": np.random.default_rng(seed).normal(size=rows).cumsum()})


def test_a_hopeless_model_leaves_the_forecast_to_baselines_with_intervals_and_the_summary_says_so(tmp_path):
    table = walk().assign(y=lambda rows: rows["y"] + 3 * rows["t"])
    sweep = launch(tmp_path / "sweep", {"net": {"class": LINEAR}}, table, train={"lr": 1e-9}, final=FINAL)
    forecasts = sweep.predict(samples=2)
    assert all("baseline" in member for member in sweep.status()["final"]["members"])
    assert "made of baselines alone" in command("status", sweep.path).stdout
    assert "made of baselines alone" in sweep.report().read_text()
    np.testing.assert_allclose(forecasts["forecast"], table["y"].iloc[-1] + 3 * np.arange(1, 5), atol=1.5)
    np.testing.assert_allclose((forecasts["q95"] - forecasts["q05"]) / 3.29, np.sqrt([1, 2, 3, 4]), rtol=0.35)


def test_intervals_that_miss_the_test_rows_get_a_warning(tmp_path):
    noise = np.random.default_rng(0).normal(size=900)
    table = pd.DataFrame(
        {"t": range(900), "y": noise + np.where(np.arange(900) < 800, 0, 1.15 ** (np.arange(900) - 800))}
    )
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, table, final={"ensemble": False, "refit": True})
    final = sweep.status()["final"]
    assert final["test"]["coverage90"] < 0.8 and "too narrow" in final["warnings"][0]
    assert "WARNING: The 90% intervals" in command("status", sweep.path).stdout


@pytest.mark.parametrize(("memory", "spread"), [(0.0, 7**0.5), (1.0, 140**0.5)])
def test_the_sum_of_an_lstms_samples_over_a_week_has_the_true_spread(tmp_path, memory, spread):
    table = walk(2000)
    table["y"] = table["y"] - (1 - memory) * table["y"].shift(fill_value=0)
    data = {"horizon": 7, "lookback": 24, "split": {"train": 1200, "val": 700, "test": 100}}
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, table, data=data)
    assert sweep.predict(model="lstm", samples=4000).filter(like="sample_").sum().std() == pytest.approx(
        spread, rel=0.2
    )


def test_the_refit_learns_from_the_last_rows_and_changes_no_trial(tmp_path):
    """Only the test rows flip their sign at each step."""
    noise = 0.1 * np.random.default_rng(0).normal(size=900)
    y = noise + np.where(np.arange(900) < 500, np.sin(np.arange(900) / 3), (-1.0) ** np.arange(900))
    sections = {
        "data": {"split": {"train": 400, "val": 100, "test": 400}},
        "train": {"epochs": 4, "steps_per_epoch": 40, "lr": 0.02},
    }
    table, models = pd.DataFrame({"t": range(900), "y": y}), {"net": {"class": LINEAR}}
    again = launch(tmp_path / "again", models, table, final={"ensemble": False, "refit": True}, **sections)
    once = launch(tmp_path / "once", models, table, **sections)
    errors = [abs(sweep.predict()["forecast"] - [1, -1, 1, -1]).max() for sweep in (again, once)]
    assert errors[0] < 0.3 < errors[1]
    pd.testing.assert_frame_equal(again.predict(trial=1), once.predict())
    assert again.status()["final"]["test"]["mse"] == pytest.approx(once.status()["best"]["test"]["mse"], rel=1e-4)
    trials = [sweep.status()["trials"] for sweep in (again, once)]
    assert len({str([(one["val"], one["epochs"], one["attempts"]) for one in each]) for each in trials}) == 1


def with_a_late_jump(folder, **options):
    steps = np.arange(900)
    pd.DataFrame({"t": steps, "y": np.sin(steps / 3) + 9 * (steps > 820)}).to_csv(folder / "table.csv", index=False)
    return {
        "models": {"net": {"class": LINEAR, **options}},
        "data": {"path": str(folder / "table.csv")},
        "train": {"epochs": 4, "lr": 0.02},
        "final": {"ensemble": False, "refit": True},
    }


def test_a_sweep_that_is_killed_in_its_refit_resumes_to_the_same_forecast(tmp_path):
    sections = with_a_late_jump(tmp_path, in_refit="is killed", marker=str(tmp_path / "marker"))
    spec = write_spec(tmp_path / "spec.yaml", **sections)
    assert cli("launch", spec, "--out", tmp_path / "killed", "--address", IN_PROCESS).returncode == -signal.SIGKILL
    killed = sweeps.open_sweep(tmp_path / "killed")
    assert (killed.status()["state"], killed.status()["final"]) == ("interrupted", None)
    before = killed.predict()
    assert resume(killed).status()["final"]["refit"]
    pd.testing.assert_frame_equal(killed.predict(), launch(tmp_path / "spared", **sections).predict())
    assert not killed.predict().equals(before)


def test_a_refit_that_fails_leaves_the_scored_weights_and_says_so(tmp_path):
    sweep = launch(tmp_path / "sweep", **with_a_late_jump(tmp_path, in_refit="raises"))
    status = sweep.status()
    assert (status["state"], status["final"]["refit"], status["best"]["trial"]) == ("finished", False, "0001")
    assert "too large" in command("status", sweep.path).stdout
    np.testing.assert_allclose(sweep.predict()["forecast"], sweep.predict(trial=1)["forecast"], rtol=1e-5)


def test_on_ray_a_plug_in_joins_the_final_forecast_which_more_trials_choose_anew(tmp_path, cluster):
    sections = with_a_late_jump(tmp_path) | {"search": {"trials": 1}}
    sections["train"]["lr"] = {"values": [1e-5, 0.02]}
    sweep = launch(tmp_path / "sweep", cluster=cluster, **sections)
    assert sweep.status()["final"]["refit"] and sweep.predict()["q95"].notna().all()
    status = resume(sweep, 2).status()
    assert status["final"]["refit"] and status["final"]["members"] == [{"trial": "0002", "weight": 1}]
