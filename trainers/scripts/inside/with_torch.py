"""What is set up once the script has imported torch."""

import atexit
import contextlib
import importlib.util
import sys
from pathlib import Path

import torch

from sweeps.trainers import devices
from sweeps.trainers.scripts.inside import ranks
from sweeps.trainers.scripts.inside.checkpoints import ResumeGuard, SaveMonitor
from sweeps.trainers.scripts.inside.files import FileMonitor
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.redirect import Redirect
from sweeps.trainers.scripts.inside.watch import Watch
from sweeps.trainers.scripts.script import Script


def install(link: Link, files: FileMonitor) -> None:
    attempt = link.attempt
    for file in attempt.setup:
        _run(Path(file))
    try:
        device = (
            torch.device("cpu") if attempt.device == "cpu" else torch.device(attempt.device, link.orders.device_index)
        )
    except RuntimeError:
        link.refuse("install", f'The script\'s torch has no device "{attempt.device}". Register it in a setup file.')
    if device.type == "cuda" and not torch.version.cuda and not torch.version.hip:
        link.refuse("install", f"The trial was given a GPU, but the script's torch {torch.__version__} has no CUDA.")
    flags = contextlib.ExitStack()
    flags.enter_context(devices.arithmetic(attempt.changes.cudnn_off, attempt.changes.full_precision))
    atexit.register(flags.close)
    # A replay has to take the branches that the run on the GPU took, and a script for ranks expects a card for each.
    ranks_wanted = Script.of(attempt.config).ranks
    redirect = Redirect(device, ranks_wanted if device.type != "cpu" or attempt.until or ranks_wanted > 1 else 0)
    redirect.install()
    ranks.install(link, device)
    atexit.register(lambda: link.report_dependency() if redirect.was_needed else None)
    (watch := Watch(link, device, redirect)).install()
    SaveMonitor(link, files, watch.roots).install()
    ResumeGuard(link).install()
    if Script.of(attempt.config).expects_backward:
        link.channel.expect_backward()


def _run(file: Path) -> None:
    sys.path.append(str(file.parent))
    spec = importlib.util.spec_from_file_location(f"_setup_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
