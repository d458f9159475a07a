"""One rank: the process where a trial's code runs. It serves attempt after attempt until one fails."""

import faulthandler
import gc
import mmap
import multiprocessing
import os
import signal
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import psutil
import ray

from sweeps.cluster.demand import visible_gpus, widened
from sweeps.cluster.output import OutputFile, read_end
from sweeps.cluster.runner import SharedInputs, next_reports
from sweeps.trainers import position
from sweeps.trainers.attempt import Attempt
from sweeps.trainers.reports import Alert, Checkpoint, Epoch, Failure, Message, Messages, Output, Place, ends_attempt


@dataclass(frozen=True)
class RankProcess:
    node_id: str
    node: str
    ip: str
    pid: int
    gpus: list[str]
    folder: Path  # holds its last position, stacks and output, for when it cannot answer


class AttemptFailed(Exception):
    """Carries a failure and the reports before it, so that the Ray dashboard shows the call as failed."""

    def __init__(self, headline: str, reports: list[Message]) -> None:
        super().__init__(headline, reports)
        self.headline, self.reports = headline, reports

    @override
    def __str__(self) -> str:
        return self.headline


def interface_of(ip: str) -> str | None:
    """Left alone, gloo listens where the host's name leads, which is often loopback."""
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, addresses in interfaces if any(one.address == ip for one in addresses)), None)


class Rank:
    def __init__(self, variables: dict[str, str]) -> None:
        gc.set_threshold(100_000)  # at the default, collecting slows every heavy import
        os.environ.update({"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1", **variables})
        if home := os.environ.get("SWEEPS_USER_HOME"):
            os.environ["HOME"] = home
        if temporary := os.environ.get("SWEEPS_USER_TMPDIR"):
            os.environ["TMPDIR"] = tempfile.tempdir = temporary
        # Under Ray's session folder, which outlasts a killed process and is cleared with the cluster's logs.
        own = ray.get_runtime_context().get_node_id()
        session = next(Path(node["RayletSocketName"]).parent.parent for node in ray.nodes() if node["NodeID"] == own)
        self.folder = Path(tempfile.mkdtemp(prefix="sweeps-rank-", dir=session)).resolve()
        (self.folder / "position").write_bytes(bytes(position.SIZE))
        with (self.folder / "position").open("r+b") as file:
            self.position = position.Position(mmap.mmap(file.fileno(), 0))
        self.position.mark("setup", 0)
        self.stacks = (self.folder / "stacks").open("w")
        faulthandler.enable(self.stacks, all_threads=False)
        faulthandler.register(signal.SIGUSR1, self.stacks)
        self.output = OutputFile(self.folder / "output")
        self.reports: Messages | None = None
        self.under_way = False

    @override
    def __repr__(self) -> str:
        return "sweeps-rank"

    def process(self) -> RankProcess:
        context, gpus = ray.get_runtime_context(), [str(gpu) for gpu in ray.get_gpu_ids()]
        ip = ray.util.get_node_ip_address()
        return RankProcess(context.get_node_id(), socket.gethostname(), ip, os.getpid(), gpus, self.folder)

    def listen(self) -> int:
        """Open the port where ranks on several nodes meet, on the node's address alone: torch would open it on all."""
        ip = ray.util.get_node_ip_address()
        self.listener = socket.create_server((ip, 0), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
        return self.listener.getsockname()[1]

    def take_place(self, rank: int, everyone: list[RankProcess], port: int | None, threads: int) -> None:
        """Set what GPUs this process sees. Nothing may have imported torch or the user's code yet."""
        visible, index = visible_gpus([(w.node_id, w.gpus) for w in everyone], rank)
        os.environ.update(widened(os.environ, everyone[rank].gpus, visible))
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(len(everyone)))
        if port is not None and (interface := interface_of(everyone[rank].ip)):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        import torch

        from sweeps.trainers.devices import keep_freed_memory
        from sweeps.trainers.group import Group

        multiprocessing.set_forkserver_preload(["__main__", "torch"])  # or each worker of a task's Pool imports it
        keep_freed_memory()
        torch.set_num_threads(threads)
        own = everyone[rank]
        place = Place(own.node, own.node_id, own.pid, own.gpus)
        self.first, self.port = everyone[0], port
        self.group = Group(rank, len(everyone), index, place, Group.address if port is None else self.first.ip)

    def unpack(self, shared: SharedInputs) -> None:
        self.program, self.code = shared.program, shared.code.unpack(self.folder / "code")

    def begin(self, attempt: Attempt, name: str) -> list[Message]:
        from sweeps.trainers.run import run
        from sweeps.trainers.worker import Worker

        if self.reports:
            self.reports.close()
        if self.under_way:
            self._mark("was paused or pruned")
        self.attempt, self.name, self.under_way = attempt, name, True
        self._mark("begins")
        self.reports = run(self.program, attempt, Worker(self.code, self.group, self.position, join=self._join))
        return self.advance()

    def advance(self) -> list[Message]:
        assert self.reports
        self.position.renew()  # waiting is not hanging
        self.output.take()  # Ray's own marks
        reports = next_reports(self.attempt, self.reports)
        needed = (report for report in reports if self.group.rank == 0 or not isinstance(report, Checkpoint))
        # Another rank's death may be known before this answer is. The output is then read from the file, so it stays.
        output = Output(read_end(self.output.path) if isinstance(reports[-1], Failure) else self.output.take())
        for line in filter(None, map(self._in_words, reports)):
            self._mark(line)
        self.under_way = not ends_attempt(reports[-1])
        if isinstance(reports[-1], Failure):
            self.output.show(reports[-1].traceback)
            raise AttemptFailed(reports[-1].headline, [output, *needed])
        if not self.under_way:
            self._mark("ends well")
        return [output, *needed]

    def _in_words(self, report: Message) -> str | None:
        match report:
            case Epoch(epoch, _, val):
                return f"epoch {epoch}: val {self.attempt.metric.label} {self.attempt.metric.of(val.scores):.6g}"
            case Alert(_, message):
                return f"warning: {message}"
            case Failure():
                return f"FAILED {report.when}: {report.headline}"
        return None

    def _mark(self, what: str) -> None:
        """In this worker's logs in the Ray dashboard, which all of its trials share."""
        self.output.show(f"===== trial {self.name} {what} =====\n")

    def _join(self, device: Any) -> None:
        """Once in the process's life: making a second process group is not supported."""
        import torch.distributed as dist

        from sweeps.trainers.group import backend

        rank, size = self.group.rank, self.group.size
        if size == 1 or dist.is_initialized():
            return
        store: dist.Store
        if self.port is None:  # one node. A TCPStore would ask the name server about its peer, even on loopback
            store = dist.FileStore(str(self.first.folder / "store"), size)
        else:
            own = self.listener.detach() if rank == 0 else None
            store = dist.TCPStore(self.first.ip, self.port, size, rank == 0, master_listen_fd=own, use_libuv=False)
        device_id = device if device.type == "cuda" else None
        dist.init_process_group(backend(device.type), store=store, rank=rank, world_size=size, device_id=device_id)
