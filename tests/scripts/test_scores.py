"""How a script's scores are read, and what the search does with them."""

import json

import pytest

import sweeps
from sweeps.record.folder import Folder
from tests.kit import ROOT
from tests.scripts.kit import launched, losses, output, result, swept, trials, written
from tests.sweeping import all_runs, client_of, command

pytestmark = pytest.mark.slow
NAME = "Performance/Test loss"
# What comes first, and how one `value` is logged at one `step`
LOGGERS = {
    "wandb": ("import wandb; run = wandb.init(project='p')", "run.log({NAME: value, 'image': wandb.Image(0)})"),
    "log_metric": ("import mlflow", "mlflow.log_metric(NAME, value, step)"),
    "log_metrics": ("import mlflow", "mlflow.log_metrics({NAME: value}, step)"),
    "tensorboard": (
        "import torch.utils.tensorboard as board, torch; writer = board.SummaryWriter()",
        "writer.add_scalar(NAME, torch.tensor(value), step)",
    ),
    "two at once": (
        "import tensorboardX, wandb; writer = tensorboardX.SummaryWriter()",
        "writer.add_scalar(NAME, value, step); wandb.log({NAME: value})",
    ),
}


def curve(sweep, name="loss", trial="0001"):
    return [epoch.val.scores[name] for epoch in Folder(sweep.path).state().trials[trial].epochs]


@pytest.mark.parametrize("logger", LOGGERS)
def test_each_value_that_is_logged_is_one_epoch(logger, tmp_path):
    first, log = LOGGERS[logger]
    text = f"{first}\nNAME = {NAME!r}\nfor step, value in enumerate([3.0, 1.0, 2.0]): {log}"
    sweep = swept(tmp_path, text, {"metric": NAME}, printed={})
    assert curve(sweep, NAME) == [3, 1, 2], output(sweep)
    assert (trials(sweep)[0]["val"], trials(sweep)[0]["best_epoch"]) == ({NAME: 1}, 2)
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["train.py"]


def test_lightning_is_scored_without_its_sanity_check_and_gets_the_trials_device(tmp_path):
    text = """
        import lightning, torch
        from lightning.pytorch.loggers import WandbLogger

        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.rnn, self.head = torch.nn.LSTM(1, 2), torch.nn.Linear(2, 1)
            def training_step(self, batch):
                return self.head(self.rnn(batch)[0]).sum()
            def validation_step(self, batch):
                self.log("loss", float(self.global_step))
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        class Data(lightning.LightningDataModule):
            def train_dataloader(self):
                options = {"num_workers": 1, "persistent_workers": True}
                return torch.utils.data.DataLoader(range(4), batch_size=2, collate_fn=self.collate, **options)
            def val_dataloader(self):
                return torch.utils.data.DataLoader(torch.ones(4, 1), batch_size=2)
            def collate(self, indices):  # a worker receives it with this object, its trainer and the logger
                return torch.ones(len(indices), 1)

        if __name__ == "__main__":
            lightning.Trainer(max_epochs=2, accelerator="gpu", devices=1, logger=WandbLogger()).fit(Net(), Data())
    """
    sweep = swept(tmp_path, text, printed={})
    assert curve(sweep) == [2, 4], output(sweep)
    logs = Folder(sweep.path).state().trials["0001"].logs
    assert {"grad_norm/rnn", "grad_norm/head"} <= {name for log in logs for name in log.series}


def test_scores_are_read_from_both_streams_among_progress_bars_and_colours(tmp_path):
    text = r"""
        import sys
        print("10%|#  |\rloss 1,234.5\r20%", file=sys.stderr)
        print("\x1b[32mloss \x1b[1m2e-1,\x1b[0m lr 3")
        sys.stdout.buffer.write(b"\xff loss tensor(0.5)\nloss improved\nloss np.float64(0.1)\nloss 7")
    """
    assert curve(swept(tmp_path, text)) == [1234.5, 0.2, 0.5, 0.1, 7]


def test_a_last_line_with_no_end_counts_however_soon_the_script_exits(tmp_path):
    sweep = swept(tmp_path, "", command=["sh", "-c", 'printf "loss ${0#*=}"', "${args}"], n={"values": list(range(8))})
    assert losses(sweep) == list(range(8))


@pytest.mark.parametrize("captured", ["0.1/0.2", "3/10", "0.5±0.1", "0,5", "[0.1,0.2]"])
def test_a_capture_with_several_numbers_stops_the_sweep(tmp_path, captured):
    with pytest.raises(sweeps.InputError, match=r"printed\.loss captured .* 2 numbers"):
        swept(tmp_path, f"print('loss {captured}')")


def test_values_are_averaged_into_epochs(tmp_path):
    assert curve(swept(tmp_path, "for n in range(5): print('loss', n)", per_epoch=2)) == [0.5, 2.5, 4]


def test_a_score_that_is_not_finite_ends_the_trial_as_diverged(tmp_path):
    (trial,) = trials(swept(tmp_path, "import time; print('loss 2'); print('loss nan'); time.sleep(600)"))
    assert (trial["status"], trial["val"]) == ("diverged", {"loss": 2})


SLOPE = """
    import wandb
    for epoch in range(wandb.config.epochs):
        wandb.log({"loss": wandb.config.level + 1 / (1 + epoch)})
"""


def test_nothing_is_pruned_before_a_tenth_of_a_finished_trial(tmp_path):
    sweep = swept(tmp_path, SLOPE, {"search": {"scheduler": "asha"}}, epochs=200, level={"values": [1, 2, 0]})
    ends = [(trial["status"], trial["epochs"]) for trial in trials(sweep)]
    assert ends == [("completed", 200), ("pruned", 20), ("completed", 200)]


def test_a_trial_is_not_pruned_at_what_is_likely_its_last_epoch(tmp_path):
    sweep = swept(tmp_path, SLOPE, {"search": {"scheduler": "asha", "grace": 3}}, epochs=3, level={"values": [1, 2]})
    assert [trial["status"] for trial in trials(sweep)] == ["completed"] * 2


def wandb_sweep(tmp_path, text, **file):
    written(tmp_path, text)
    document = {"program": "train.py", "method": "grid", "metric": {"name": "loss", "goal": "minimize"}} | file
    ran = launched(written(tmp_path, json.dumps(document), "sweep.yaml"))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return sweeps.open_sweep(tmp_path / "sweep")


def test_a_wandb_file_stops_early_and_ends_at_its_target(tmp_path):
    sweep = wandb_sweep(
        tmp_path,
        SLOPE,
        metric={"name": "loss", "goal": "minimize", "target": 0.5},
        early_terminate={"type": "hyperband", "min_iter": 2},
        parameters={"epochs": {"value": 8}, "level": {"values": [1, 2, 0, 3, 4]}},
    )
    assert [(one["status"], one["epochs"]) for one in trials(sweep)] == [
        ("completed", 8),
        ("pruned", 2),
        ("completed", 8),
    ]


@pytest.mark.parametrize(("strict", "statuses"), [(False, ["completed"] * 2), (True, ["completed", "pruned"])])
def test_strict_early_termination_compares_the_scores_at_the_rung_and_not_the_best_so_far(tmp_path, strict, statuses):
    sweep = wandb_sweep(
        tmp_path,
        "import wandb\nfor loss in wandb.config.losses: wandb.log({'loss': loss})",
        early_terminate={"type": "hyperband", "min_iter": 2, "strict": strict},
        parameters={"losses": {"values": [[3, 2, 2], [1, 4, 4]]}},
    )
    assert [trial["status"] for trial in trials(sweep)] == statuses


def test_a_wandb_files_groups_and_macros_reach_a_script_that_runs_its_own_agent(tmp_path, monkeypatch):
    text = """
        import json, sys, wandb
        def train():
            with wandb.init(config={"extra": 1, "opt": "overridden"}):
                json.dump([dict(wandb.config), sys.argv[1:3], json.load(open(sys.argv[3]))], open("result.json", "w"))
                wandb.log({"loss": wandb.config["opt"]["rate"]})
        wandb.agent(wandb.sweep({}), train, count=50)
    """
    monkeypatch.setenv("FOR_THE_SCRIPT", "x y")
    group = {"rate": {"distribution": "log_uniform", "min": 0, "max": 1}, "kind": {"value": "adam"}}
    line = ["${env}", "python", "${program}", "${envvar:FOR_THE_SCRIPT}", "${args_json}", "${args_json_file}"]
    sweep = wandb_sweep(
        tmp_path, text, method="random", run_cap=3, command=line, parameters={"opt": {"parameters": group}}
    )
    assert len(set(losses(sweep))) == 3 and all(1 <= rate <= 2.72 for rate in losses(sweep))
    config, (variable, as_json), in_file = result(sweep)
    settings = {"opt": {"rate": losses(sweep)[0], "kind": "adam"}}
    assert (config, variable, json.loads(as_json), in_file) == (settings | {"extra": 1}, "x y", settings, settings)


def test_the_lstm_example_is_tracked_reported_and_run_again(tmp_path):
    spec, only = ROOT / "examples/scripts/lstm.yaml", ["--trials=1", "--set=models.lstm.args=[--epochs, 2]"]
    ran = command("launch", spec, "--out", tmp_path / "sweep", "--address=in-process", *only)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    sweep = sweeps.open_sweep(tmp_path / "sweep")
    (trial,), client = trials(sweep), client_of(sweep)
    printed = [float(line.split()[-1]) for line in output(sweep).splitlines() if "val_loss" in line]
    logged = client.get_metric_history(trial["mlflow_run_id"], "val_loss")
    assert [point.value for point in logged] == pytest.approx(printed, abs=1e-5) and len(printed) == 2
    run = next(run for run in all_runs(client) if run.info.run_id == trial["mlflow_run_id"])
    assert {"grad_norm/total", "grad_norm/rnn.0", "grad_norm/head"} <= run.data.metrics.keys()
    assert (trial["step"], (sweep.files() / "model.pt").exists()) == (64, True)
    assert "lstm.py" in (sweep.path / "report.html").read_text()

    again = command("rerun", sweep.path, "0001")
    assert (again.returncode, f"val_loss {printed[-1]:.5f}" in again.stdout) == (0, True)
