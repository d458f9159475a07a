"""A latent SDE, fitted to noisy damped oscillations by its evidence lower bound. It only prints its score."""

import argparse

import torch
from torch import nn

import sweeps

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--latent-size", type=int, default=4)
parser.add_argument("--backprop", choices=["direct", "checkpoint", "adjoint"], default="direct")
parser.add_argument("--epochs", type=int, default=6)
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
TIMES, NOISE = torch.linspace(0, 1, 11), 0.1


def field(size):
    return nn.Sequential(nn.Linear(size, 32), nn.Tanh(), nn.Linear(32, size))


class LatentSDE(nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, size):
        super().__init__()
        self.encoder, self.start = nn.GRU(1, 32), nn.Linear(32, 2 * size)
        self.posterior, self.prior, self.decoder = field(size), field(size), nn.Linear(size, 1)
        self.diffusion = nn.Parameter(torch.full((size,), -1.5))

    def f(self, t, y):
        return self.posterior(y)

    def h(self, t, y):
        return self.prior(y)

    def g(self, t, y):
        return self.diffusion.sigmoid().expand_as(y)

    def forward(self, series):
        """The negative bound, for series of [time, batch, 1]."""
        mean, log_std = self.start(self.encoder(series.flip(0))[1][0]).chunk(2, dim=1)
        first = mean + log_std.exp() * torch.randn_like(mean)
        states, drift_kl = sweeps.sdeint(self, first, TIMES, dt=0.1, method="euler", logqp=True, backprop=args.backprop)
        misfit = ((self.decoder(states) - series) / NOISE).square().sum((0, 2)) / 2
        start_kl = (((2 * log_std).exp() + mean.square() - 1) / 2 - log_std).sum(1)
        return (misfit + start_kl + drift_kl.sum(0)).mean()


def oscillations(count):
    times, size, phase = TIMES[:, None, None], torch.randn(count, 1), 6.3 * torch.rand(count, 1)
    return size * (-times).exp() * (5 * times + phase).cos() + NOISE * torch.randn(len(TIMES), count, 1)


train, val = oscillations(1024).to(device), oscillations(256).to(device)
model = LatentSDE(args.latent_size).to(device)
optimizer = torch.optim.Adam(model.parameters(), args.lr)
for epoch in range(args.epochs):
    for batch in train.split(64, dim=1):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
    with torch.no_grad():
        print(f"epoch {epoch + 1}: val loss {model(val).item():.3f}")
torch.save(model.state_dict(), "latent_sde.pt")
