"""The variables that a script's process starts with."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from sweeps.trainers.group import Group
from sweeps.trainers.scripts.channel import VARIABLE
from sweeps.trainers.scripts.script import Script, search_path

BOOT = Path(__file__).with_name("boot")
_OF_RANKS = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def variables(channel: Path, port: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _OF_RANKS}
    return inherited | {
        VARIABLE: str(channel),
        "SWEEPS_PACKAGE": str(sys.modules["sweeps"].__path__[0]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(BOOT), os.environ.get("PYTHONPATH")])),
        "PATH": search_path(),
        "PYTHONUNBUFFERED": "1",  # or its scores come too late to prune it
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "WANDB_MODE": "disabled",  # for a Python that ignores PYTHONPATH, and so loads the real one
        "PET_MASTER_PORT": str(port),  # torchrun's default, which two trials would share
    }


def get_required_variables(script: Script, uses_torch: bool) -> dict[str, str]:
    """Return those that its command needs in a new shell, to give the same numbers. PATH is one to prepend."""
    required = {name: os.environ[name] for name in ("PYTHONPATH", "PYTHONHASHSEED") if os.environ.get(name)}
    if uses_torch:
        required["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    if script.command[0] != "${interpreter}":
        required["PATH"] = str(Path(sys.executable).parent)
    return required


@contextlib.contextmanager
def as_under_torchrun(group: Group) -> Iterator[dict[str, str]]:
    """As torchrun does, the first rank's worker keeps the store at which the script's ranks meet."""
    store, port = None, 0
    if group.rank == 0:
        family = socket.AF_INET6 if ":" in group.address else socket.AF_INET
        listener = socket.create_server((group.address, 0), family=family)  # torch would listen on every address
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            group.address, port, is_master=True, master_listen_fd=listener.detach(), use_libuv=False
        )
    nodes = group.gather(group.place.node_id)
    own = nodes[group.rank]
    numbers = {
        "RANK": group.rank,
        "WORLD_SIZE": group.size,
        "LOCAL_RANK": nodes[: group.rank].count(own) if group.device_index is None else group.device_index,
        "LOCAL_WORLD_SIZE": nodes.count(own),
        "GROUP_RANK": list(dict.fromkeys(nodes)).index(own),
        "MASTER_ADDR": group.address,
        "MASTER_PORT": group.first(port),
        "TORCHELASTIC_RUN_ID": "sweeps",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_USE_AGENT_STORE": True,
    }
    yield {name: str(value) for name, value in numbers.items()}
    del store
