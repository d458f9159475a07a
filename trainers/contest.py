"""A faster way of doing some work has to earn its place on each device, against the plain way."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Work = Callable[[], Sequence[Tensor]]
ROUNDS = 3


def objection(
    ours: Work, plain: Work, tolerance: float, device: torch.device, timed: bool, fatal: type[Exception] | None = None
) -> str | None:
    """Why not to use `ours`, if anything. Each side's first results are compared, by their relative L2 difference."""
    wanted = plain()  # if this raises, the fault is not ours to hide
    try:
        pairs = zip(ours(), wanted, strict=True)
        errors = torch.stack([(got - right).norm() / right.norm().clamp(min=1e-30) for got, right in pairs]).cpu()
        if not (errors <= tolerance).all():
            return f"its results differ by {errors.max():.1e}"
        own = _seconds(ours, device) if timed else 0.0
    except Exception as error:
        if fatal and isinstance(error, fatal):
            raise
        return f"it raises {type(error).__name__}: {str(error).strip()[:300]}"
    if timed and own > (other := _seconds(plain, device)):
        return f"it is slower, at {1000 * own:.3g} ms against {1000 * other:.3g} ms"
    return None


def _seconds(work: Work, device: torch.device) -> float:
    """The least of a few, since the device may be shared."""
    wait, times = torch.get_device_module(device).synchronize, []
    for _ in range(ROUNDS):
        wait()
        began = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - began)
    return min(times)
