"""A task's block: its settings, and which of them would have no effect."""

from collections.abc import Iterator
from pathlib import Path
from typing import override

from sweeps.errors import InputError
from sweeps.models.settings import Values
from sweeps.spec.blocks import Coordinates, TrainingBlock
from sweeps.spec.outline import ClassOutline, outline
from sweeps.spec.settings import (
    SAME_AS,
    NoEffect,
    Spaces,
    fields,
    is_swept,
    linked,
    read_spaces,
    read_train,
    spaces_in_lists,
    under,
)
from sweeps.trainers.config import Config
from sweeps.trainers.refusal import LIGHTNING
from sweeps.trainers.settings import OPTIMIZER_SETTINGS, TrainSettings

# What training scripts call our `train` settings.
_NAMES = {
    **{name: name for name in fields(TrainSettings) if name not in ("loss", "weights")},
    "learning_rate": "lr",
    "wd": "weight_decay",
    "random_seed": "seed",
    **dict.fromkeys(("batchsize", "train_batch_size"), "batch_size"),
    **dict.fromkeys(("num_epochs", "n_epochs", "max_epochs", "num_train_epochs"), "epochs"),
    **dict.fromkeys(("max_grad_norm", "grad_clip", "gradient_clip_val"), "clip"),
}


def train_setting(name: str) -> str | None:
    """The one that a setting of this name usually means."""
    return _NAMES.get(name.lower())


class TaskBlock(TrainingBlock):
    @override
    def config(self, at: Coordinates) -> Config:
        config = super().config(at)
        return config.replacing("train", {name: value for name, value in config["train"].items() if name != "loss"})


def read_block(name: str, written: Values, shared_train: Values, code: Path, stored: bool) -> TaskBlock:
    where = f"models.{name}"
    train, source = read_train(shared_train, written, where, stored), written.pop("task")
    if ("loss",) in train:
        raise InputError("train.loss is for forecasting. A task's loss is its method `loss`.")
    with under(f"{where}.task: "):
        user = outline(str(code / source) if isinstance(source, str) else repr(source))
    if "LightningModule" in user.bases and not {"data", "loss"} <= user.methods:
        raise InputError(f"{where}.task: {user.name} {LIGHTNING}")
    spaces = read_spaces(None, written, where, user, stored)
    if lacking := [parameter for parameter in user.required if all(parameter != path[0] for path in spaces)]:
        raise InputError(f"{where}.{lacking[0]}: {user.name} has no default for it. Give it a value or a space.")
    ineffective = [*spaces_in_lists(written, where), *_never_read(spaces, user, where)]
    if "optimizers" in user.methods:
        read = {path: space for path, space in spaces.items() if path[0] not in user.idle}
        ineffective += replaced_by_optimizers(train, read, where, user.name)
    return TaskBlock(name, {"train": train, "model": spaces}, source, ineffective)


def _never_read(spaces: Spaces, user: ClassOutline, where: str) -> Iterator[NoEffect]:
    """Swept settings that were surely meant for training. A norm layer's momentum may pass through **kwargs."""
    for (name, *_), space in spaces.items():
        setting, named = train_setting(name), name in (*user.parameters, *user.inherited, *user.words, "momentum")
        if setting and is_swept(space) and (name in user.idle or (user.methods and not named)):
            own = setting in OPTIMIZER_SETTINGS and "optimizers" in user.methods
            advice = (
                "Use it in `optimizers`."
                if own
                else f"Sweep train.{setting}. To pass it on too, write {name}: {{{SAME_AS}: train.{setting}}}."
            )
            message = f"{where}.{name} would have no effect: {user.name} never uses it to train. {advice}"
            yield NoEffect(message, swept=True)


def replaced_by_optimizers(train: Spaces, model: Spaces, where: str, task: str) -> list[NoEffect]:
    """For a task that makes its own."""
    written = [key for key in OPTIMIZER_SETTINGS if (key,) in train and key not in linked(model)]
    return [
        NoEffect(
            f"{where}: {task} makes its own optimisers, so train.{key} will have no effect. "
            "Make it a setting of the class, and use it in `optimizers`.",
            is_swept(train[key,]),
        )
        for key in written
        if train[key,].extremes() != ("constant",)
    ]
