"""Starts a private Ray on loopback, or joins one that is running."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterator

from sweeps.cluster.private import private_ray, set_local_environment, token_hint
from sweeps.cluster.runner import ClusterError, Runner, environment

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the journal is the record; Tune's own is never read
    "TUNE_MAX_PENDING_TRIALS_PG": "4096",  # the driver limits what is under way
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


@contextlib.contextmanager
def connect(address: str | None, dashboard: bool, tick: Callable[[], None]) -> Iterator[Runner]:
    """A Ray that this process has already joined is used as it is, and left running."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        set_local_environment()
    with environment(_ALWAYS):
        import ray

        from sweeps.cluster.tuner import RayRunner

        logging.getLogger("ray").setLevel(logging.CRITICAL)
        if ray.is_initialized():
            yield RayRunner(dashboard=None)
            return
        # Under `uv run`, Ray would upload the working directory, and workers would wait for a second environment to be
        # built. Its variable for this is read on import, which the caller's program may have done.
        ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        with private_ray(dashboard, tick) if address == "local" else _joined(address) as url:
            yield RayRunner(f"http://{url}{token_hint()}" if url else None)


@contextlib.contextmanager
def _joined(address: str) -> Iterator[str | None]:
    import ray

    if "://" in address:
        raise ClusterError(
            f"{address} is not a cluster's own address. Run on a node of the cluster with --address auto "
            "or HOST:PORT, or send the sweep there with `ray job submit`."
        )
    if address != "auto":
        _check_listening(address)
    try:
        context = ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ClusterError(f"Could not join the Ray cluster at {address}: {error}") from error
    try:
        yield context.dashboard_url
    finally:
        ray.shutdown()


def _check_listening(address: str) -> None:
    """Ray itself keeps trying a dead address for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise ClusterError(f"No Ray cluster answers at {address}. Give HOST:PORT of its head, or auto.") from error
