"""SDEs as researchers write them for torchsde, and the same ones for diffrax."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


def mlp(*sizes: int, activation: type[nn.Module]) -> list[nn.Module]:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    return [part for layer in layers for part in (layer, activation())][:-1]


class Plain(nn.Module):
    """The drift and the diffusion each have one hidden layer."""

    noise_type, sde_type, logqp = "diagonal", "ito", False

    def __init__(self, batch: int, state: int, hidden: int, steps: int = 64) -> None:
        super().__init__()
        self.drift = nn.Sequential(*mlp(state, hidden, state, activation=nn.Tanh))
        self.diffusion = nn.Sequential(*mlp(state, hidden, state, activation=nn.Tanh), nn.Sigmoid())
        self.y0 = nn.Buffer(torch.randn(batch, state, requires_grad=True))
        self.ts, self.dt = torch.linspace(0, steps / 64, 9), 1 / 64

    def f(self, t: Tensor, y: Tensor) -> Tensor:
        return self.drift(y)

    def g(self, t: Tensor, y: Tensor) -> Tensor:
        return self.diffusion(y)

    @staticmethod
    def in_jax(weights: Any, ts: Any, t: Any, y: Any) -> tuple[Any, Any]:
        import jax

        return _layers(weights, "drift", y, jax.nn.tanh), jax.nn.sigmoid(_layers(weights, "diffusion", y, jax.nn.tanh))


class Latent(nn.Module):
    """With the sizes and the form of torchsde's Lorenz example: the drift looks its context up by the time."""

    noise_type, sde_type, logqp = "diagonal", "ito", True

    def __init__(self, batch: int = 1024, steps: int = 200) -> None:
        super().__init__()
        state, context, hidden = 4, 64, 128
        self.posterior = nn.Sequential(*mlp(state + context, hidden, hidden, state, activation=nn.Softplus))
        self.prior = nn.Sequential(*mlp(state, hidden, hidden, state, activation=nn.Softplus))
        self.spreads = nn.ModuleList(
            nn.Sequential(*mlp(1, hidden, 1, activation=nn.Softplus), nn.Sigmoid()) for _ in range(state)
        )
        self.y0, self.context = nn.Parameter(torch.randn(batch, state)), nn.Parameter(torch.randn(100, batch, context))
        self.ts, self.dt = torch.linspace(0, steps / 100, 100), 0.01

    def f(self, t: Tensor, y: Tensor) -> Tensor:
        coming = min(torch.searchsorted(self.ts, t, right=True), len(self.ts) - 1)
        return self.posterior(torch.cat([y, self.context[coming]], dim=1))

    def h(self, t: Tensor, y: Tensor) -> Tensor:
        return self.prior(y)

    def g(self, t: Tensor, y: Tensor) -> Tensor:
        return torch.cat([spread(column) for spread, column in zip(self.spreads, y.split(1, 1), strict=True)], dim=1)

    @staticmethod
    def in_jax(weights: Any, ts: Any, t: Any, y: Any) -> tuple[Any, Any]:
        import jax
        import jax.numpy as jnp

        y, soft = y[:, :-1], jax.nn.softplus
        context = weights["context"][jnp.minimum(jnp.searchsorted(ts, t, side="right"), len(ts) - 1)]
        f, h = _layers(weights, "posterior", jnp.hstack([y, context]), soft), _layers(weights, "prior", y, soft)
        g = jax.nn.sigmoid(jnp.hstack([_layers(weights, f"spreads.{n}", y[:, n : n + 1], soft) for n in range(4)]))
        ratio = (((f - h) / g) ** 2).sum(1, keepdims=True) / 2
        return jnp.hstack([f, ratio]), jnp.hstack([g, jnp.zeros_like(ratio)])


def _layers(weights: Any, name: str, x: Any, activation: Callable[[Any], Any]) -> Any:
    layers = sorted(key.removesuffix("bias") for key in weights if key.startswith(name) and key.endswith("bias"))
    for layer in layers:
        x = (x if layer == layers[0] else activation(x)) @ weights[f"{layer}weight"].T + weights[f"{layer}bias"]
    return x


def with_diffrax(sde: Any, increments: Tensor | None, checkpoints: int) -> Callable[[], Any]:
    """The gradients by name, compiled. It draws its own noise within the call, unless `increments` are given."""
    import diffrax
    import jax
    import jax.numpy as jnp
    import lineax

    weights = {name: jnp.asarray(weight.detach().cpu().numpy()) for name, weight in sde.state_dict().items()}
    ts = jnp.asarray(sde.ts.numpy())
    end, steps = float(ts[-1]), round(float(ts[-1]) / sde.dt)

    def loss(weights: Any, key: Any) -> Any:
        y0 = jnp.pad(weights["y0"], ((0, 0), (0, int(sde.logqp))))
        drawn = jax.random.normal(key, (steps, *y0.shape)) * sde.dt**0.5
        noise = drawn if increments is None else jnp.asarray(increments.cpu().numpy())
        drift = diffrax.ODETerm(lambda t, y, _: sde.in_jax(weights, ts, t, y)[0])
        diffusion = diffrax.ControlTerm(
            lambda t, y, _: lineax.DiagonalLinearOperator(sde.in_jax(weights, ts, t, y)[1]),
            lambda start, _: noise[jnp.round(start / sde.dt).astype(int)],
        )
        options = {"saveat": diffrax.SaveAt(ts=ts), "adjoint": diffrax.RecursiveCheckpointAdjoint(checkpoints)}
        terms = diffrax.MultiTerm(drift, diffusion)
        ys = diffrax.diffeqsolve(terms, diffrax.Euler(), 0.0, end, sde.dt, y0, max_steps=steps + 1, **options).ys
        return (ys[..., :-1] ** 2).mean() + ys[-1, :, -1].mean() if sde.logqp else (ys**2).mean()

    gradient = jax.jit(jax.grad(loss))
    return lambda: jax.block_until_ready(gradient(weights, jax.random.key(0)))
