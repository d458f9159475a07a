import re
import resource
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import sweeps
from sweeps.forecasting.data.synthetic import example_table
from sweeps.record import journal
from sweeps.record.events import FORMAT
from sweeps.record.folder import Folder
from sweeps.record.journal import Journal
from sweeps.run.options import IN_PROCESS
from sweeps.spec.load import assign
from sweeps.spec.text import dump_yaml, parse_yaml
from sweeps.trainers.reports import Stepped
from sweeps.trainers.state.checkpoint import TrainingState
from tests.sweeping import (
    SMALL_LSTM,
    SMALL_SDE,
    all_runs,
    assert_tracked_once,
    client_of,
    command,
    epochs_done,
    launch,
    plug_in,
    resume,
    wait_for,
    weights_of,
    write_spec,
)

pytestmark = pytest.mark.slow
HOUR = pd.Timedelta(hours=1)


def test_a_sweep_killed_three_times_ends_with_its_trials_once_each_and_the_same_weights(cluster, start, tmp_path):
    models = {
        "lstm": SMALL_LSTM | {"dropout": {"min": 0.1, "max": 0.5}},
        "sde": SMALL_SDE | {"state": {"min": 2, "max": 9}},
    }
    sections = {
        "search": {"method": "random", "trials": 6, "keep": 6, "concurrency": 2},
        "train": {"epochs": 12, "patience": None, "steps_per_epoch": 10},
    }
    out = tmp_path / "killed"
    arguments = ["launch", write_spec(tmp_path / "spec.yaml", models, **sections), "--out", out]
    for kill_at in (3, 20, 41):
        driver = start(*arguments, "--address", cluster.address)
        wait_for(lambda: epochs_done(out) >= kill_at)  # noqa: B023
        assert sweeps.open_sweep(out).status()["state"] == "running"
        driver.kill()
        driver.wait()
        assert sweeps.open_sweep(out).status()["state"] == "interrupted"
        arguments = ["resume", out]
    killed, spared = resume(sweeps.open_sweep(out)), launch(tmp_path / "spared", models, **sections)

    trials = killed.status()["trials"]
    assert [(trial["status"], trial["epochs"]) for trial in trials] == [("completed", 12)] * 6
    assert sum(len(trial["attempts"]) for trial in trials) >= 6 + 3
    assert [trial["config"] for trial in trials] == [trial["config"] for trial in spared.status()["trials"]]
    for trial in trials:
        torch.testing.assert_close(weights_of(killed, trial["id"]), weights_of(spared, trial["id"]), rtol=0, atol=0)
    assert_tracked_once(killed)


def test_after_writes_fail_as_on_a_full_disk_resume_finishes(start, tmp_path):
    out = tmp_path / "sweep"
    file = write_spec(tmp_path / "spec.yaml", {"net": plug_in("Slow")}, train={"epochs": 20, "patience": None})
    driver = start("launch", file, "--out", out, "--address", IN_PROCESS)
    wait_for(lambda: epochs_done(out))
    limit = Folder(out).journal.stat().st_size + 100
    resource.prlimit(driver.pid, resource.RLIMIT_FSIZE, (limit, limit))
    assert driver.wait(120) == 1
    assert "Traceback" not in driver.stdout.read()
    sweep = resume(sweeps.open_sweep(out))
    assert [(trial["status"], trial["epochs"]) for trial in sweep.status()["trials"]] == [("completed", 20)]
    assert_tracked_once(sweep)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    example_table().to_csv(folder / "load.csv", index=False)
    models = {"lstm": SMALL_LSTM | {"hidden": {"min": 2, "max": 40}}}
    return launch(
        folder / "sweep",
        models,
        data={"path": str(folder / "load.csv")},
        search={"method": "tpe", "trials": 4, "keep": 2},
        whole=True,
    )


@pytest.fixture
def copy(finished, tmp_path):
    return sweeps.open_sweep(shutil.copytree(finished.path, tmp_path / "moved %41 here?"))


def test_a_moved_sweep_is_extended_with_its_artifacts_and_keeps_only_the_best_weights(finished, copy):
    before = finished.status()["trials"]
    after = resume(copy, 7).status()
    assert (after["state"], len(after["trials"]), after["trials"][:4]) == ("finished", 7, before)
    assert len({trial["config"]["model"]["hidden"] for trial in after["trials"]}) == 7
    assert_tracked_once(copy)
    for trial in after["trials"]:
        assert "moved" in client_of(copy).get_run(trial["mlflow_run_id"]).info.artifact_uri
        assert Path(client_of(copy).download_artifacts(trial["mlflow_run_id"], "environment.json")).stat().st_size
    best = sorted(after["trials"], key=lambda trial: trial["val"]["mse"])[:2]
    assert sorted(path.parent.name for path in copy.path.rglob("epoch-*")) == sorted(trial["id"] for trial in best)
    assert len(all_runs(client_of(finished))) == 5


def test_rows_that_were_added_are_left_out_of_a_resumed_sweep_which_says_so(finished, copy, tmp_path):
    table = pd.read_csv(finished.path.parent / "load.csv", dtype=str)
    later = pd.date_range(table["time"].iloc[-1], periods=51, freq="h")[1:].astype(str)
    pd.concat([pd.DataFrame({"time": later, "load": 1e6}), table]).to_csv(tmp_path / "more.csv", index=False)
    done = command("resume", copy.path, "--trials", 5, "--data", tmp_path / "more.csv", "--address", IN_PROCESS)
    twin = resume(sweeps.open_sweep(shutil.copytree(finished.path, tmp_path / "twin")), 5)
    assert (done.returncode, "has gained 50 rows" in done.stdout) == (0, True)
    assert copy.status()["trials"][4]["val"] == twin.status()["trials"][4]["val"]
    assert copy.status()["best"] == twin.status()["best"]


@pytest.mark.parametrize("change", ["a value", "a lost row", "an earlier row", "a renamed column"])
def test_rows_that_were_edited_are_refused(finished, copy, tmp_path, change):
    table = pd.read_csv(finished.path.parent / "load.csv", dtype=str)
    changed = {
        "a value": table.assign(load=table["load"].mask(table.index == 2000, "1")),
        "a lost row": table[:-1],
        "an earlier row": pd.concat([table[:1].assign(time=str(pd.Timestamp(table["time"][0]) - HOUR)), table]),
        "a renamed column": table.rename(columns={"load": "other"}),
    }[change]
    changed.to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(sweeps.InputError, match="has changed since the sweep began"):
        copy.resume(9, data=tmp_path / "other.csv")


@pytest.mark.parametrize("fate", ["edited", "gone"])
def test_a_sweep_goes_on_with_its_own_copy_whatever_becomes_of_the_file(tmp_path, fate):
    models = {"lstm": SMALL_LSTM | {"hidden": {"values": [4, 8]}}}
    example_table().to_csv(file := tmp_path / "load.csv", index=False)
    first, whole = (launch(tmp_path / str(n), models, data={"path": str(file)}, search={"trials": n}) for n in (1, 2))
    example_table(seed=1).to_csv(file, index=False) if fate == "edited" else file.unlink()
    done = command("resume", first.path, "--trials", 2, "--address", IN_PROCESS)
    assert (done.returncode, "The table has changed" in done.stdout) == (0, fate == "edited")
    assert [one["val"] for one in first.status()["trials"]] == [one["val"] for one in whole.status()["trials"]]
    assert first.status()["best"]["check"]["outcome"] == "same"


def test_the_copy_of_the_table_is_neither_in_mlflow_nor_in_the_export(finished):
    assert [path.relative_to(finished.path).as_posix() for path in finished.path.rglob("*.parquet")] == [
        "table.parquet"
    ]


@pytest.mark.parametrize("section", ["", "search", "train", "data", "models.lstm"])
def test_a_key_that_this_version_does_not_know_breaks_nothing_in_a_stored_spec(finished, copy, section):
    document = parse_yaml((copy.path / "spec.yaml").read_text())
    assign(document, f"{section}.unheard_of".lstrip("."), 1)
    (copy.path / "spec.yaml").write_text(dump_yaml(document))
    assert len(resume(copy, 5).status()["trials"]) == 5


def test_reports_modules_and_forecasts_need_no_spec(finished, copy):
    (copy.path / "spec.yaml").write_text("search: {method: bygone}")
    assert "hidden" in copy.report().read_text()
    torch.testing.assert_close(copy.module().state_dict(), finished.module().state_dict())
    pd.testing.assert_frame_equal(copy.predict(), finished.predict())


def test_a_second_driver_is_refused(copy):
    with Journal(Folder(copy.path).journal), pytest.raises(sweeps.InputError, match="in use by a running sweep"):
        copy.resume(9)


def test_a_newer_format_is_refused_and_left_alone(copy):
    file = Folder(copy.path).journal
    newer = file.read_bytes().replace(b'"format":%d' % FORMAT, b'"format":%d' % (FORMAT + 1), 1) + b"torn"
    file.write_bytes(newer)
    with pytest.raises(sweeps.InputError, match="from a newer version"):
        copy.resume(9)
    assert file.read_bytes() == newer


def test_sending_everything_to_mlflow_again_doubles_nothing(copy):
    file = Folder(copy.path).journal
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(
        b"".join(line for line in lines if b'"type":"synced"' not in line and b'"type":"tracked"' not in line)
    )
    assert_tracked_once(resume(copy))


def test_a_sweep_killed_with_nothing_left_to_run_is_closed_by_resume(copy):
    file = Folder(copy.path).journal
    content = file.read_bytes()
    file.write_bytes(content[: content.index(b"driver_stopped")])
    assert copy.status()["state"] == "interrupted"
    assert resume(copy).status()["state"] == "finished"


def test_a_long_epoch_shows_its_steps_and_after_a_kill_goes_on_from_within_it(start, tmp_path):
    sections = {"train": {"epochs": 2, "batch_size": 4, "steps_per_epoch": 160}, "tracking": {"log_every": 1}}
    out, models = tmp_path / "killed", {"net": plug_in("Slow")}
    file = write_spec(tmp_path / "spec.yaml", models, resources={"checkpoint_every": 0.5}, **sections)
    driver = start("launch", file, "--out", out, "--address", IN_PROCESS)
    assert re.search(r"epoch 1, step \d+ of 160: loss \d", next(line for line in driver.stdout if "step" in line))
    driver.kill()
    driver.wait()
    killed = sweeps.open_sweep(out)
    saved = TrainingState.load((out / "trials/0001/epoch-0000.pt").read_bytes()).step
    assert 0 < killed.status()["trials"][0]["step"] <= saved < 160
    before = len(journal.read(Folder(out).journal))

    resume(killed)
    reports = [getattr(entry.event, "report", None) for entry in journal.read(Folder(out).journal)[before:]]
    assert next(report for report in reports if isinstance(report, Stepped)).log.steps[0] == saved + 1
    spared = launch(tmp_path / "spared", models, **sections)
    torch.testing.assert_close(weights_of(killed, "0001"), weights_of(spared, "0001"), rtol=0, atol=0)
    assert_tracked_once(killed)
    losses = client_of(killed).get_metric_history(killed.status()["trials"][0]["mlflow_run_id"], "train/loss")
    assert {point.step for point in losses} >= {1, *range(saved + 1, 321)}
