"""Forecasts, exports and the MLflow UI."""

import io
import json
import re
import shutil
import subprocess
import sys
import urllib.request

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import sweeps
from sweeps.forecasting.views.baselines import p_value
from sweeps.tracking.store import import_mlflow
from tests.forking.client import python
from tests.sweeping import (
    SMALL_LSTM,
    SMALL_SDE,
    SWEEPS,
    WITHOUT_RAY,
    client_of,
    command,
    free_port,
    launch,
    plug_in,
    resume,
    serving,
    wait_for,
)

pytestmark = pytest.mark.slow
TARGET = '=1+1<img src=x onerror="document.title=1">$x^$'
ENDS = {"=cmd()": "2024-01-25 23:00", "north": "2024-03-25 23:00"}
LEVELS = {"=cmd()": 10, "north": 5000}


def shops(future=4):
    """Two series of different sizes and dates. An offer, known ahead, lifts sales."""
    random, parts = np.random.default_rng(0), []
    for name, end in ENDS.items():
        times = pd.date_range(end=pd.Timestamp(end) + pd.Timedelta(hours=4), periods=604, freq="h")
        offer = random.integers(2, size=604)
        sales = LEVELS[name] * (1 + 0.2 * offer + 0.02 * random.normal(size=604))
        part = pd.DataFrame({"shop": name, "time": times, TARGET: np.where(times > end, np.nan, sales), "offer": offer})
        parts.append(part.head(600 + future))
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    lstm = SMALL_LSTM | {"volatility": True, "patch_calendar": "last"}
    models = {
        "lstm": lstm | {"hidden": {"values": [4, 6, 8]}, "layers": {"values": [1, 2]}},
        "sde": SMALL_SDE,
        "point": plug_in("Healthy"),
    }
    data = {"id": "shop", "targets": TARGET, "known_ahead": "offer", "split": None}
    train = {"epochs": 3, "steps_per_epoch": None, "lr": 0.02}
    return launch(folder / "sweep", models, shops(future=0), data=data, train=train, search={"keep": 1}, whole=True)


@pytest.mark.parametrize("model", ["lstm", "sde"])
def test_a_panel_is_forecast_at_each_series_own_times_and_scale_from_the_inputs_known_ahead(sweep, model):
    forecast, future = sweep.predict(shops(), model=model), shops()[shops()[TARGET].isna()]
    assert list(forecast) == ["id", "time", "target", "forecast", "q05", "q95"]
    assert (forecast["id"].tolist(), forecast["time"].tolist()) == (future["shop"].tolist(), future["time"].tolist())
    np.testing.assert_allclose(
        forecast["forecast"], future["shop"].map(LEVELS) * (1 + 0.2 * future["offer"]), rtol=0.07
    )
    assert ((forecast["q05"] < forecast["forecast"]) & (forecast["forecast"] < forecast["q95"])).all()


@pytest.mark.parametrize("model", ["lstm", "sde"])
def test_sampled_paths_agree_with_the_interval(sweep, model):
    forecast = sweep.predict(shops(), model=model, samples=700)
    paths = forecast.filter(like="sample_").to_numpy()
    assert paths.shape == (8, 700)
    assert ((forecast[["q05"]].to_numpy() < paths) & (paths < forecast[["q95"]].to_numpy())).mean() == pytest.approx(
        0.9, abs=0.03
    )


def test_a_point_model_has_no_interval(sweep):
    assert sweep.predict(shops(), model="point")["q05"].isna().all()


def test_the_command_starts_no_ray_and_its_csv_holds_no_formula(sweep, tmp_path):
    shops().to_csv(tmp_path / "shops.csv", index=False)
    result = python("-c", WITHOUT_RAY, "predict", sweep.path, "--data", tmp_path / "shops.csv")
    written = pd.read_csv(io.StringIO(result.stdout))
    assert (set(written["id"]), set(written["target"])) == ({"'=cmd()", "north"}, {f"'{TARGET}"})
    np.testing.assert_allclose(written["forecast"], sweep.predict(shops())["forecast"], rtol=1e-5)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (shops().tail(4), {}, 'too little history.*but series "north" has 0'),
        (shops().drop(columns="offer"), {}, 'no column "offer"'),
        (shops(future=2), {}, '"offer" is known ahead, but has no value at 2024-01-26T02:00:00'),
        (shops().iloc[::4], {}, "every 4 hours, but the model was trained on one every hour"),
        (shops(), {"model": "lsmt"}, 'Did you mean "lstm"'),
        (shops(), {"trial": 99}, "no trial"),
        (shops(), {"model": "point", "samples": 2}, "point forecast"),
    ],
)
def test_what_cannot_be_forecast_gets_a_clear_error(sweep, table, options, message):
    with pytest.raises(sweeps.InputError, match=message):
        sweep.predict(table, **options)


def test_onnxruntime_gives_the_same_forecast_from_raw_values(sweep, tmp_path):
    session = onnxruntime.InferenceSession(sweep.export_onnx(tmp_path / "model.onnx", series="north"))
    rows = shops().query("shop == 'north'").tail(16)
    columns = {key: json.loads(names) for key, names in session.get_modelmeta().custom_metadata_map.items()}
    feed = {
        "past": rows[columns["past"]].to_numpy("float32")[:12],
        "future": rows[columns["future"]].to_numpy("float32")[12:],
        "times": rows["time"].dt.as_unit("s").to_numpy().astype("int64"),
    }
    outputs = session.run(None, {given.name: np.stack([feed[given.name]] * 3) for given in session.get_inputs()})
    wanted = sweep.predict(shops(), model="lstm").query("id == 'north'")
    for name, output in zip(["forecast", "q05", "q95"], outputs, strict=True):
        np.testing.assert_allclose(output[2, :, 0], wanted[name], rtol=1e-4)


LOAD = """
import sys, mlflow, pandas
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]  # as if not installed
mlflow.set_tracking_uri(sys.argv[1])
mlflow.pyfunc.load_model(sys.argv[2]).predict(pandas.read_csv("table.csv")).to_parquet("forecast.parquet")
"""


def test_the_logged_model_takes_a_raw_table_in_a_fresh_process_without_this_package(tmp_path):
    table = pd.DataFrame({"year": range(1800, 2000), "count": np.arange(200) % 9})
    sweep = launch(tmp_path / "sweep", {"net": plug_in("Healthy")}, table, data={"split": None}, whole=True)
    table.to_csv(tmp_path / "table.csv", index=False)
    status = sweep.status()
    subprocess.run(
        [sys.executable, "-c", LOAD, status["tracking_uri"], f"runs:/{status['mlflow_run_id']}/model"],
        cwd=tmp_path,
        check=True,
    )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "forecast.parquet"), sweep.predict(table), rtol=1e-5)
    assert "torchsde==" in (sweep.path / "model/requirements.txt").read_text()


BOTH = """
import sys, mlflow, pandas
model, table = mlflow.pyfunc.load_model(sys.argv[1] + "/model"), pandas.read_csv("shops.csv")
import sweeps
assert sweeps.__file__.startswith(sys.argv[1])
pandas.testing.assert_frame_equal(sweeps.open_sweep(sys.argv[1]).predict(table), model.predict(table))
"""


def test_the_package_can_be_used_after_an_export_has_brought_its_own_part(sweep, tmp_path):
    shops().to_csv(tmp_path / "shops.csv", index=False)
    subprocess.run([sys.executable, "-c", BOTH, sweep.path], cwd=tmp_path, check=True)


def test_loading_an_export_leaves_a_child_process_the_whole_package(sweep):
    import_mlflow().pyfunc.load_model(sweep.path / "model")
    assert not [path for path in sys.path if path.startswith(str(sweep.path / "model"))]


def test_an_export_has_few_files_and_is_in_mlflow_once(sweep):
    assert sum(path.is_file() and path.suffix != ".pyc" for path in (sweep.path / "model").rglob("*")) <= 125
    assert len(list(sweep.path.glob("artifacts/**/MLmodel"))) == 1


def test_mlflow_models_serve_answers_json_and_csv_with_the_winners_forecast(sweep, tmp_path):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        sweep.path / "model",
        "--env-manager",
        "local",
        "--port",
        port,
    ]
    bodies = [
        (
            "application/json",
            f'{{"dataframe_split": {shops().to_json(orient="split", index=False, date_format="iso")}}}',
        ),
        ("application/json", json.dumps({"inputs": shops().astype({"time": "str"}).to_dict("list")})),
        ("text/csv", shops().to_csv(index=False)),
    ]
    with serving(command, f"http://127.0.0.1:{port}/ping", cwd=tmp_path):
        for kind, body in bodies:
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": kind}
            )
            with urllib.request.urlopen(request) as response:
                served = pd.DataFrame(json.load(response)["predictions"])
            np.testing.assert_allclose(served["forecast"], sweep.predict(shops())["forecast"], rtol=1e-5)


@pytest.mark.cold_start
def test_ui_serves_a_moved_sweep_on_loopback_and_its_link_lists_the_trials_alone_best_first(sweep, tmp_path, browser):
    port, moved = free_port(), shutil.copytree(sweep.path, tmp_path / "moved")
    (next(moved.glob("artifacts/*/artifacts/report.html"))).write_text("the moved copy")
    ui, health = [*SWEEPS, "ui", moved, "--port", port], f"http://127.0.0.1:{port}/health"
    with serving(ui, health, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        address = f"http://127.0.0.1:{port}/get-artifact?path=report.html&run_uuid={sweep.status()['mlflow_run_id']}"
        with urllib.request.urlopen(address) as response:
            assert response.read() == b"the moved copy"
        family = [server, *server.children(recursive=True)]
        assert {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}

        browser.set_window_size(1400, 900)
        browser.get(re.search(r"http\S+", server.stdout.readline())[0])
        rows = wait_for(lambda: browser.execute_script(RUN_NAMES), 60)
        assert {"best_val/mase", "warnings"} <= set(browser.find_element("class name", "ag-header").text.split())
        browser.find_element("css selector", '.ag-row a[href*="/runs/"]').click()
        page = wait_for(
            lambda: "Completed, with a val" in (text := browser.find_element("id", "root").text) and text, 30
        )
        assert "Prompts" not in page
    trials = sorted(sweep.status()["trials"], key=lambda trial: (trial["val"] or {}).get("mase", np.inf))
    assert [name for _, name in sorted(rows)] == [f"{trial['id']} {trial['model']}" for trial in trials]


RUN_NAMES = """return [...document.querySelectorAll('.ag-row a[href*="/runs/"]')]
    .map(link => [+link.closest('.ag-row').getAttribute('row-index'), link.textContent])"""


def test_the_winner_is_listed_once_among_the_models_and_serves_once_it_is_registered(sweep, tmp_path, monkeypatch):
    copy = resume(sweeps.open_sweep(shutil.copytree(sweep.path, tmp_path / "copy")))
    client, mlflow = client_of(copy), import_mlflow()
    (model,) = client.search_logged_models([client.get_run(copy.status()["mlflow_run_id"]).info.experiment_id])
    assert (model.status, model.source_run_id) == ("READY", copy.status()["mlflow_run_id"])
    assert {one.key: one.value for one in model.metrics}["model/test/mase"] == copy.status()["best"]["test"]["mase"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    mlflow.register_model(model.model_uri, "sales")
    served = mlflow.pyfunc.load_model("models:/sales/1")
    pd.testing.assert_frame_equal(served.predict(shops()), sweep.predict(shops()))


def test_the_noise_test_keeps_its_level_on_overlapping_windows_and_still_finds_a_real_lead():
    random = np.random.default_rng(0)

    def alarms(lead):
        def blocks(shift):
            return list(
                np.convolve(random.normal(size=32 * 48 + 23), np.ones(24) / 24, "valid").reshape(32, 48).mean(1) + shift
            )

        return np.mean([p_value(blocks(0), blocks(lead)) < 0.05 for _ in range(400)])

    assert 0.01 < alarms(0) < 0.08
    assert alarms(0.15) > 0.9


def test_an_export_is_not_written_over_the_table(sweep):
    result = command("export", sweep.path, "--onnx", sweep.path / "data.parquet", "--series", "north")
    assert (result.returncode, "is the table itself" in result.stderr) == (2, True)


def test_onnx_asks_for_a_series_where_only_the_inputs_have_scales_of_their_own(tmp_path):
    table = shops(future=0).assign(label=lambda rows: 1.0 * (rows["shop"] == "north"))
    data = {"id": "shop", "targets": "label", "inputs": TARGET, "horizon": 0, "split": None}
    sweep = launch(tmp_path / "sweep", {"lstm": SMALL_LSTM}, table, data=data)
    with pytest.raises(sweeps.InputError, match="--series"):
        sweep.export_onnx(tmp_path / "model.onnx")
