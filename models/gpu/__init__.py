"""Triton kernels for GPUs. Only the modules in this folder import Triton, and only when a trial tries them."""

import os

import torch

# The solve keeps its weights and their gradients in registers, and past these sizes they do not fit.
MAX_STATE, MAX_WIDTH = 16, 64


def fits(state: int, hidden: int) -> bool:
    return state <= MAX_STATE and hidden <= MAX_WIDTH


def applies(device: torch.device) -> bool:
    """Triton's interpreter, which runs a kernel in NumPy, stands in on any accelerator."""
    return device.type == "cuda" or (device.type != "cpu" and os.environ.get("TRITON_INTERPRET") == "1")
