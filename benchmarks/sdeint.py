"""`sweeps.sdeint` on a researcher's own module: Euler's method, forward and backward, on torch's default threads.

Each ratio is against torchsde's default call, which draws its own noise, unless its row says "same noise".
"""

import importlib.util
import math
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
import torchsde

import sweeps
from benchmarks.memory import peak_above_idle
from benchmarks.sde_models import Latent, Plain, with_diffrax
from benchmarks.solvers import DrawnBrownian
from benchmarks.timing import arguments, seconds
from sweeps.trainers.devices import keep_freed_memory

MODELS: dict[str, Callable[..., Any]] = {
    "small": partial(Plain, 64, 4, 32),
    "larger": partial(Plain, 256, 8, 64),
    "Lorenz": Latent,
}


def gradients(solve: Callable[..., Any], sde: Any, **options: Any) -> torch.Tensor:
    """y0's."""
    found = solve(sde, sde.y0, sde.ts, dt=sde.dt, method="euler", logqp=sde.logqp, **options)
    loss = found[0].square().mean() + found[1].sum(0).mean() if sde.logqp else found.square().mean()
    return torch.autograd.grad(loss, [sde.y0, *sde.parameters()])[0]


def speeds(name: str, device: str, rounds: int) -> None:
    torch.manual_seed(0)
    sde = MODELS[name]().to(device)
    steps, (rows, state) = round(float(sde.ts[-1]) / sde.dt), sde.y0.shape
    increments = torch.randn(steps, rows, state + sde.logqp, device=device) * sde.dt**0.5
    same = {"bm": DrawnBrownian(increments, sde.dt)}
    ours, direct, adjoint = (
        partial(gradients, solve, sde) for solve in (sweeps.sdeint, torchsde.sdeint, torchsde.sdeint_adjoint)
    )
    theirs = {"sdeint": direct, "sdeint_adjoint": adjoint}
    theirs |= {f"{call}, same noise": partial(work, **same) for call, work in theirs.items()}
    rows = {
        "direct": (ours, "sdeint"),
        "direct, same noise": (partial(ours, **same), "sdeint, same noise"),
        "direct, compiled": (partial(ours, compile=True), "sdeint"),
        "checkpoint": (partial(ours, backprop="checkpoint"), "sdeint_adjoint"),
        "checkpoint, compiled": (partial(ours, backprop="checkpoint", compile=True), "sdeint_adjoint"),
        "adjoint": (partial(ours, backprop="adjoint"), "sdeint_adjoint"),
        "adjoint, same noise": (partial(ours, backprop="adjoint", **same), "sdeint_adjoint, same noise"),
    }
    agree(direct(**same), ours(**same), ours(compile=True, **same), ours(backprop="checkpoint", **same))
    agree(adjoint(**same), ours(backprop="adjoint", **same))
    if importlib.util.find_spec("diffrax"):
        agree(direct(**same), with_diffrax(sde, increments, steps)()["y0"], within=1e-2)  # it rounds times otherwise
        rows["diffrax, every step kept"] = with_diffrax(sde, None, steps), "sdeint"
        rows["diffrax, checkpoints"] = with_diffrax(sde, None, math.isqrt(steps)), "sdeint_adjoint"
    works = theirs | {row: work for row, (work, _) in rows.items()}
    turns = [{row: seconds(work) for row, work in works.items()} for _ in range(rounds + 1)][1:]
    for row, (_, against) in rows.items():
        low, middle, high = statistics.quantiles([turn[against] / turn[row] for turn in turns], n=4)
        own, other = (1000 * statistics.median(turn[one] for turn in turns) for one in (row, against))
        print(
            f"| {name} | {row} | {own:.4g} ms | {against} | {other:.4g} ms | {middle:.3g} ({low:.3g} to {high:.3g}) |"
        )


def agree(expected: torch.Tensor, *others: Any, within: float = 1e-4) -> None:
    for other in others:
        difference = np.asarray(other.cpu() if isinstance(other, torch.Tensor) else other) - expected.cpu().numpy()
        if not np.linalg.norm(difference) < within * expected.norm():
            raise SystemExit("The sides do not compute the same gradients.")


def memory(name: str, backprop: str, device: str) -> int:
    """Of 1,000 steps, above a process that has solved a few."""
    gradients(sweeps.sdeint, MODELS[name](steps=8).to(device), backprop=backprop)
    sde = MODELS[name](steps=1000).to(device)
    return peak_above_idle(lambda: gradients(sweeps.sdeint, sde, backprop=backprop), device)


def first_calls(cache: str, device: str) -> list[float]:
    """Seconds for a first solve, one of another length, and those of two more batch sizes."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    models = Plain(64, 4, 32), Plain(64, 4, 32, steps=100), Plain(50, 4, 32), Plain(37, 4, 32)
    return [seconds(partial(gradients, sweeps.sdeint, sde.to(device), compile=True)) for sde in models]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--parts", nargs="+", default=["speed", "memory", "compiling"])
    args = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = args.device
    keep_freed_memory()
    print("| model | ours | time | torchsde's | time | times as fast (quartiles) |\n" + "| --- " * 6 + "|")
    for name in args.models if "speed" in args.parts else ():
        speeds(name, args.device, rounds=3 if name == "Lorenz" else 21)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in args.models if "memory" in args.parts else ():
            peaks = {way: pool.submit(memory, name, way, args.device) for way in ("direct", "checkpoint", "adjoint")}
            print(f"{name}, 1,000 steps:", *(f"{way} {peak.result() / 2**20:.1f} MiB." for way, peak in peaks.items()))
        with tempfile.TemporaryDirectory() as cache:
            for trial in ("first", "next") if "compiling" in args.parts else ():
                times = ", ".join(f"{time:.2f}" for time in pool.submit(first_calls, cache, args.device).result())
                print(f"The {trial} process's first solve, another length, and two more batch sizes: {times} s.")


if __name__ == "__main__":
    main()
