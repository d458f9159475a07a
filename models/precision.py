import torch
from torch import nn


def is_double(module: nn.Module) -> bool:
    """Whether it has weights, and all are float64, as under a default dtype that the user has set."""
    return {weight.dtype for weight in module.parameters() if weight.is_floating_point()} == {torch.float64}
