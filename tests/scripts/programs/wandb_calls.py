"""Calls the W&B client as training scripts do, and writes what it observes to result.json."""

import copy
import json
import os
import pickle

import wandb
from wandb.errors import UsageError

observed = {}
defaults = {"optimizer": {"lr": 1.0, "momentum": 0.9, "schedule": {"warmup": 1, "kind": "cosine"}}, "width": 1}
run = wandb.init(config=defaults | {"depth": 2}, group="baseline", job_type="train", tags=["small"], name="first")
wandb.config.update({"width": 3, "optimizer": {"lr": 3.0}, "added": 4})
wandb.config.setdefaults({"depth": 5, "dropout": 0.5})
observed["config"] = copy.deepcopy(dict(wandb.config))
observed["attributes"] = [run.group, run.job_type, run.tags, run.name, run.resumed]
observed["id"] = [len(run.id), run.id.isalnum(), wandb.run.id == run.id]
observed["attach_id"] = isinstance(pickle.loads(pickle.dumps(run._attach_id)), str)
observed["directory"] = os.path.isdir(run.dir)  # noqa: PTH112 - it takes the client's string as scripts do

observed["steps"] = [run.step]
for options in ({}, {"commit": False}, {"commit": True}, {"step": 7}, {"step": 3}, {"step": 7, "commit": True}, {}):
    wandb.log({"loss": 0.5}, **options)
    observed["steps"].append(run.step)

run.summary.best = 0.25
run.summary["epochs"] = 3
observed["summary"] = [run.summary.loss, run.summary["best"], wandb.summary.epochs, run.summary.get("absent")]

try:
    raise wandb.errors.AuthenticationError("no key")
except UsageError:
    observed["caught"] = "as a usage error"
except wandb.errors.CommError as error:
    observed["caught"] = [str(error), isinstance(error, wandb.Error)]

run.finish()
observed["finished"] = wandb.run is None
with wandb.init() as second_run:
    observed["second run"] = [second_run.id != run.id, second_run.step, dict(wandb.config), second_run.group]
with open("result.json", "w") as file:  # noqa: PTH123
    json.dump(observed, file)
