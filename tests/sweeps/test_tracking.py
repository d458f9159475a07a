"""MLflow as people have it: shared, behind a password, busy, down, and tidied up by hand."""

import base64
import contextlib
import http.client
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import sweeps
from sweeps.record.secrets import hidden
from sweeps.run.options import IN_PROCESS
from sweeps.tracking import uris
from sweeps.tracking.store import import_mlflow
from tests.scripts.kit import spec_file
from tests.sweeping import (
    SMALL_LSTM,
    all_runs,
    artifacts_of,
    assert_tracked_once,
    cli,
    client_of,
    command,
    free_port,
    launch,
    resume,
    serving,
    write_spec,
)
from tests.tasks.written import launched, write_task

pytestmark = pytest.mark.slow
MODELS = {"lstm": SMALL_LSTM | {"hidden": {"values": [4, 8]}}}
PASSWORD = "s3cr3t-w0rd"


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://ann:p@ss:w/rd@host/mlflow", "https://***@host/mlflow"),
        ("postgresql+psycopg2://ann:1234@db:5432/runs", "postgresql+psycopg2://***@db:5432/runs"),
        ("https://ghp_TOKEN@host:80", "https://***@host:80"),
        ("mysql://db/runs?user=ann&password=x;y&ssl=1", "mysql://db/runs?user=***&password=***&ssl=***"),
        ("https://host:5000?mail=ann@lab&token=x", "https://host:5000?mail=***&token=***"),
        ("https://host/?TOKEN", "https://host/?***"),
        ("https://ann:pa?x=ss@host", "https://***"),
        ("postgresql://ann:12/34@db/runs", "postgresql://***@db/runs"),
        *(
            (uri, uri)
            for uri in ("http://host:5000/a@b", "sqlite:////a:b@c.db", "sqlite:////R&D/runs.db", "databricks://profile")
        ),
    ],
)
def test_a_uris_user_information_and_query_values_are_hidden(uri, shown):
    assert hidden(uri) == hidden(shown) == shown


class Gate(BaseHTTPRequestHandler):
    """Before a real server: it wants the password, and is too busy for the model's tenth file.

    It also has limits of its own: it rejects any request that contains "prohibited", and uploads of "oversized".
    """

    def relay(self):
        gate, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Transfer-Encoding"]:  # as an empty file comes
            self.rfile.read(len("0\r\n\r\n"))
            del self.headers["Transfer-Encoding"]
        gate.uploads += self.command == "PUT" and "/model" in self.path
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}":
            status, answer = 401, b"Who are you?"
        elif b"prohibited" in body:
            status, answer = 400, b"That name is not allowed."
        elif self.command == "PUT" and b"oversized" in body:
            status, answer = 413, b"Too large."
        elif self.command == "PUT" and gate.uploads == 10:
            status, answer = 429, b"Later."
        else:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", gate.behind)) as behind:
                behind.request(self.command, self.path, body, dict(self.headers))
                response = behind.getresponse()
                status, answer = response.status, response.read()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_PATCH = relay


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    port, directory = free_port(), tmp_path_factory.mktemp("server")
    arguments = ["-m", "mlflow", "server", "--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///server.db"]
    with (
        serving([sys.executable, *arguments], f"http://127.0.0.1:{port}/health", cwd=directory),
        ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server,
    ):
        server.behind, server.uploads, server.directory = port, 0, directory
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_password_reaches_a_busy_server_alone_and_resume_takes_it_and_a_corrected_uri(gate, tmp_path, monkeypatch):
    right, dead = (f"http://ann:{PASSWORD}@127.0.0.1:{port}" for port in (gate.server_port, free_port()))
    out, here = tmp_path / "sweep", ("--address", IN_PROCESS)
    said = [command("launch", write_spec(tmp_path / "spec.yaml", MODELS, tracking={"uri": dead}), "--out", out, *here)]
    sweep = sweeps.open_sweep(out)
    assert "MLflow lacks part of this sweep" in said[-1].stdout
    assert [(trial["status"], trial["mlflow_run_id"]) for trial in sweep.status()["trials"]] == [
        ("completed", None)
    ] * 2

    said.append(command("resume", out, *here))
    assert "secrets of http://***@127.0.0.1" in said[-1].stdout
    said.append(command("resume", out, "--tracking-uri", right.replace(PASSWORD, "wr0ng"), *here))
    assert "MLflow lacks part" in said[-1].stdout and "401" in said[-1].stdout
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", right)
        said.append(command("resume", out, *here))
    assert "MLflow lacks" not in said[-1].stdout

    client, run = import_mlflow().MlflowClient(right), sweep.status()["mlflow_run_id"]
    assert_tracked_once(sweep, client)
    (uploaded,) = gate.directory.glob(f"mlartifacts/*/{run}/artifacts")
    (model,) = gate.directory.glob("mlartifacts/**/MLmodel")
    files = [{path.relative_to(root) for path in root.rglob("*")} for root in (out / "model", model.parent)]
    assert files[0] == files[1] and gate.uploads > 10 and (uploaded / "report.html").exists()
    said += [command("status", out, "--json"), command("ui", out), command("export", out)]
    assert "was written, but not its copy in MLflow" in said[-1].stderr
    assert not [done.args for done in said if PASSWORD in done.stdout + done.stderr]
    kept = (path for root in (out, gate.directory / "mlartifacts") for path in root.rglob("*") if path.is_file())
    assert not [path for path in kept if PASSWORD.encode() in path.read_bytes()]


def test_a_rejected_request_is_reported_as_such_and_everything_else_is_tracked(gate, tmp_path):
    uri = f"http://ann:{PASSWORD}@127.0.0.1:{gate.server_port}"
    source = """
        import wandb
        print("oversized")
        wandb.log({"/acc": 0.5, "prohibited": 1, "loss": wandb.config.rate})
        wandb.log({"late": 3}, step=2**70)
    """
    spec = spec_file(tmp_path, source, {"tracking": {"uri": uri}}, printed={}, rate={"values": [1, 2]})
    printed = " ".join(launched(spec).stdout.split())
    assert "cannot be reached" not in printed and "MLflow lacks" not in printed
    assert printed.count('MLflow rejected the metric "prohibited"') == printed.count("rejected output.log") == 1

    client, status = import_mlflow().MlflowClient(uri), sweeps.open_sweep(tmp_path / "sweep").status()
    runs = [client.get_run(trial["mlflow_run_id"]) for trial in status["trials"]]
    client.delete_experiment(runs[0].info.experiment_id)  # another test counts the server's runs
    for rate, run in zip([1, 2], runs, strict=True):
        metrics = run.data.metrics
        assert (run.info.status, metrics["loss"], metrics["late"]) == ("FINISHED", rate, 3)
        assert [value for key, value in metrics.items() if "acc" in key] == [0.5]


def test_two_sweeps_that_start_together_on_one_new_database_are_both_tracked(tmp_path):
    file = write_spec(tmp_path / "spec.yaml", MODELS, tracking={"uri": f"sqlite:///{tmp_path}/new/shared.db"})

    def run(name):
        return cli("launch", file, "--out", name, "--address", IN_PROCESS, cwd=tmp_path)

    cli("--help")  # which starts the server that forks them
    with ThreadPoolExecutor() as pool:
        assert ["MLflow lacks" in done.stdout or done.returncode for done in pool.map(run, "ab")] == [0, 0]
    assert [run.info.status for run in all_runs(client_of(sweeps.open_sweep(tmp_path / "a")))] == ["FINISHED"] * 6


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("tracked") / "sweep", MODELS, whole=True)


@pytest.mark.parametrize("deleted", ["experiment", "every run", "the sweep's run", "nothing"])
def test_resume_makes_anew_what_was_deleted_in_mlflow_and_says_so(finished, tmp_path, deleted):
    sweep = sweeps.open_sweep(shutil.copytree(finished.path, tmp_path / "copy"))
    client, parent = client_of(sweep), sweep.status()["mlflow_run_id"]
    experiment = client.get_run(parent).info.experiment_id
    if deleted == "experiment":
        client.delete_experiment(experiment)
    elif deleted == "nothing":
        client.rename_experiment(experiment, "mine")
    else:
        for run in [run.info.run_id for run in all_runs(client)] if deleted == "every run" else [parent]:
            client.delete_run(run)
    done = command("resume", sweep.path, "--address", IN_PROCESS)
    assert ("had been deleted" in done.stdout, "MLflow lacks" in done.stdout) == (deleted != "nothing", False)
    assert_tracked_once(sweep)
    parent = sweep.status()["mlflow_run_id"]
    assert {run.data.tags.get("mlflow.parentRunId") for run in all_runs(client)} == {None, parent}
    assert {"report.html", "model/MLmodel"} <= artifacts_of(sweep)


def test_databricks_needs_a_path_for_the_experiment_before_any_work(tmp_path):
    file = write_spec(tmp_path / "spec.yaml", MODELS, tracking={"uri": "databricks"})
    refused = command("launch", file, "--dry-run")
    assert (refused.returncode, "/Users/you@example.com/" in refused.stderr) == (2, True)
    assert command("launch", file, "--dry-run", "--set", "tracking.experiment=/Shared/load").returncode == 0


def test_the_environments_uri_does_not_move_a_sweep_out_of_its_own_folder(finished, tmp_path, monkeypatch):
    sweep = sweeps.open_sweep(shutil.copytree(finished.path, tmp_path / "copy"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
    assert str(sweep.path) in resume(sweep).status()["tracking_uri"]
    assert not (tmp_path / "other.db").exists()


@pytest.mark.parametrize("uri", ["http://{}@127.0.0.1:{port}", "http://127.0.0.1:{port}?token={}"])
def test_a_token_in_the_uri_is_neither_stored_nor_printed(tmp_path, uri):
    spec = write_task(tmp_path, "Task = Base", tracking={"uri": uri.format(PASSWORD, port=free_port())})
    said = [launched(spec), command("status", tmp_path / "sweep", "--json"), command("ui", tmp_path / "sweep")]
    assert "MLflow lacks part" in said[0].stdout
    assert not [done.args for done in said if PASSWORD in done.stdout + done.stderr]
    assert not [f for f in (tmp_path / "sweep").rglob("*") if f.is_file() and PASSWORD.encode() in f.read_bytes()]


@pytest.mark.parametrize("stored", ["http://***@host", "postgresql://***@host/runs"])
def test_mlflows_own_variables_complete_a_stored_uri(stored, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "ann")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "p@ss")
    assert uris.whole(stored) == stored.replace("***", "ann:p%40ss")
