"""The same failures and sound models, each as a user's task in a sweep."""

import json

import pytest

from tests.kit import ACCELERATOR
from tests.sweeping import by_model, client_of, command, run_sweep
from tests.triage.cases import ERRORS, REPORTED, flawed, line_of, run_script, tasks

pytestmark = pytest.mark.slow


def task(kind, file="reported", **settings):
    return {"task": f"{ACCELERATOR / file}.py:{kind}", **settings}


def swept(out, models, cluster=None, whole=False, **sections):
    spec = {
        "models": models,
        "setup": [flawed()],
        "resources": {"device": "sim"},
        "search": {"method": "grid", "scheduler": "none", "concurrency": 1},
        "train": {"epochs": 1, "batch_size": 6},
    }
    return run_sweep(spec | sections, out, cluster=cluster, whole=whole)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    models = {name: task(kind, **settings) for name, (kind, settings, *_) in REPORTED.items()}
    models |= {"sde": task("LatentSDE"), "counts": task("CountsInAHelper", train={"epochs": 3})}
    return swept(tmp_path_factory.mktemp("reported") / "sweep", models, whole=True)


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_failure_gets_its_module_and_a_script_that_fails_alike(sweep, name):
    trial, (*_, module, cure) = by_model(sweep)[name], REPORTED[name]
    found, folder = trial["triage"], sweep.path / "trials" / trial["id"]
    assert (found["verdict"], found["module"], found["continued_with"]) == ("accelerator_only", module, cure)
    assert (trial["status"], trial["error"]["step"]) == ("completed" if cure else "failed", 0)
    assert sweep.path / found["repro"] == folder / "repro.py"
    ran = run_script(folder)
    assert (ran.returncode, ERRORS[name] in ran.stderr.splitlines()[-1]) == (1, True)
    assert f"fails alone is {module}" in (folder / "triage.md").read_text()
    assert f"fails alone is {module}" in (sweep.path / "report.html").read_text()
    assert f"fails alone is {module}" in command("status", sweep.path).stdout
    client = client_of(sweep)
    assert client.get_run(trial["mlflow_run_id"]).data.tags["triage.module"] == module
    stored = {file.path for file in client.list_artifacts(trial["mlflow_run_id"])}
    assert stored & {"repro.py", "repro.pt", "reported.py"} == {"repro.py"}


def test_a_copy_to_the_host_in_the_adjoints_backward_pass_is_a_warning_with_its_line(sweep):
    (warning,) = (one for one in by_model(sweep)["sde"]["warnings"] if "host in the backward" in one["message"])
    assert (warning["kind"], "the copy to the host" in line_of(warning["where"])) == ("transfer", True)


def test_a_bug_that_rests_on_state_outside_the_checkpoint_is_not_blamed_on_the_device(sweep):
    trial = by_model(sweep)["counts"]
    assert (trial["error"]["step"], trial["triage"]["verdict"]) == (5, "reproduces_on_cpu")
    assert "replay on the CPU, from step 0" in (sweep.path / "trials" / trial["id"] / "triage.md").read_text()


def test_twenty_sound_models_get_no_verdict_and_no_warning(tmp_path):
    names = tasks("sound").NAMES
    trials = by_model(swept(tmp_path / "sweep", {name: task(name, "sound") for name in names}))
    found = {name: (trial["status"], trial["triage"], trial["warnings"]) for name, trial in trials.items()}
    assert (len(names), found) == (20, {name: ("completed", None, []) for name in names})


@pytest.fixture
def two_gpus(cluster):
    node = cluster.add_node(num_cpus=2, num_gpus=2)
    yield cluster
    cluster.cluster.remove_node(node)


def test_a_failure_that_follows_one_card_retires_it_and_every_trial_completes(two_gpus, tmp_path):
    train = {"epochs": 1, "batch_size": 6, "lr": {"values": [0.01, 0.02, 0.03, 0.04, 0.05]}}
    search = {"method": "grid", "scheduler": "none"}
    options = {"resources": {"device": "sim", "gpus": 1}, "search": search, "train": train}
    sweep = swept(tmp_path / "sweep", {"net": task("Classifier", hidden=19)}, two_gpus, **options)
    status = sweep.status()
    assert [trial["status"] for trial in status["trials"]] == ["completed"] * 5
    ((retired,), shown) = status["retired_gpus"], command("status", sweep.path).stdout
    assert (retired["gpu"], f"It is the card: the step fails on GPU 90 of {retired['node']}" in shown) == ("90", True)
    found = status["trials"][int(retired["trial"]) - 1]["triage"]
    assert (found["verdict"], found["continued_with"], found["module"]) == (
        "accelerator_only",
        "other_gpu",
        "encoder.rnn",
    )
    events = [json.loads(line)["event"] for line in (sweep.path / "journal.jsonl").read_text().splitlines()]
    later = events[[event["type"] for event in events].index("retired") :]
    places = [event["report"]["places"][0] for event in later if event.get("report", {}).get("type") == "began"]
    assert len(places) >= 2 and {place["gpus"][0] for place in places} == {"91"}
