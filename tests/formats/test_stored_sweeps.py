"""Each numbered folder here is a sweep as a release stored it, less MLflow's files. Never change one: add another.

Format 1's expected forecasts are from that release's scoring path, with a plug-in's last counters, and 400,000
paths for an SDE.
"""

import json
import lzma
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import sweeps
from sweeps.tracking.store import import_mlflow
from sweeps.trainers.user_code.loading import load_file
from tests.kit import simulator
from tests.sweeping import all_runs, client_of, command, resume

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
TABLE = HERE / "1-export/table.csv"


def expected(name):
    return json.loads((HERE / name / "expected.json").read_text())


def as_stored(found, stored):
    """Later versions may add fields, at any depth."""
    if isinstance(stored, dict):
        return {name: as_stored(found[name], value) for name, value in stored.items()}
    if isinstance(stored, list):
        return [as_stored(*pair) for pair in zip(found, stored, strict=True)]
    return found


def assert_scores(found, stored):
    assert as_stored(found, stored) == {
        name: score and pytest.approx(score, rel=1e-4) for name, score in stored.items()
    }


@pytest.fixture
def stored(tmp_path):
    def copy(name):
        if any((HERE / name).rglob("simulated.py")):
            load_file(Path(simulator()))  # or the stored sweep's older copy would be this process's device
        sweep = sweeps.open_sweep(shutil.copytree(HERE / name / "sweep", tmp_path / "sweep"))
        return sweep, expected(name)

    return copy


def assert_forecasts(sweep, model, wanted):
    found = sweep.predict(TABLE if "sale" in (sweep.path / "spec.yaml").read_text() else None, model=model)
    assert found["forecast"].tolist() == pytest.approx(wanted, abs=0.005 if model == "sde" else 1e-3)


@pytest.mark.parametrize("name", sorted(path.name for path in HERE.glob("1*")))
def test_a_stored_sweep_opens_forecasts_and_goes_on(stored, name):
    sweep, wanted = stored(name)
    status = sweep.status()
    for part in ("best", "trials"):
        assert as_stored(status[part], wanted[part]) == wanted[part]
    for model, forecast in wanted["forecasts"].items():
        assert_forecasts(sweep, model, forecast)

    after = resume(sweep, len(wanted["trials"]) + 1).status()
    assert (after["state"], len(after["trials"])) == ("finished", len(wanted["trials"]) + 1)
    assert after["final"]["members"] == [{"weight": 1, "trial": after["best"]["trial"]}]
    assert {winner["check"]["outcome"] for winner in after["best_by_model"].values()} == {"same"}
    for before, now in zip(status["trials"], after["trials"], strict=False):
        assert now["epochs"] >= before["epochs"] and now["status"] == before["status"].replace(
            "interrupted", "completed"
        )


def assert_gives_what_it_did(sweep, wanted):
    for model, forecast in wanted.get("forecasts", {}).items():
        assert sweep.predict(model=model)["forecast"].tolist() == pytest.approx(forecast, rel=1e-5)
    for model, outputs in wanted.get("outputs", {}).items():
        module = sweep.module(sweep.status()["best_by_model"][model]["trial"])
        assert module(torch.tensor(wanted["inputs"])).flatten().tolist() == pytest.approx(outputs, rel=1e-5)


@pytest.mark.parametrize("name", sorted(path.name for path in HERE.glob("2*")))
def test_a_sweep_of_format_2_opens_gives_its_models_and_goes_on_as_its_release_did(stored, name):
    """In the interrupted task, the open trial has a bare StepLR, which that release stepped at every batch."""
    sweep, wanted = stored(name)
    status = sweep.status()
    for part in wanted.keys() & {"best", "trials", "final"}:
        assert as_stored(status[part], wanted[part]) == wanted[part]
    assert_gives_what_it_did(sweep, wanted)

    after = resume(sweep, 4).status()
    assert (after["state"], [trial["status"] for trial in after["trials"]]) == ("finished", ["completed"] * 4)
    for trial, scores in wanted.get("val_when_resumed", {}).items():
        assert_scores(after["trials"][int(trial) - 1]["val"], scores)


@pytest.mark.parametrize("name", sorted(path.name for path in HERE.glob("3*")))
def test_a_sweep_of_format_3_opens_returns_its_models_and_resumes_as_its_release_did(stored, name):
    sweep, recorded = stored(name)
    status = sweep.status()
    for key in recorded.keys() & {"state", "best", "trials", "final"}:
        assert as_stored(status[key], recorded[key]) == recorded[key]
    assert_gives_what_it_did(sweep, recorded)
    if "weights" in recorded:
        weights = torch.load(sweep.files() / "weights.pt")
        assert {key: tensor.flatten().tolist() for key, tensor in weights.items()} == recorded["weights"]

    trial_count = len(recorded["trials"]) + 1
    resumed = resume(sweep, trial_count).status()
    assert (resumed["state"], len(resumed["trials"])) == ("finished", trial_count)
    for trial, expected_trial in zip(resumed["trials"], recorded["resumed"], strict=False):
        assert (trial["status"], trial["epochs"]) == (expected_trial["status"], expected_trial["epochs"])
        assert_scores(trial["val"], expected_trial["val"])


@pytest.mark.parametrize("database", sorted(HERE.glob("mlflow/*.db.xz")), ids=lambda path: path.name)
def test_a_database_of_an_older_mlflow_keeps_its_runs_and_takes_new_ones(stored, database):
    sweep, _ = stored("3-script")
    (sweep.path / "mlflow.db").write_bytes(lzma.decompress(database.read_bytes()))
    runs = {run.info.run_name: run for run in all_runs(client_of(resume(sweep)))}
    assert (runs["stored"].data.metrics, runs["stored"].data.tags["note"]) == ({"loss": 0.5}, "added by the user")
    assert runs["stored"].info.artifact_uri.startswith(sweep.path.as_uri())
    assert {"0001 line", "0002 line", "0003 line"} <= runs.keys()


def test_an_export_of_format_3_loads_beside_this_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts the export's code first
    shutil.unpack_archive(HERE / "3-export/model.tar.xz", tmp_path)
    model = import_mlflow().pyfunc.load_model(tmp_path / "model")
    forecast = model.predict(pd.read_parquet(HERE / "3-export/sweep/data.parquet"))["forecast"].tolist()
    assert forecast == pytest.approx(expected("3-export")["final_forecast"], rel=1e-5)


def test_exports_of_format_2_load_beside_this_version(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts the export's code first

    def loaded(name):
        shutil.unpack_archive(HERE / name / "model.tar.xz", tmp_path / name)
        return import_mlflow().pyfunc.load_model(tmp_path / name / "model"), expected(name)

    model, wanted = loaded("2-export")
    forecast = model.predict(pd.read_parquet(HERE / "2-export/sweep/data.parquet"))["forecast"].tolist()
    assert forecast == pytest.approx(wanted["final_forecast"], rel=1e-5)
    assert stored("2-export")[0].predict()["forecast"].tolist() == pytest.approx(forecast, rel=1e-5)
    model, wanted = loaded("2-task")
    outputs = model.predict(np.array(wanted["inputs"])).ravel().tolist()
    assert outputs == pytest.approx(wanted["outputs"][wanted["best"]["model"]], rel=1e-5)


@pytest.mark.filterwarnings("error::sweeps.ForecastWarning")
@pytest.mark.parametrize("name", ["1", "1-export", "1-triage"])
def test_a_backtest_has_the_stored_test_score(stored, name):
    sweep, wanted = stored(name)
    for table in (None, pd.read_parquet(sweep.path / "data.parquet")):
        assert_scores(sweep.backtest(table, stride=1).attrs["scores"], wanted["best"]["test"])


def test_booleans_that_were_stored_as_text_are_known_in_a_dataframe_and_offsets_are_needed(stored):
    sweep, wanted = stored("1-export")
    table = pd.read_csv(TABLE)
    assert sweep.predict(table)["forecast"].tolist() == pytest.approx(wanted["forecasts"]["lstm"], abs=1e-3)
    with pytest.raises(sweeps.InputError, match="no UTC offset"):
        sweep.predict(table.assign(time=table["time"].str[:19]))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("periods", "every 30 minutes, and not irregular"),
        ("compact-hours", "every hour, and not irregular"),
        ("newest-first", "its time is in Jahr"),
        ("business-hours", "from 09:00 to 16:00"),
        ("wide", "looks wide"),
        ("garbled", "UTF-8"),
    ],
)
def test_a_sweep_that_misread_its_table_opens_and_says_why_it_cannot_forecast_or_go_on(tmp_path, name, change):
    here = shutil.copytree(HERE / "misread-1" / name, tmp_path / "copy")
    sweep = sweeps.open_sweep(here / "sweep")
    for words in (["predict"], ["resume", "--trials", 2, "--address", "in-process"]):
        done = command(*words, sweep.path, "--data", here / "table.csv")
        assert (done.returncode, "misread" in done.stderr, change in done.stderr) == (2, True, True), done.stderr
    assert [trial["status"] for trial in sweep.status()["trials"]] == ["completed"]
    assert sweep.module().lstm[0].weight_hh_l0.any() and sweep.report().exists()


@pytest.mark.parametrize("name", ["1", "2-export"])
def test_a_sweep_is_upgraded_without_its_table_and_goes_on_once_that_is_named(tmp_path, name):
    folder, wanted = shutil.copytree(HERE / name / "sweep", tmp_path / "sweep"), expected(name)
    table = pd.read_parquet(moved := (folder / "data.parquet").rename(tmp_path / "moved.parquet"))
    table.assign(**{table.columns[1]: 0.0}).to_parquet(tmp_path / "other.parquet")
    sweep = sweeps.open_sweep(folder)
    assert as_stored(sweep.status()["trials"], wanted["trials"]) == wanted["trials"]
    assert sweep.predict(table, model="lstm")["forecast"].tolist() == pytest.approx(
        wanted["forecasts"]["lstm"], abs=1e-3
    )
    for data in (None, tmp_path / "other.parquet"):
        with pytest.raises(sweeps.InputError, match="Name the original with --data"):
            resume(sweep, 4, data=data)
    assert resume(sweep, 4, data=moved).status()["state"] == "finished"


def test_without_its_table_a_backtest_must_be_told_where_to_start(tmp_path):
    folder = shutil.copytree(HERE / "1/sweep", tmp_path / "sweep")
    table = pd.read_parquet(folder / "data.parquet")
    (folder / "data.parquet").unlink()
    with pytest.raises(sweeps.InputError, match="--from"):
        sweeps.open_sweep(folder).backtest(table)
    scores = sweeps.open_sweep(folder).backtest(table, start=table["time"][102], stride=1).attrs["scores"]
    assert_scores(scores, expected("1")["best"]["test"])


@pytest.fixture
def exported(stored):
    """A sweep with the MLflow model that its release wrote."""
    sweep, wanted = stored("1-export")
    shutil.unpack_archive(HERE / "1-export/model.tar.xz", sweep.path)
    return sweep, pytest.approx(wanted["forecasts"]["lstm"], abs=1e-3)


def test_a_released_export_loads_beside_this_version_and_then_forecasts_rightly(exported, monkeypatch):
    sweep, right = exported
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts the export's code first
    model = import_mlflow().pyfunc.load_model(sweep.path / "model")
    assert model.predict(pd.read_csv(TABLE))["forecast"].tolist() == right


ALONE = """
import sys, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
print(model.predict(pandas.read_csv(sys.argv[2], dtype={"sale": "str"}))["forecast"].tolist())
assert sys.modules["sweeps"].__file__.startswith(sys.argv[1])
"""


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="its own requirements are newer")
def test_a_released_export_loads_alone_with_its_fault_until_it_is_written_again(exported):
    sweep, right = exported

    def forecast():
        arguments = [sys.executable, "-B", "-c", ALONE, sweep.path / "model", TABLE]
        return json.loads(subprocess.check_output(arguments, cwd=sweep.path))

    assert forecast() != right
    assert command("export", sweep.path).returncode == 0
    assert forecast() == right
