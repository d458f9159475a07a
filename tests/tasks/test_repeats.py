"""Further seeds for the best trials."""

import shutil
import statistics

import pytest

import sweeps
from sweeps.record.folder import Folder
from sweeps.run import director
from tests.sweeping import SMALL_LSTM, all_runs, client_of, command, launch, resume
from tests.tasks.hosts import sample, sweep_of

pytestmark = pytest.mark.slow
HIGHEST = {"name": "score", "goal": "maximize"}
LUCKY = {"net": sample("Scripted", level={"values": [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]}, luck=1.0)}


def lucky(out, whole=False, **search):
    return sweep_of(out, LUCKY, whole=whole, metric=HIGHEST, search={"repeats": 4, **search})


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return lucky(tmp_path_factory.mktemp("repeats") / "sweep", whole=True)


def test_the_kept_trials_get_further_seeds_and_the_best_mean_wins(sweep):
    status = sweep.status()
    by_first_seed = sorted(status["trials"], key=lambda trial: -trial["val"]["score"])
    assert [bool(trial["repeats"]) for trial in by_first_seed] == [True] * 3 + [False] * 3
    for trial in by_first_seed[:3]:
        scores = trial["repeats"]["scores"]
        assert (len(set(scores)), scores[0]) == (4, trial["val"]["score"])
        spread = statistics.mean(scores), statistics.stdev(scores)
        assert (trial["repeats"]["mean"], trial["repeats"]["deviation"]) == pytest.approx(spread)
        assert [attempt["kind"] for attempt in trial["attempts"]] == ["train"] + ["repeat"] * 3
    winner = max(by_first_seed[:3], key=lambda trial: trial["repeats"]["mean"])
    assert status["best"]["trial"] == winner["id"] != by_first_seed[0]["id"]
    assert status["best"]["test"]["score"] == pytest.approx(winner["val"]["score"])
    assert sweep.module().start == pytest.approx(winner["val"]["score"], abs=0.01)


def test_repeats_change_no_trials_own_record_and_add_no_run_and_leave_no_file(sweep, tmp_path):
    plain, client = lucky(tmp_path / "plain", repeats=1).status()["trials"], client_of(sweep)
    for trial, alone in zip(sweep.status()["trials"], plain, strict=True):
        assert (trial["val"], trial["epochs"], trial["triage"]) == (alone["val"], 2, None)
        assert len(client.get_metric_history(trial["mlflow_run_id"], "val/score")) == 2
        logged = client.get_run(trial["mlflow_run_id"]).data.metrics.get("repeats/mean")
        assert logged == (trial["repeats"] and trial["repeats"]["mean"])
    assert (len(all_runs(client)), [path.name for path in sweep.path.glob("trials/**/*.pt")]) == (
        7,
        ["epoch-0002.pt"] * 3,
    )


def test_a_repeat_that_is_interrupted_goes_on_from_its_epoch(sweep, tmp_path, monkeypatch):
    receive = director.Director.receive

    def stop_within_a_repeat(self, name, messages):
        going = receive(self, name, messages)
        if any(repeat.epoch == 1 for trial in self.state.trials.values() for repeat in trial.repeats.values()):
            raise KeyboardInterrupt
        return going

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(director.Director, "receive", stop_within_a_repeat)
        lucky(tmp_path / "sweep")
    resumed = resume(sweeps.open_sweep(tmp_path / "sweep"))
    assert [t["repeats"] for t in resumed.status()["trials"]] == [t["repeats"] for t in sweep.status()["trials"]]
    trials = Folder(resumed.path).state().trials.values()
    assert sum(attempt.epochs for trial in trials for attempt in trial.attempts if attempt.plan.repeat) == 3 * 3 * 2


def test_an_extended_sweep_keeps_the_weights_of_every_trial_that_could_win(tmp_path):
    models = {"net": sample("Scripted", level={"values": [0.0, 1.0, 2.0]})}
    first = sweep_of(tmp_path / "first", models, metric=HIGHEST, search={"repeats": 2, "trials": 1, "keep": 1})
    status = resume(sweeps.open_sweep(shutil.copytree(first.path, tmp_path / "more")), 3).status()
    repeated = [trial["id"] for trial in status["trials"] if trial["repeats"]]
    assert (repeated, status["best"]["trial"]) == (["0001", "0003"], "0003")
    assert sorted(path.parent.name for path in (tmp_path / "more").glob("trials/**/*.pt")) == repeated


def test_a_setting_that_diverges_with_another_seed_does_not_win_by_its_first(tmp_path):
    models = {"fragile": sample("Scripted", level=9.0, diverges_below=-0.3), "steady": sample("Scripted")}
    status = sweep_of(tmp_path / "sweep", models, metric=HIGHEST, search={"repeats": 6}).status()
    fragile = status["trials"][0]
    assert (fragile["status"], fragile["error"], status["best"]["model"]) == ("completed", None, "steady")
    assert ([w["kind"] for w in fragile["warnings"]], len(fragile["repeats"]["scores"]) < 6) == (
        ["repeat_failed"],
        True,
    )


def test_a_repeat_stops_at_the_step_where_the_time_limit_stopped_its_trial(tmp_path):
    search = {"repeats": 2, "trial_time_limit": 0.1}
    sweep = sweep_of(
        tmp_path / "sweep",
        {"net": sample("Scripted", pause=0.02)},
        metric=HIGHEST,
        search=search,
        train={"epochs": 999},
    )
    (trial,) = sweep.status()["trials"]
    assert (trial["epochs"] < 999, trial["repeats"]["scores"]) == (True, [trial["val"]["score"]] * 2)


def test_forecasters_are_compared_across_seeds_too(tmp_path):
    twin = SMALL_LSTM | {"type": "lstm", "linear": False}
    models = {"one": twin, "two": twin}
    same = command("status", launch(tmp_path / "same", models, search={"repeats": 3}).path).stdout
    models["two"] = twin | {"train": {"lr": 1e-6}}
    apart = command("status", launch(tmp_path / "apart", models, search={"repeats": 3}, train={"lr": 0.05}).path).stdout
    assert ("within noise across seeds" in same, "more than noise across seeds" in apart) == (True, True)
    assert "cannot tell" not in same
