"""Ordinary PyTorch. Each body maps `[rows, 3]` to the same, inside a task, a plug-in or an SDE's dynamics."""

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Plain(nn.Module):
    def __init__(self, sizes=None):
        super().__init__()
        self.first = nn.Linear(3, 3)

    def forward(self, x):
        return self.first(x).tanh()


class Unfreezes(Plain):
    """It does so at one moment, once `first` has moved, and a resumed trial must remember that."""

    def __init__(self, sizes=None):
        super().__init__()
        self.late, self.done = nn.Linear(3, 3).requires_grad_(False), False
        nn.init.zeros_(self.late.bias)
        nn.init.zeros_(self.first.bias)

    def forward(self, x):
        if self.training and not self.done and self.first.bias.detach().cpu().any():
            self.done = True
            self.late.requires_grad_(True)
        return self.late(super().forward(x))


class StaysFrozen(Plain):
    def __init__(self, sizes=None):
        super().__init__()
        self.frozen = nn.Linear(3, 3).requires_grad_(False)

    def forward(self, x):
        return self.frozen(super().forward(x))


class UsesUpAList(Plain):
    def __init__(self, sizes):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(3, sizes[-1]), nn.Linear(sizes.pop(), 3))


class Normalised(Plain):
    def __init__(self, sizes=None):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(3, 3, bias=False), nn.BatchNorm1d(3))


class Lazy(Plain):
    def __init__(self, sizes=None):
        super().__init__()
        self.first = nn.LazyLinear(3)


class Sparse(Plain):
    def __init__(self, sizes=None):
        super().__init__()
        self.table = nn.Embedding(4, 3, sparse=True)

    def forward(self, x):
        return super().forward(x) + self.table((x[:, 0] > 0).long())


class Tied(Plain):
    def __init__(self, sizes=None):
        super().__init__()
        self.second = nn.Linear(3, 3)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(super().forward(x))


class ExtraState(Plain):
    """It changes its array in place, to follow its own weights."""

    def __init__(self, sizes=None):
        super().__init__()
        self.seen = np.zeros(2)

    def forward(self, x):
        if self.training:
            self.seen[0] = max(self.seen[0], self.first.weight.detach().cpu().abs().sum().item())
        return super().forward(x) + float(self.seen[0]) / 10

    def get_extra_state(self):
        return {"seen": self.seen, "version": np.int64(1)}

    def set_extra_state(self, state):
        assert isinstance(state["version"], np.int64)
        self.seen = state["seen"]


class Checkpointed(Plain):
    def __init__(self, sizes=None):
        super().__init__()
        self.shared = nn.Linear(3, 3)

    def forward(self, x):
        x = super().forward(x)
        for _ in range(2):
            x = checkpoint(self.shared, x, use_reentrant=True) if x.requires_grad else self.shared(x)
        return x


class Task(nn.Module):
    def __init__(self, body="Plain", sizes=None):
        super().__init__()
        self.body = globals()[body](sizes)

    def data(self, split):
        x = torch.randn(90, 3)
        return list(zip(x, x.sin(), strict=True))[
            {"train": slice(49), "val": slice(49, 70), "test": slice(70, 90)}[split]
        ]

    def loss(self, batch, step):
        return nn.functional.mse_loss(self.body(batch[0]), batch[1])


class PlugIn(nn.Module):
    def __init__(self, shape, body="Plain", sizes=None):
        super().__init__()
        self.shape, self.body, self.head = shape, globals()[body](sizes), nn.Linear(3, shape.horizon * shape.targets)

    def forward(self, past):
        return self.head(self.body(past[:, -3:, 0])).view(-1, self.shape.horizon, self.shape.targets)


class Dynamics(nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, body="Plain", sizes=None):
        super().__init__()
        self.body = globals()[body](sizes)

    def f(self, t, y):
        return self.body(y)

    def g(self, t, y):
        return 0.3 * y.sigmoid()


class Joint(nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, body="Plain", sizes=None):
        super().__init__()
        self.body = globals()[body](sizes)

    def f_and_g(self, t, y):
        return self.body(y), 0.3 * y.sigmoid()


class TakesAnything(nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, **options):
        super().__init__()
        self.scale = options.get("scale", 1.0)

    def f(self, t, y):
        return -self.scale * y

    def g(self, t, y):
        return 0.3 * y.sigmoid()
