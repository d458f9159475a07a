"""Lets a distributed script run on the trial's device, beside other trials."""

import os
import re
from typing import Any

import torch
import torch.distributed as dist

from sweeps.trainers.scripts.inside.link import RANK_VARIABLE, Link
from sweeps.trainers.scripts.inside.patching import wrap


def install(link: Link, device: torch.device) -> None:
    given = {name: os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT") if name in os.environ}
    # Ranks that the script starts itself have a fixed port, at which they would meet another trial's.
    meeting = given if "TORCHELASTIC_RUN_ID" in os.environ else {"MASTER_PORT": str(link.orders.port)}

    def join(original: Any, backend: Any = None, init_method: str | None = None, *args: Any, **kwargs: Any) -> None:
        os.environ.update(meeting)
        init_method = init_method and re.sub(r"^(tcp://.*:)\d+", rf"\g<1>{meeting['MASTER_PORT']}", init_method)
        if device.type != "cuda":
            backend = "gloo"
            kwargs.pop("device_id", None)
        original(backend, init_method, *args, **kwargs)
        os.environ[RANK_VARIABLE] = str(dist.get_rank())

    def on_any_device(original: Any, own: Any, module: Any, device_ids: Any = None, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("output_device", None)
        original(own, module, None, *([None, *args[1:]] if args else []), **kwargs)

    if dist.is_available():
        wrap(dist, "init_process_group", join)
        if device.type != "cuda":
            wrap(torch.nn.parallel.DistributedDataParallel, "__init__", on_any_device)
