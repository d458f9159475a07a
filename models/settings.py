"""Every model's settings. This module imports no torch, so a spec is checked in an instant."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sweeps.models.sde.solvers import Backprop, NoiseType, SDEType, SolverName, choose_solver, fused_obstacle

Values = dict[str, Any]  # settings by name, as a spec has them; a user's class may take any JSON


def setting(default: Any, doc: str, **bounds: float) -> Any:
    """A dataclass field with its documentation, and bounds named `ge`, `gt`, `le` or `lt`."""
    return field(default=default, metadata={"description": doc, **bounds})


@dataclass(frozen=True)
class FrameSettings:
    subtract_last: bool = setting(True, "Subtract each target's last value, and add it back to the forecast.")
    show_last: bool = setting(False, "With `subtract_last`, let the model see the last value too.")
    scale_windows: bool = setting(False, "Measure each target in the deviation of its own look-back.")
    season: int = setting(
        0, "With `scale_windows`, start from the value this many steps before, and measure in such changes.", ge=0
    )
    multiplicative: bool = setting(False, "Forecast on a log scale, where the inputs known ahead multiply a target.")
    mask: bool = setting(False, "Mark the steps before a series began, in place of repeating its first row.")
    mlp: int = setting(0, "Units in an MLP from each target's whole look-back to its forecast; 0 for none.", ge=0)
    linear: bool = setting(True, "Add a linear path from the look-back to the forecast.")
    linear_start: Literal["ridge", "zero"] = setting("ridge", "The linear path's first weights.")
    volatility: bool = setting(False, "Scale the forecast's spread by how rough the look-back was.")
    calendar: bool = setting(True, "Let the network see the calendar inputs.")
    patch: int = setting(8, "Time steps joined into one LSTM input.", ge=1)
    patch_calendar: Literal["each", "last"] = setting("each", "Which of a patch's steps show their calendar.")
    cuda_graphs: bool = setting(False, "Replay each training step as a CUDA graph.")


@dataclass(frozen=True)
class LSTMSettings(FrameSettings):
    layers: int = setting(2, "Stacked LSTM layers.", ge=1)
    hidden: int = setting(32, "Units in each layer.", ge=1)
    dropout: float = setting(0.0, "Dropout after each layer.", ge=0, lt=1)
    head: Literal["gaussian", "quantiles"] = setting("gaussian", "The form of its forecast distribution.")


@dataclass(frozen=True)
class SDESettings(FrameSettings):
    encoder: int = setting(32, "Units in the LSTM that encodes the look-back.", ge=1)
    state: int = setting(8, "Size of the latent state.", ge=1)
    hidden: int = setting(32, "Hidden units in the drift; 0 makes it one tanh layer.", ge=0)
    noise: NoiseType | None = setting(None, "The diffusion's form. Default: diagonal.")
    brownian: int = setting(4, "Brownian motions, for additive and general noise.", ge=1)
    sde_type: SDEType | None = setting(None, "The stochastic integral. Default: the solver's, else ito.")
    solver: SolverName | None = setting(None, "Default: the first in the table that fits.")
    backprop: Backprop = setting("direct", "Through the solver, the same from checkpoints, or by the adjoint SDE.")
    steps: int = setting(1, "Solver steps per observation.", ge=1)
    paths: int = setting(8, "Paths sampled per window in training.", ge=2)
    eval_paths: int = setting(32, "Paths sampled per window in validation and test.", ge=4)
    time_step: float | None = setting(None, "SDE time per typical gap. Default: 1 / horizon.", gt=0)
    engine: Literal["auto", "torchsde", "fused"] = setting("auto", "`torchsde` is the loop of `sweeps.sdeint`.")
    dynamics: str | None = setting(None, "`file.py:Class` of your own torchsde module.")

    def __post_init__(self) -> None:
        noise = self.noise or "diagonal"
        if noise == "scalar" and not self.dynamics:
            raise ValueError('noise: "scalar" is for your own dynamics. Use "general" with brownian: 1.')
        solver, _ = choose_solver(self.solver, self.sde_type, noise)
        obstacle = fused_obstacle(solver, noise, self.backprop, self.dynamics)
        if self.engine == "fused" and obstacle:
            raise ValueError(f'engine: "fused" {obstacle}. Change that, or set engine to "auto".')


FAMILIES: dict[str, type[FrameSettings]] = {"lstm": LSTMSettings, "sde": SDESettings}
