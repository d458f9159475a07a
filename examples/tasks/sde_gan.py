"""An SDE-GAN (Kidger et al. 2021), learning dy = 2 (1 - y) dt + dW from y(0) ~ N(-1, 0.3²) over one unit of time."""

import math

import torch
from torch import nn

import sweeps

STEPS, DT = 8, 1 / 8


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class Generator(nn.Module):
    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self, state, hidden):
        super().__init__()
        self.state, self.initial = state, nn.Linear(state, state)
        self.field, self.readout = mlp(state, hidden, 2 * state), nn.Linear(state, 1)

    def f_and_g(self, t, y):
        drift, diffusion = self.field(y).chunk(2, dim=1)
        return drift, 2 * diffusion.sigmoid()

    def forward(self, noise, bm=None):
        """Paths `[items, time]`, from `noise: [items, state]`."""
        times = torch.arange(STEPS + 1) * DT
        path = sweeps.sdeint(self, self.initial(noise), times, bm, method="reversible_heun", dt=DT)
        return self.readout(path).squeeze(2).T


class Critic(nn.Module):
    """A neural CDE, driven by the time and the path, in Euler steps."""

    def __init__(self, hidden, state=8):
        super().__init__()
        self.initial, self.field = mlp(1, hidden, state), mlp(state + 1, hidden, 2 * state)
        self.readout = nn.Linear(state, 1, bias=False)  # a bias would cancel between real and generated paths

    def forward(self, paths):
        state = self.initial(paths[:, :1])
        for index, change in enumerate(paths.diff(dim=1).split(1, dim=1)):
            by_time, by_path = self.field(nn.functional.pad(state, (1, 0), value=index * DT)).tanh().chunk(2, dim=1)
            state = state + by_time * DT + by_path * change
        return self.readout(state)


class SDEGAN(nn.Module):
    def __init__(self, state=2, hidden=16, lr=2e-3, critic_lr=1e-2, clip=0.2):
        super().__init__()
        self.lr, self.critic_lr, self.clip = lr, critic_lr, clip
        self.generator, self.critic = Generator(state, hidden), Critic(2 * hidden)
        self.average = Generator(state, hidden).requires_grad_(False)  # of the generator, which circles its goal

    def data(self):
        path, decay = [-1 + 0.3 * torch.randn(8192)], math.exp(-2 * DT)
        for _ in range(STEPS):
            path.append(1 + (path[-1] - 1) * decay + ((1 - decay**2) / 4) ** 0.5 * torch.randn(8192))
        paths = torch.stack(path, dim=1)
        return {"train": paths[:4096], "val": paths[4096:6144], "test": paths[6144:]}

    def sample(self, generator, step):
        return generator(step.randn(generator.state), step.brownian(0, 1, DT, generator.state))

    def loss(self, real, step):
        of_real, of_generated = self.critic(torch.cat([real, self.sample(self.generator, step)])).chunk(2)
        return of_real.mean() - of_generated.mean()

    def optimizers(self):
        return [
            torch.optim.Adam(self.generator.parameters(), self.lr, betas=(0.0, 0.99)),
            torch.optim.Adam(self.critic.parameters(), self.critic_lr, betas=(0.0, 0.99), maximize=True),
        ]

    def after_step(self, step):
        for weight in self.critic.parameters():
            weight.clamp_(-self.clip, self.clip)  # which bounds its Lipschitz constant
        for average, weight in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            average.lerp_(weight, max(0.01, 1 / step.number))

    def evaluate(self, batches):
        """The critic's loss says little, so compare the two distributions at each time."""
        pairs = [(real, self.sample(self.average, step)) for real, step in batches]
        real, generated = (torch.cat(part).cpu() for part in zip(*pairs, strict=True))
        return {
            "wasserstein": (real.sort(0).values - generated.sort(0).values).abs().mean(),
            "mean_error": (real.mean(0) - generated.mean(0)).abs().max(),
            "variance_error": (real.var(0) - generated.var(0)).abs().max(),
        }
