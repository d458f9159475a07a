"""A forecaster's block: an LSTM, an SDE or a plug-in."""

import dataclasses
import difflib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

from sweeps.errors import InputError, nearest
from sweeps.models.sde.solvers import choose_solver
from sweeps.models.settings import FAMILIES, SDESettings, Values
from sweeps.spec.blocks import Block, Coordinates, TrainingBlock
from sweeps.spec.outline import ClassOutline, outline
from sweeps.spec.settings import (
    NoEffect,
    Spaces,
    checked,
    defaults,
    fields,
    is_swept,
    read_spaces,
    read_train,
    spaces_in_lists,
    under,
)
from sweeps.spec.space import Choice
from sweeps.trainers.config import Config
from sweeps.trainers.forecasting.records import ModelConfig
from sweeps.trainers.settings import TrainSettings

_COUPLED = ("model.solver", "model.sde_type", "model.noise", "model.backprop", "model.engine")
_FIXED_STEPS = "The solver takes fixed steps: set `steps`."
_ADJOINT = "Set `backprop: adjoint`, which goes back with the same steps."
# The arguments of torchsde's `sdeint` and `sdeint_adjoint`, and what stands for each here.
_TORCHSDE = {
    "method": "Set `solver`.",
    "dt": "Set `steps` and `time_step`.",
    **dict.fromkeys(("adaptive", "rtol", "atol", "dt_min"), _FIXED_STEPS),
    **dict.fromkeys(("adjoint", "adjoint_method", "adjoint_adaptive", "adjoint_rtol", "adjoint_atol"), _ADJOINT),
}


@dataclass(frozen=True, kw_only=True)
class ForecastBlock(TrainingBlock):
    family: Any
    parameters: tuple[str, ...] = ()  # those that the user's class is known to take

    @override
    def defaults(self) -> dict[str, Values]:
        return super().defaults() | {"model": defaults(FAMILIES.get(self.family))}

    @override
    def config(self, at: Coordinates) -> Config:
        config, kind = super().config(at), FAMILIES.get(self.family)
        values, settings = config["model"], {}
        if kind:
            built = kind(**{name: checked(kind, name, values.pop(name)) for name in fields(kind) if name in values})
            settings = vars(_spelt_out(built) if isinstance(built, SDESettings) else built)
        options = values | {name: value for name, value in settings.items() if name in self.parameters}
        return ModelConfig(self.family, settings, options, self.source).config(config.sections)

    @override
    def key(self, config: Config) -> str:
        """Without the settings that make no difference to it."""
        settings = self.defaults()["model"] | config["model"]  # a stored trial lacks any that is newer than it
        unread = {
            "brownian": ("noise", "diagonal"),
            "linear_start": ("linear", False),
            "season": ("scale_windows", False),
        }
        idle = {name for name, (key, value) in unread.items() if settings.get(key) == value} - {
            *config.details["options"]
        }
        return super().key(config.replacing("model", {name: v for name, v in settings.items() if name not in idle}))


def _spelt_out(settings: SDESettings) -> SDESettings:
    if settings.dynamics and not (settings.noise and settings.sde_type):
        return settings  # only the built module can say
    noise = settings.noise or "diagonal"
    solver, sde_type = choose_solver(settings.solver, settings.sde_type, noise)
    return dataclasses.replace(settings, noise=noise, solver=solver, sde_type=sde_type)


def read_block(name: str, written: Values, shared_train: Values, code: Path, stored: bool) -> ForecastBlock:
    where = f"models.{name}"
    train = read_train(shared_train, written, where, stored)
    family = "plugin" if "class" in written else written.pop("type", "sde" if "dynamics" in written else name)
    if "class" not in written and str(family) not in FAMILIES:
        raise InputError(
            f'{where}: there is no model type "{family}". {nearest(family, FAMILIES)} Set type: lstm or type: sde, '
            'class: "file.py:Class" for your own forecaster, or task: "file.py:Class" for any other model.'
        )
    key = "class" if family == "plugin" else "dynamics"
    source = written.pop(key) if family == "plugin" else written.get(key) if family == "sde" else None
    user = None
    if source is not None or family == "plugin":
        with under(f"{where}.{key}: "):
            user = outline(str(code / source) if isinstance(source, str) else repr(source))
    if user and family == "plugin":
        user = dataclasses.replace(user, parameters=user.parameters[1:])  # the first is `shape`
    if user and family == "sde":
        if "method" in written and "solver" not in written and "method" not in (*user.parameters, *user.inherited):
            written["solver"] = written.pop("method")  # torchsde's word for it
        for attribute, literal in user.literals.items():
            setting = attribute.replace("noise_type", "noise")
            if written.setdefault(setting, literal) != literal:
                raise InputError(f'{where}.{setting}: the dynamics have {attribute} "{literal}". Leave {setting} out.')
    spaces = read_spaces(FAMILIES.get(family), written, where, user, stored)
    ineffective = spaces_in_lists(written, where) + (_swallowed(spaces, user, family, where) if user else [])
    sections, parameters = {"train": train, "model": spaces}, tuple(user.parameters if user else ())
    block = ForecastBlock(name, sections, source, ineffective, family=family, parameters=parameters)
    _check_some_combination_works(block)
    return block


def _swallowed(spaces: Spaces, user: ClassOutline, family: str, where: str) -> list[NoEffect]:
    """Settings that were probably meant for the solver or for training, and that **kwargs would take unseen."""
    ours, found = fields(FAMILIES.get(family)), []
    for (name, *_), space in spaces.items():
        if name in (*ours, *user.parameters, *user.inherited) or (user.open_ended and name in user.words):
            continue
        close = difflib.get_close_matches(name, ours, n=1, cutoff=0.75)
        advice = f'Did you mean "{close[0]}"?' if close else None
        if family == "sde" and name in _TORCHSDE:
            advice = _TORCHSDE[name]
        elif name in fields(TrainSettings):
            advice = "Training's settings go under `train`."
        if advice:
            message = f"{where}.{name} goes only to {user.name}, whose file never names it. {advice}"
            found.append(NoEffect(message, is_swept(space)))
    return found


def _check_some_combination_works(block: Block) -> None:
    coupled = {
        name: space.coordinates()
        for name, space in block.axes.items()
        if name in _COUPLED and isinstance(space, Choice)
    }
    first = None
    for chosen in itertools.product(*coupled.values()):
        try:
            block.config(block.centre() | dict(zip(coupled, chosen, strict=True)))
        except ValueError as error:
            first = first or error
        else:
            return
    raise InputError(f"models.{block.name}.{first}")
