"""A latent SDE (Li et al. 2020), fitted to noisy sightings of a damped, randomly kicked oscillator."""

import torch
from torch import nn

import sweeps

SIGHTINGS, DT, NOISE = 17, 1 / 16, 0.1


def mlp(inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))


class Posterior:
    """The SDE for one batch. `h` is the prior's drift, which `logqp` compares `f` with."""

    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self, model, context):
        self.model, self.context = model, context

    def f(self, t, y):
        coming = self.context[min(int(t / DT) + 1, SIGHTINGS - 1)]
        return self.model.posterior(torch.cat([y, coming], dim=1))

    def h(self, t, y):
        return self.model.prior(y)

    def g(self, t, y):
        return self.model.log_diffusion.exp().expand_as(y)


class LatentSDE(nn.Module):
    def __init__(self, latent=3, hidden=32, backprop="direct", anneal=0.3):
        super().__init__()
        self.latent, self.backprop, self.anneal = latent, backprop, anneal
        self.encoder, self.initial = nn.GRU(1, hidden), nn.Linear(hidden, 2 * latent)
        self.posterior, self.prior = mlp(latent + hidden, hidden, latent), mlp(latent, hidden, latent)
        self.log_diffusion, self.readout = nn.Parameter(torch.full((latent,), -1.0)), nn.Linear(latent, 1)

    def data(self):
        place, speed, path = torch.randn(1024), torch.randn(1024), []
        for _ in range(SIGHTINGS):
            path.append(place + NOISE * torch.randn(1024))
            speed = speed - (9 * place + speed) * DT + DT**0.5 * torch.randn(1024)
            place = place + speed * DT
        paths = torch.stack(path, dim=1).unsqueeze(2)
        return {"train": paths[:512], "val": paths[512:768], "test": paths[768:]}

    def loss(self, batch, step):
        seen = batch.transpose(0, 1)  # [time, items, 1]
        context = self.encoder(seen.flip(0))[0].flip(0)  # at each time, a summary of what is still to come
        mean, log_deviation = self.initial(context[0]).chunk(2, dim=1)
        y0 = mean + log_deviation.exp() * step.randn(self.latent)
        times = torch.arange(SIGHTINGS) * DT  # on the host, where the solver compares them
        bm = step.brownian(0, times[-1], DT, self.latent + 1)  # `logqp` adds a channel
        path, path_kl = sweeps.sdeint(
            Posterior(self, context), y0, times, bm, "reversible_heun", DT, logqp=True, backprop=self.backprop
        )

        fit = torch.distributions.Normal(self.readout(path), NOISE, validate_args=False).log_prob(seen).sum(0).mean()
        initial_kl = (mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation
        kl = initial_kl.sum(1).mean() + path_kl.sum(0).mean()
        return {"loss": min(1.0, step.progress / self.anneal) * kl - fit, "elbo": fit - kl, "kl": kl}
