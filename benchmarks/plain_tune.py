"""A sweep as it is usually written: a function for Ray Tune, torchsde.sdeint, a DataLoader and mlflow.log_metric.

It trains the configs of a finished sweep, each for as many epochs as that sweep gave it, on the same
inputs, and reuses its actors as ours does. The networks are the same but for their first weights.
It takes no test scores and writes no report.
"""

import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torchsde
from torch import nn
from torch.utils.data import DataLoader

DT = 1 / 32  # exact in floating point, which is torchsde's fast case


class Windows(torch.utils.data.Dataset):
    def __init__(self, values: torch.Tensor, first: int, count: int, lookback: int, horizon: int) -> None:
        self.values, self.first, self.count, self.lookback, self.horizon = (values, first, count, lookback, horizon)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        origin = self.first + index
        return self.values[origin - self.lookback : origin], self.values[origin : origin + self.horizon]


class Net(nn.Module):
    noise_type = "diagonal"

    def __init__(self, settings: dict[str, Any], inputs: int, lookback: int, horizon: int) -> None:
        super().__init__()
        self.settings, self.horizon, self.is_sde = settings, horizon, "state" in settings
        self.inputs = inputs if settings["calendar"] else 1
        width, layers = settings["encoder"] if self.is_sde else settings["hidden"], settings.get("layers", 1)
        self.lstm = nn.LSTM(
            settings["patch"] + self.inputs - 1,
            width,
            layers,
            batch_first=True,
            dropout=settings.get("dropout", 0) * (layers > 1),
        )
        self.linear = nn.Linear(lookback, horizon)
        self.future, self.context, self.ahead = (nn.Linear(inputs - 1, 32), nn.Linear(width, 32), nn.Linear(32, 1))
        if self.is_sde:
            state, hidden, self.sde_type = settings["state"], settings["hidden"], settings["sde_type"]
            self.condition, self.readout = nn.Linear(width, 2 * state + hidden), nn.Linear(state, 1)
            self.inner, self.outer = (nn.Linear(state, hidden, bias=False), nn.Linear(hidden, state, bias=False))
            self.slope = nn.Parameter(torch.zeros(state))
        else:
            self.head = nn.Linear(width, 2 * horizon)

    def f(self, t: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.outer(torch.tanh(self.inner(y) + self.drift_bias))

    def g(self, t: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(self.slope * y + self.diffusion_bias)

    def forward(self, past: torch.Tensor, coming: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The squared error and the CRPS."""
        settings, truth, last = self.settings, coming[..., 0], past[:, -1:, 0]
        own, patch = past[..., 0] - last, settings["patch"]
        patches = torch.cat([own.view(len(past), -1, patch), past[:, patch - 1 :: patch, 1 : self.inputs]], dim=-1)
        context = nn.functional.dropout(self.lstm(patches)[0][:, -1], settings.get("dropout", 0), self.training)
        centre = last + self.linear(own)
        if settings["calendar"]:
            centre = (
                centre + self.ahead(torch.relu(self.future(coming[..., 1:]) + self.context(context)[:, None]))[..., 0]
            )
        if not self.is_sde:
            shift, width = self.head(context).chunk(2, dim=-1)
            error, deviation = truth - centre - shift, nn.functional.softplus(width) + 1e-3
            z = error / deviation / 2**0.5
            return error.square().mean(), (error * z.erf() + deviation * (0.7979 * (-z.square()).exp() - 0.5642)).mean()
        count, state = settings["paths" if self.training else "eval_paths"], settings["state"]
        y0, self.diffusion_bias, self.drift_bias = (
            self.condition(context).repeat(count, 1).tensor_split([state, 2 * state], dim=1)
        )
        states = torchsde.sdeint(self, y0, torch.arange(self.horizon + 1) * DT, method=settings["solver"], dt=DT)[1:]
        paths = self.readout(states).view(self.horizon, count, -1).permute(2, 0, 1) + centre[..., None]
        spread = paths.sort().values @ torch.arange(1.0 - count, count, 2, device=paths.device) / (count * (count - 1))
        return (paths.mean(-1) - truth).square().mean(), ((paths - truth[..., None]).abs().mean(-1) - spread).mean()


def train(config: dict[str, Any], job: dict[str, Any]) -> None:
    import mlflow
    from ray import tune

    trial, device, values = config["trial"], job["device"], torch.tensor(job["values"])
    settings = trial["config"]["train"]
    net = Net(trial["config"]["model"], values.shape[1], *job["window"]).to(device)
    optimizer = torch.optim.AdamW(net.parameters(), settings["lr"], weight_decay=settings["weight_decay"])
    training, validation = (
        DataLoader(Windows(values, *job[part], *job["window"]), settings["batch_size"], part == "train")
        for part in ("train", "val")
    )
    mlflow.set_tracking_uri(job["uri"])
    with mlflow.start_run(), tempfile.TemporaryDirectory() as folder:
        mlflow.log_params(settings | trial["config"]["model"])
        for epoch in range(trial["epochs"]):
            net.train()
            for step, (past, coming) in enumerate(training, start=epoch * len(training)):
                optimizer.zero_grad()
                loss = sum(net(past.to(device), coming.to(device)))
                loss.backward()
                if step % 10 == 0:
                    grads = {
                        name: [w.grad for w in layer.parameters() if w.grad is not None]
                        for name, layer in net.named_children()
                    }
                    norms = {
                        f"grad_norm/{name}": nn.utils.get_total_norm(found).item() for name, found in grads.items()
                    }
                    mlflow.log_metrics(norms | {"train/loss": loss.item()}, step)
                nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                optimizer.step()
            net.eval()
            with torch.no_grad():
                mse = (
                    torch.stack([net(past.to(device), coming.to(device))[0] for past, coming in validation])
                    .mean()
                    .item()
                )
            mlflow.log_metric("val/mse", mse, epoch)
            torch.save([net.state_dict(), optimizer.state_dict()], Path(folder, "checkpoint.pt"))
            tune.report({"mse": mse}, checkpoint=tune.Checkpoint.from_directory(folder))


def main(file: str) -> None:
    from sweeps.cluster.private import private_ray, set_local_environment

    set_local_environment()
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", MLFLOW_DISABLE_TELEMETRY="true")
    import mlflow
    from ray import tune

    job = pickle.loads(Path(file).read_bytes())
    with tempfile.TemporaryDirectory() as folder, private_ray(True, lambda: None):  # ray.init, kept on loopback
        job["uri"] = f"sqlite:///{folder}/mlflow.db"
        mlflow.MlflowClient(job["uri"]).search_experiments()  # or the first trials race to make the database
        resources = {"cpu": 1, "gpu": int(job["device"] == "cuda")}
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(train, job=job), resources),
            param_space={"trial": tune.grid_search(job["trials"])},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
    assert not results.errors, results.errors


if __name__ == "__main__":
    main(sys.argv[1])
