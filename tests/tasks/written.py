"""Shorthands for sweeping a task that a test writes out."""

import json
import textwrap

import sweeps
from sweeps import kinds
from sweeps.cluster.demand import Node
from sweeps.cluster.in_process import InProcessRunner
from sweeps.record.journal import Journal
from sweeps.run.driver import run_trials
from sweeps.run.options import Options
from tests.sweeping import command

PRELUDE = """
import os, random, sys
from pathlib import Path
import numpy as np, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, random_split

class Base(nn.Linear):
    "Fits y = 2x from a weight of 0. Each split is the same grid of 8 points, whose mean square is 1."
    def __init__(self, flag=0):
        super().__init__(1, 1, bias=False)
        nn.init.zeros_(self.weight)
        self.flag = flag

    def data(self, split):
        x = torch.tensor([[1.0], [-1.0]] * 4)
        return TensorDataset(x, 2 * x)

    def loss(self, batch, step):
        return (self(batch[0]) - batch[1]).square().mean()

"""


def write_task(folder, code, settings=None, **sections):
    """A spec for the class `Task` of that code. By default an epoch is one step."""
    (folder / "task.py").write_text(PRELUDE + textwrap.dedent(code))
    defaults = {"search": {"method": "grid", "scheduler": "none"}, "train": {"epochs": 2, "batch_size": 8}}
    spec = {"models": {"m": {"task": "task.py:Task", **(settings or {})}}, **sections}
    spec |= {name: defaults[name] | sections.get(name, {}) for name in defaults}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


def trials_of(spec, task=None):
    """The sweep's trials alone, without the seconds that MLflow, the report and the export take."""
    launch = kinds.plan_launch(kinds.load_spec(spec, task=task), spec.parent / "sweep")
    launch.create()
    with Journal(launch.folder.journal) as journal:
        run_trials(launch.folder, journal, launch.workload, InProcessRunner(Node(1, 0)), Options())
    return sweeps.open_sweep(launch.folder.path)


def launched(spec, *more):
    return command("launch", spec, "--out", spec.parent / "sweep", "--address", "in-process", *more)


def refusal_of(spec, *more):
    done = launched(spec, *more)
    assert (done.returncode, (spec.parent / "sweep").exists()) == (2, False), done.stdout
    return done.stderr
