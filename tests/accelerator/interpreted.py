"""Lets Triton's interpreter run kernels on the simulated device. It needs TRITON_INTERPRET=1 and simulated.py."""

import torch
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

run_on_host = GridExecutor.__call__


def launch(executor, *args, **kwargs):
    hosts = [getattr(argument, "host", argument) for argument in args]
    if torch.sim.capturing:  # our kernels write only to tensors that were made for them, so nothing need be undone
        return torch.sim.capturing.record(run_on_host, (executor, *hosts), kwargs, [])
    return run_on_host(executor, *hosts, **kwargs)


GridExecutor.__call__ = launch

create_masked_load = InterpreterBuilder.create_masked_load


def load_with_boolean_mask(builder, pointers, mask, *args):
    """Triton 3.9's interpreter broadcasts a comparison of scalars as integers, which its own load then rejects."""
    mask.data = mask.data.astype(bool)
    return create_masked_load(builder, pointers, mask, *args)


InterpreterBuilder.create_masked_load = load_with_boolean_mask
