"""Tasks that each use one part of the interface, or misuse it."""

import os
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

SEEN = []  # for a test in this process to read


class Line(nn.Module):
    """y = x0 - 2 x1, with 49 training items."""

    def __init__(self, width=4, salt=0):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, width), nn.Linear(width, 1))

    def data(self, split):
        x = torch.randn(90, 2)
        parts = random_split(TensorDataset(x, x[:, :1] - 2 * x[:, 1:]), [49, 21, 20])
        return parts[("train", "val", "test").index(split)]

    def loss(self, batch, step):
        error = self.net(batch[0]) - batch[1]
        return {"loss": error.square().mean(), "close": (error.abs() < 0.5).float().mean()}


class Talks(Line):
    def data(self, split):
        print(f"reading {Path('notes.txt').read_text()}")
        return None if split == "test" else super().data(split)

    def after_step(self, step):
        if step.number == 2:
            print("<b>step two</b>", file=sys.stderr)
            os.write(1, b"from below Python\n")


class Crashes(Line):
    def after_step(self, step):
        print("about to abort")
        torch.distributed.barrier()  # or rank 0 may be killed before it has printed
        if os.environ["RANK"] == "1":
            os.abort()


class Noisy(Line):
    def loss(self, batch, step):
        noise = step.randn(2) + step.randn((2,)) * step.brownian(0, 1, 0.25, 2)(0.1, 0.9)
        return super().loss((batch[0] + 0.1 * noise, batch[1]), step)


class Jittered(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        x, y = self.items[index]
        return x + 0.1 * (torch.randn(2) + np.random.normal() + random.random()), y


class Augmented(Line):
    def data(self, split):
        return Jittered(super().data(split))


class Watches(Line):
    def loss(self, batch, step):
        SEEN.append((self.training, torch.is_grad_enabled(), step.number, step.progress, batch[0]))
        return super().loss(batch, step) | {"number": step.number}


class Scheduled(Line):
    def optimizers(self):
        self.first = torch.optim.SGD(self.net[0].parameters(), 0.1, momentum=0.5)
        second = torch.optim.Adam(self.net[1].parameters(), 0.05)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(second, "max", factor=0.5, patience=0)
        halving = torch.optim.lr_scheduler.MultiStepLR(self.first, [3, 6], 0.5)
        return [self.first, second, {"scheduler": halving, "interval": "step"}, plateau]

    def loss(self, batch, step):
        return super().loss(batch, step) | {"rate": self.first.param_groups[0]["lr"]}

    def after_step(self, step):
        self.net[0].weight.clamp_(-0.4, 0.4)


class AddsAGroup(Line):
    def __init__(self, forgets=False):
        super().__init__()
        self.forgets = forgets
        self.net[0].requires_grad_(False)

    def optimizers(self):
        self.adam = torch.optim.Adam((weight for weight in self.parameters() if weight.requires_grad), 0.05)
        return [self.adam]

    def after_step(self, step):
        if step.number == 2:
            self.net[0].requires_grad_(True)
            if not self.forgets:
                self.adam.add_param_group({"params": list(self.net[0].parameters()), "lr": 0.01})


class SparseAdam(Line):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(3, 2, sparse=True)

    def optimizers(self):
        return [torch.optim.SparseAdam(self.table.parameters(), 0.1), torch.optim.SGD(self.net.parameters(), 0.1)]

    def loss(self, batch, step):
        return super().loss((batch[0] + self.table((batch[0][:, 0] > 0).long()), batch[1]), step)


class Averaged(Line):
    def __init__(self):
        super().__init__()
        self.average = torch.optim.swa_utils.AveragedModel(self.net)

    def after_step(self, step):
        self.average.update_parameters(self.net)

    def evaluate(self, batches):
        return {"loss": torch.cat([self.average(x) - y for (x, y), _ in batches]).square().mean()}


class CountsEpochs(Line):
    def __init__(self):
        super().__init__()
        self.epochs = 0

    def evaluate(self, batches):
        self.epochs += 1
        return {"epochs": self.epochs, "items": sum(len(x) for (x, _), _ in batches)}


class LearnsFromItsData(Line):
    def data(self, split):
        items = super().data(split)
        if split == "train":
            self.names = {"shift": items[:][0].mean()}
        return items

    def loss(self, batch, step):
        return super().loss((batch[0] + self.names["shift"], batch[1]), step)


class Scaler:
    def fit(self, x):
        self.deviation = x.std().item()


class IsShapedByItsData(Line):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", None)
        self.scaler = Scaler()

    def data(self, split):
        items = super().data(split)
        if split == "train":
            self.mean, self.head, self.net.words = items[:][0].mean(0), nn.Linear(2, 2), ["a", "b"]
            self.scaler.fit(items[:][0])
        return items

    def loss(self, batch, step):
        x = self.head(batch[0] - self.mean) / self.scaler.deviation / len(self.net.words)
        return super().loss((x, batch[1]), step)


class RunningMean(Line):
    def __init__(self):
        super().__init__()
        self.total = 0.0

    def loss(self, batch, step):
        if not self.training:
            return super().loss(batch, step)
        self.total = self.total + torch.ones(())
        return super().loss(batch, step) | {"total": self.total}


class AveragesBesideItsOptimiser(Line):
    """Its score cannot be worked out from one batch."""

    def optimizers(self):
        self.shadow = [self.net[1].bias.detach().clone()]
        return [torch.optim.SGD(self.parameters(), 0.1)]

    def after_step(self, step):
        self.shadow[0].lerp_(self.net[1].bias, 0.1)

    def evaluate(self, batches):
        return {"loss": self.shadow[0] if len(list(batches)) > 1 else torch.nan}


class KeepsAnAverageInAList(Line):
    def __init__(self):
        super().__init__()
        self.kept = [torch.zeros(())]

    def after_step(self, step):
        self.kept = [torch.tensor(float(step.number))]

    def evaluate(self, batches):
        return {"loss": -self.kept[0]}


@dataclass(frozen=True)
class Padded:
    values: torch.Tensor
    lengths: list[int]


class Packs(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 3, 2, batch_first=True)

    def data(self, split):
        return [torch.randn(2 + number % 5, 1) for number in range(60)][{"train": 0, "val": 1, "test": 2}[split] :: 3]

    def collate(self, items):
        items = sorted(items, key=len, reverse=True)
        return {"padded": [Padded(pad_sequence(items, batch_first=True), list(map(len, items)))], "name": "waves"}

    def loss(self, batch, step):
        (padded,) = batch["padded"]
        assert (type(padded.lengths[0]), batch["name"]) == (int, "waves")
        return self.lstm(pack_padded_sequence(padded.values, padded.lengths, batch_first=True))[1][0].square().mean()


class OnDevice(Line):
    """Its `fault` is one that only the device has, or an ordinary bug."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def loss(self, batch, step):
        hidden, there = self.net[0](batch[0]), batch[0].device.type != "cpu"
        if self.training and there and torch.backends.cudnn.enabled:
            if self.fault == "bad_param" and step.number == 6:
                hidden.register_hook(lambda _: torch.sim.raise_later(RuntimeError("CUDNN_STATUS_BAD_PARAM")))
            if self.fault == "zero":
                hidden.register_hook(torch.zeros_like)
        if self.fault == "bug" and step.number == 6:
            hidden = hidden[:, :3]
        if self.fault == "diverges" and step.number == 3:
            hidden = hidden / 0
        return (self.net[1](hidden) - batch[1]).square().mean()

    def after_step(self, step):
        if self.fault == "chatty":
            self.largest = self.net[0].weight.max().item()


class Scripted(Line):
    """Its score is `level`, plus a draw of the seed, plus a little for each step. Each level takes another draw."""

    def __init__(self, level=0.0, luck=0.0, diverges_below=-9.0, pause=0.0):
        super().__init__()
        self.draw, self.pause = torch.randn(10)[round(10 * level) % 10].item(), pause
        self.start, self.diverges = level + luck * self.draw, self.draw < diverges_below

    def loss(self, batch, step):
        time.sleep(self.pause)
        return super().loss(batch, step)["loss"] * (torch.nan if self.diverges else 1)

    def evaluate(self, batches):
        return {"score": self.start + next(batches)[1].number / 1000}


class Tuned(nn.Module):
    def __init__(self, hidden_size, dropout=0.0, schedule=None, net=None, task=None, dynamics=None):
        super().__init__()
        self.line = Line(hidden_size)

    def data(self, split):
        return self.line.data(split)

    def loss(self, batch, step):
        return self.line.loss(batch, step)


class Inherits(Tuned):
    pass


class Misuses(Line):
    def __init__(self, how):
        super().__init__()
        self.how = how
        if how == "unused lazy layer":
            self.spare = nn.LazyLinear(2)

    def data(self, split):
        items = super().data(split)
        wrong = {"loader": DataLoader(items), "columns": (torch.ones(9, 2), torch.ones(9, 1)), "empty": []}
        return None if self.how == "no val" and split == "val" else wrong.get(self.how, items)

    def loss(self, batch, step):
        x, y = batch[0][:, :2], batch[1]
        if self.how == "draws in checkpoint":
            return checkpoint(lambda x: (self.net(x) * step.randn(1)).mean(), x, use_reentrant=False)
        errors = (self.net(x) - y).square()
        return {"per item": errors, "no loss": {"error": errors.mean()}, "pair": (errors.mean(), 1)}.get(
            self.how, errors.mean()
        )

    def optimizers(self):
        if self.how == "layer made late":
            self.extra = nn.Linear(1, 1)
        return {"optimizer": "adam"} if self.how == "optimizers" else None

    def get_extra_state(self):
        return Path() if self.how == "extra state" else None

    def set_extra_state(self, state):
        pass
