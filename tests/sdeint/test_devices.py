import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sweeps
from tests.kit import ACCELERATORS
from tests.sdeint.equations import BACKPROPS, Neural, assert_same

pytestmark = pytest.mark.parametrize("device", ACCELERATORS, indirect=True)


class Crossings(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        places = {leaf.device.type for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor)}
        if len(places) > 1 or (places - {"cpu"} and not isinstance(result, torch.Tensor | tuple | list)):
            self.seen.append(func)
        return result


def on(device, backprop, method="srk", dropout=0.0, **options):
    sde = Neural("stratonovich" if method == "reversible_heun" else "ito").to(device)
    sde.drift.append(torch.nn.Dropout(dropout))
    sde.context, y0 = sde.source.to(device), sde.start.to(device)
    torch.manual_seed(3)
    with Crossings() as crossings:
        ys, ratio = sweeps.sdeint(sde, y0, [0, 0.3, 1], dt=0.1, method=method, logqp=True, backprop=backprop, **options)
        gradients = torch.autograd.grad(ys.sum() + ratio.sum(), [y0, sde.context, *sde.parameters()])
    return [tensor.cpu() for tensor in (ys, *gradients)], crossings.seen


@pytest.mark.parametrize(("backprop", "method"), [*((way, "srk") for way in BACKPROPS), ("adjoint", "reversible_heun")])
def test_a_seed_gives_the_cpus_paths_and_gradients_and_the_host_reads_at_most_one_value(device, backprop, method):
    there, crossings = on(device, backprop, method)
    assert_same(there, on("cpu", backprop, method)[0], 1e-9)
    assert crossings == ([] if backprop == "direct" else [torch.ops.aten._local_scalar_dense.default])


def test_checkpoints_repeat_the_devices_dropout(device):
    assert_same(*(on(device, way, "euler", dropout=0.5)[0] for way in ("checkpoint", "direct")))


@pytest.mark.filterwarnings("ignore:.*cannot be compiled")
def test_compiling_for_it_gives_the_same_or_is_left_out(device):
    sde = Neural().to(device)
    sde.context, y0, found = sde.source.to(device), sde.start.to(device), []
    for compile in (True, False):
        torch.manual_seed(0)
        found.append(sweeps.sdeint(sde, y0, [0, 1], dt=0.1, method="euler", compile=compile).cpu())
    assert_same(*found)
