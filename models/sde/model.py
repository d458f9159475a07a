"""A neural SDE: the look-back sets the initial state and conditions the dynamics; paths are read out."""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn

from sweeps.models.forecaster import Inputs, Shape
from sweeps.models.forecasts import Samples
from sweeps.models.frame import Framed, Ridge, near_zero
from sweeps.models.lstm import LSTMStack
from sweeps.models.noise import Increments, Noise
from sweeps.models.precision import is_double
from sweeps.models.sde import reference
from sweeps.models.sde.field import Diffusion, Drift, Field, Grid
from sweeps.models.sde.fused.engine import FusedEngine
from sweeps.models.sde.solve.terms import Terms
from sweeps.models.sde.solvers import SOLVERS, choose_solver, fused_obstacle
from sweeps.models.settings import SDESettings

MAX_FUSED_WEIGHTS = 500_000  # in one layer of the drift. Past this, torch's own operations are faster on a CPU.


class NeuralSDE(Framed):
    """`dynamics` is the user's torchsde module, in place of the built-in drift and diffusion."""

    reach: Tensor
    draws_noise = True

    def __init__(self, shape: Shape, settings: SDESettings, ridge: Ridge, dynamics: Any = None) -> None:
        super().__init__(shape, settings, ridge, context=settings.encoder)
        self.settings, self.dynamics, self.runs_user_code = settings, dynamics, dynamics is not None
        self.time_step = settings.time_step or 1 / shape.horizon
        self.encoder = LSTMStack(self.patch_size, settings.encoder, layers=1)
        self.initial = near_zero(nn.Linear(settings.encoder, settings.state))
        if dynamics is None:
            self.noise_type = settings.noise or "diagonal"
            self.solver, self.sde_type = choose_solver(settings.solver, settings.sde_type, self.noise_type)
            self.motions = settings.state if self.noise_type == "diagonal" else settings.brownian
            self.drift = Drift(settings.state, settings.hidden, settings.encoder)
            self.diffusion = Diffusion(settings.state, settings.encoder, self.noise_type, self.motions)
        else:
            self.noise_type = dynamics.noise_type
            self.solver, self.sde_type = choose_solver(settings.solver, dynamics.sde_type, self.noise_type)
            for part in self.modules():
                if isinstance(part, nn.Embedding | nn.EmbeddingBag):
                    part.sparse = False  # the adjoint cannot add up sparse gradients, and Adam takes none
            with torch.no_grad():
                self.motions = Terms(dynamics, torch.tensor).motions(0.0, torch.zeros(2, settings.state))

        # The first paths are close to Brownian motion. Scale them to spread as ridge's errors do.
        self.readout = nn.Linear(settings.state, shape.targets, bias=False)
        with torch.no_grad():
            self.readout.weight.mul_(2 / self.readout.weight.norm(dim=1, keepdim=True))
        times = torch.arange(1, shape.horizon + 1).unsqueeze(1) * self.time_step
        self.register_buffer("reach", self.spread / times.sqrt())

        obstacle = fused_obstacle(self.solver, self.noise_type, settings.backprop, settings.dynamics)
        small = settings.state * (settings.hidden or settings.state) <= MAX_FUSED_WEIGHTS
        wanted = settings.engine == "fused" or (settings.engine == "auto" and small)
        self.scheme = None if obstacle or not wanted else SOLVERS[self.solver].scheme  # if the solve is fused
        self.engine = "fused" if self.scheme else "torchsde"
        if self.runs_user_code and is_double(self.encoder):  # the user's file has made that the default
            self.double()  # what came from the ridge is not

    def forward(self, inputs: Inputs, noise: Noise) -> Samples:
        double = self.runs_user_code and is_double(self.encoder)
        samples = super().forward(inputs.double() if double else inputs, noise)
        assert isinstance(samples, Samples)
        return Samples(samples.paths.to(inputs.past.dtype), samples.mirrored)

    def forecast(self, inputs: Inputs, noise: Noise) -> Samples:
        past, window = inputs.past, self.read(inputs)
        context = self.encoder(self.patches(inputs, window), noise)
        centre = self.centre(inputs, window, context).to(past.dtype)
        if self.mlp is not None:
            centre = centre + window.in_units(self.spread * self.mlp(window, inputs)[:, 0])
        paths = self.settings.paths if self.training else 2 * (self.settings.eval_paths // 2)
        with _without_autocast(past.device.type):
            states = self._solve(context.to(past.dtype), inputs.gaps, noise, paths)
            outputs = self.readout.weight @ states.transpose(0, 1).flatten(1)
        by_path = outputs.view(self.shape.targets, self.shape.horizon, paths, -1).permute(2, 3, 1, 0)
        reach = self.widen(self.reach, inputs, window)
        return Samples(torch.addcmul(centre, by_path.contiguous(), reach), mirrored=not self.training)

    def _solve(self, context: Tensor, gaps: Tensor | None, noise: Noise, paths: int) -> Tensor:
        """`[horizon, state, paths * batch]`."""
        horizon, steps = self.shape.horizon, self.settings.steps
        dt = self.time_step / steps
        grid = Grid(horizon, steps, dt if gaps is None else gaps.T.repeat(1, paths) * dt)
        increments = Increments(noise, horizon * steps, self.motions, paths, mirrored=not self.training)
        y0 = _per_path(self.initial(context), paths)
        sde = self._field(context, paths) if self.dynamics is None else self.dynamics
        if self.scheme:
            return FusedEngine(self.scheme, self.kernels).solve(sde, y0, grid, increments)
        return reference.solve(sde, y0, grid, increments, self.solver, self.settings.backprop)

    def _field(self, context: Tensor, paths: int) -> Field:
        drift, diffusion = self.drift, self.diffusion
        return Field(
            self.sde_type,
            self.noise_type,
            drift.inner,
            drift.outer,
            _per_path(nn.functional.linear(context, drift.context, drift.bias), paths),
            diffusion.slope,
            _per_path(nn.functional.linear(context, diffusion.context, diffusion.bias), paths),
        )


def _per_path(values: Tensor, paths: int) -> Tensor:
    """`[batch, n]` to `[paths * batch, n]`."""
    return values.expand(paths, -1, -1).flatten(0, 1)


def _without_autocast(device: str) -> contextlib.AbstractContextManager[Any]:
    """A step's change is too small for half precision, in which an adjoint could not retrace the solve."""
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return contextlib.nullcontext()
