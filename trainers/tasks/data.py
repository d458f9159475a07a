"""One reading of a task's data, on a module of its own."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from sweeps.models.signatures import get_parameters
from sweeps.trainers.config import Config
from sweeps.trainers.position import Position
from sweeps.trainers.refusal import LIGHTNING, TaskError
from sweeps.trainers.reports import Fingerprint, Sample, Split
from sweeps.trainers.seeding import next_draws, seeded
from sweeps.trainers.tasks.additions import Additions
from sweeps.trainers.tasks.fingerprint import sample_of
from sweeps.trainers.tasks.items import Items
from sweeps.trainers.tasks.left import Left
from sweeps.trainers.user_code import opened_files
from sweeps.trainers.user_code.loading import construct, read_on_import

SPLITS: tuple[Split, ...] = ("train", "val", "test")
ON_THE_MODULE = "what `data` leaves on the module"


def new_module(config: Config, code: Path) -> nn.Module:
    module = construct(config.source, code, **config["model"])
    name = type(module).__name__
    if not isinstance(module, nn.Module):
        raise TaskError(f"{name} must be a torch.nn.Module.")
    for method in ("data", "loss"):
        if not callable(getattr(module, method, None)):
            if any(kind.__name__ == "LightningModule" for kind in type(module).__mro__):
                raise TaskError(f"{name} {LIGHTNING}")
            raise TaskError(f"{name} has no method `{method}`. A task has data() and loss(batch, step).")
    return module


@dataclass
class Data:
    module: Any
    splits: dict[Split, Items] = field(default_factory=dict)
    added: Additions = field(default_factory=Additions)
    drew: dict[Split, object] = field(default_factory=dict)  # where a call left the global generators, if it used them
    left: Left = field(default_factory=Left)
    fingerprint: Fingerprint = field(default_factory=lambda: Fingerprint({}, {}))

    @cached_property
    def by_split(self) -> bool:
        """Whether the method is `data(split)`, and not `data()`."""
        parameters = get_parameters(self.module.data).values()
        return any(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters)


@dataclass(frozen=True)
class Reader:
    code: Path
    seed: int  # of the data
    position: Position
    test: bool = False  # whether `data(split)` is asked for that split too
    test_may_fail: bool = False

    def read(self, config: Config, seed: int, reseeded: Split | None = None) -> Data:
        """The constructor starts from `seed`. `reseeded` is a split to draw from another seed than the data's."""
        assert config.file
        with opened_files.watching() as opened, seeded(seed):
            data = Data(new_module(config, self.code))
            with data.added.noting(data.module):
                for split in SPLITS[:2] if data.by_split else ():
                    self._read_split(data, split, reseeded)
                if not data.by_split:
                    self._read_all(data)
            data.left = Left.of(data.module, data.added, data.splits.values())
            left, samples = data.left.sample(), dict[str, Sample]()
            if self.test and data.by_split:
                excused = contextlib.suppress(Exception) if self.test_may_fail else contextlib.nullcontext()
                with data.added.noting(data.module), excused:
                    self._read_split(data, "test", reseeded)
            for split, items in data.splits.items():
                self.position.renew()
                samples[split] = sample_of(items, split)
        files = read_on_import(self.code / config.file) | opened.files()
        data.fingerprint = Fingerprint(config.sections["model"], samples | {ON_THE_MODULE: left}, files, seed)
        return data

    def _read_split(self, data: Data, split: Split, reseeded: Split | None) -> None:
        self.position.renew()
        seed = (self.seed + (split == reseeded)) % 2**63
        with seeded(seed):
            untouched = next_draws()
        with seeded(seed):
            dataset = data.module.data(split)
            if (after := next_draws()) != untouched:
                data.drew[split] = after
        if dataset is not None or split != "test":
            data.splits[split] = Items(dataset, f'{type(data.module).__name__}.data("{split}")')

    def _read_all(self, data: Data) -> None:
        self.position.renew()
        with seeded(self.seed % 2**63):
            given = data.module.data()
        call = f"{type(data.module).__name__}.data()"
        if not isinstance(given, Mapping):
            kind = "None" if given is None else f"a {type(given).__name__}"
            raise TaskError(f'{call} returned {kind}. Return a dict of datasets: "train", "val" and perhaps "test".')
        if unknown := [key for key in given if key not in SPLITS]:
            raise TaskError(f'{call} returned a split "{unknown[0]}". The splits are "train", "val" and "test".')
        for split in SPLITS:
            if given.get(split) is not None or split != "test":
                data.splits[split] = Items(given.get(split), f'{call}["{split}"]')
