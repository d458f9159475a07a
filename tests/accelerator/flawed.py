"""The simulated device, with faults in torch's own modules that users have reported of real ones.

Each needs an odd size, so that no other model in the process meets it. It needs only torch.
"""

import os

import simulated  # noqa: F401
import torch
from torch import nn

BAD_PARAM = "cuDNN error: CUDNN_STATUS_BAD_PARAM"
ILLEGAL_ACCESS = str(torch.sim.cuda_error("an illegal memory access was encountered"))
BAD_CARD = "90"


def in_backward(kind, when, hook):
    """`hook` gets the gradient of the module's first output, on the device."""
    sound = kind.forward

    def forward(self, *args, **kwargs):
        result = sound(self, *args, **kwargs)
        output = result[0] if isinstance(result, tuple) else result
        if torch.is_tensor(output) and not output.is_cpu and output.requires_grad and when(self, args[0]):
            output.register_hook(hook)
        return result

    kind.forward = forward


def raising(message):
    return lambda _: torch.sim.raise_later(RuntimeError(message))


def cudnn_with(*sizes):
    return lambda rnn, _: (rnn.input_size, rnn.hidden_size, rnn.num_layers) == sizes and torch.backends.cudnn.enabled


def on_the_bad_card(rnn, _):
    return rnn.hidden_size == 19 and os.environ.get("CUDA_VISIBLE_DEVICES") == BAD_CARD


if not hasattr(torch.sim, "flawed"):
    torch.sim.flawed = True
    in_backward(nn.LSTM, cudnn_with(13, 70, 3), raising(BAD_PARAM))
    in_backward(nn.LSTM, cudnn_with(13, 23, 1), torch.zeros_like)
    in_backward(nn.LSTM, on_the_bad_card, torch.zeros_like)
    in_backward(nn.GRU, lambda gru, x: gru.hidden_size == 29 and x.shape[1] > 4, raising(ILLEGAL_ACCESS))
    in_backward(nn.Softmax, lambda _, x: x.shape[-1] == 37 and len(x) > 1, lambda grad: grad + torch.inf)
    in_backward(nn.Linear, lambda layer, _: layer.out_features == 41, lambda grad: grad * 1.01)
    in_backward(nn.Linear, lambda layer, x: layer.out_features == 43 and x.max() > 1e3, raising(BAD_PARAM))
