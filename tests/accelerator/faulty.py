"""Plug-ins that fail in ways that users have reported. Those of the device need simulated.py."""

import os
import time
from pathlib import Path

import torch
import torchsde
from torch import nn

BAD_PARAM = "cuDNN error: CUDNN_STATUS_BAD_PARAM"


class Healthy(nn.Module):
    def __init__(self, shape, layers=1, hidden=8, marker=None, salt=0):
        super().__init__()
        self.shape, self.marker, self.steps = shape, marker, 0
        self.lstm = nn.LSTM(shape.inputs, hidden, layers, batch_first=True)
        self.head = nn.Linear(hidden, shape.horizon * shape.targets)

    def forward(self, past):
        self.steps += self.training
        features = self.lstm(past, self.first_state(past))[0][:, -1]
        if self.training:
            features = self.anywhere(features)
            if past.device.type != "cpu":
                features = self.on_device(features)
        return self.head(features).view(-1, self.shape.horizon, self.shape.targets)

    def first_state(self, past):
        return None

    def anywhere(self, features):
        return features

    def on_device(self, features):
        return features

    def first_time(self):
        """Across processes."""
        fresh = not Path(self.marker).exists()
        Path(self.marker).touch()
        return fresh


def fail_in_backward(tensor, message):
    tensor.register_hook(lambda _: torch.sim.raise_later(RuntimeError(message)))
    return tensor


class BadParam(Healthy):
    def on_device(self, features):
        return fail_in_backward(features, BAD_PARAM) if torch.backends.cudnn.enabled else features


class Unspoken(Healthy):
    def on_device(self, features):
        return fail_in_backward(features, "shape '[280, 1]' is invalid for input of size 19600")


class ZeroGradients(Healthy):
    def on_device(self, features):
        if torch.backends.cudnn.enabled:
            features.register_hook(torch.zeros_like)
        return features


class SlightlyWrong(Healthy):
    def on_device(self, features):
        features.register_hook(lambda grad: grad * 1.01)
        return features


class InfiniteWhenBatched(Healthy):
    def on_device(self, features):
        if len(features) > 1:
            features.register_hook(lambda grad: grad + torch.inf)
        return features


class BadIndex(Healthy):
    def anywhere(self, features):
        try:
            return features + features[:, 99]
        except IndexError:
            if features.device.type == "cpu":
                raise
        raise RuntimeError("cuDNN error: CUDNN_STATUS_MAPPING_ERROR")


class StateOnHost(Healthy):
    def first_state(self, past):
        return (torch.zeros(self.lstm.num_layers, len(past), self.lstm.hidden_size),) * 2


class BugAtStep40(Healthy):
    def anywhere(self, features):
        return features * (1 // (self.steps - 40) * 0 + 1)


class BadParamOnOneRank(Healthy):
    def anywhere(self, features):
        if self.steps == 5 and torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
            raise RuntimeError(BAD_PARAM)
        return features


class FailsOnce(Healthy):
    def on_device(self, features):
        if self.steps == 5 and self.first_time():
            raise RuntimeError("CUDA error: unspecified launch failure")
        return features


class OutOfMemory(Healthy):
    def on_device(self, features):
        if len(features) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return features


class Greedy(Healthy):
    """It holds that many GiB, which it never touches. On a share of a GPU, it waits for another in `meeting`."""

    def __init__(self, shape, size, meeting=None):
        super().__init__(shape)
        self.size, self.meeting = int(size * 2**30), meeting

    def on_device(self, features):
        if self.meeting and torch.sim.fraction < 1:
            Path(self.meeting, str(self.size)).touch()
            while len(list(Path(self.meeting).iterdir())) < 2:
                time.sleep(0.05)
        torch.empty(self.size, dtype=torch.uint8, device=features.device)
        return features


class Aborts(Healthy):
    def on_device(self, features):
        if self.steps == 4 and torch.backends.cudnn.enabled:
            os.abort()
        return features


class Diverges(Healthy):
    def anywhere(self, features):
        return features * torch.inf if self.steps >= 3 else features


class Hangs(Healthy):
    def anywhere(self, features):
        if self.steps == 3 and int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
            if self.marker:
                Path(self.marker).touch()
            time.sleep(600)
        return features


class KilledOnce(Healthy):
    def anywhere(self, features):
        if self.steps == 30 and self.first_time():
            os.kill(os.getpid(), 9)
        return features


class Slow(Healthy):
    def anywhere(self, features):
        time.sleep(0.02)
        return features


class RefersToItself(Healthy):
    def __init__(self, shape):
        super().__init__(shape)
        self.later = lambda: self


class NamesItsInterface(Healthy):
    def anywhere(self, features):
        print("gloo on", os.environ.get("GLOO_SOCKET_IFNAME"))
        return features


class Chatty(Healthy):
    def anywhere(self, features):
        scale = features.abs().max().item()
        offset = torch.ones(features.shape[1]).to(features.device)
        return features.cpu().to(features.device) / (1 + scale) + offset


class _LogsItsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, state):
        return state.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.cpu().to(grad.device)  # the copy in the backward pass


class CopiesInBackward(nn.Module):
    """A neural SDE with a state of 32, solved in 100 steps."""

    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, shape):
        super().__init__()
        self.shape = shape
        self.encoder, self.drift = nn.Linear(shape.lookback * shape.inputs, 32), nn.Linear(32, 32)
        self.head = nn.Linear(32, shape.horizon * shape.targets)

    def f(self, t, y):
        return _LogsItsGradient.apply(self.drift(y).tanh())

    def g(self, t, y):
        return 0.1 * y.sigmoid()

    def forward(self, past):
        times = torch.tensor([0.0, 100 / 128])
        end = torchsde.sdeint(self, self.encoder(past.flatten(1)), times, method="euler", dt=1 / 128)[-1]
        return self.head(end).view(-1, self.shape.horizon, self.shape.targets)
