"""Tasks like those in public reports of failures on a GPU alone. Most fail on the device of flawed.py."""

import torch
import torchsde
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

SECRET = "no script needs this line"


class Sequences(nn.Module):
    """Classifies sequences of 9 steps with 5 features."""

    def data(self):
        return {split: TensorDataset(torch.randn(18, 9, 5), torch.randint(3, (18,))) for split in ("train", "val")}

    def loss(self, batch, step=None):
        return F.cross_entropy(self(batch[0]), batch[1])


class Encoder(nn.Module):
    def __init__(self, kind, hidden, layers):
        super().__init__()
        self.project, self.rnn = nn.Linear(5, 13), kind(13, hidden, layers, batch_first=True)

    def forward(self, x):
        return self.rnn(self.project(x))[0][:, -1]


class Classifier(Sequences):
    def __init__(self, hidden=8, layers=1, cell="LSTM"):
        super().__init__()
        self.encoder = Encoder(getattr(nn, cell), hidden, layers)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(hidden, 3))

    def forward(self, x):
        return self.head(self.encoder(x))


class SelectsRows(Sequences):
    def __init__(self):
        super().__init__()
        self.score, self.attend, self.head = nn.Linear(5, 37), nn.Softmax(dim=-1), nn.Linear(37, 3)

    def forward(self, x):
        chosen = x[torch.arange(len(x), device=x.device), x[..., 0].argmax(1)]
        return self.head(self.attend(self.score(chosen)))


class Wide(Sequences):
    def __init__(self, width, gain=1.0):
        super().__init__()
        self.gain, self.body = (
            gain,
            nn.Sequential(nn.Flatten(), nn.Linear(45, width), nn.Softsign(), nn.Linear(width, 3)),
        )

    def forward(self, x):
        return self.body(x * self.gain)


class Gate(nn.Module):
    """The user's own, with a fault of its own."""

    def __init__(self, width):
        super().__init__()
        self.width, self.mix = width, nn.Linear(width, width)

    def forward(self, x):
        return self.mix(x) * torch.ones(self.width)


class Gated(Sequences):
    def __init__(self):
        super().__init__()
        self.gate, self.head = Gate(5), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.gate(x).mean(1))


class Drift(nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 4)

    def f(self, t, y):
        scale = y.detach().cpu().abs().max()  # the copy to the host
        return self.net(y).tanh() / (1 + scale)

    def g(self, t, y):
        return 0.1 * y.sigmoid()


class LatentSDE(Sequences):
    def __init__(self):
        super().__init__()
        self.encoder, self.sde, self.head = nn.Linear(45, 4), Drift(), nn.Linear(4, 3)

    def forward(self, x):
        times = torch.tensor([0.0, 1.0])
        return self.head(
            torchsde.sdeint_adjoint(self.sde, self.encoder(x.flatten(1)), times, method="euler", dt=0.25)[-1]
        )


class Calls:
    count = 0


class CountsInAHelper(Classifier):
    """A plain bug, which rests on state that no checkpoint holds."""

    def __init__(self):
        super().__init__()
        self.calls = Calls()

    def forward(self, x):
        self.calls.count += self.training
        return super().forward(x) * (1 // (self.calls.count - 5) * 0 + 1)
