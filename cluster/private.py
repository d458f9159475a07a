"""A Ray of the sweep's own: on loopback, in a folder that goes when it does."""

import contextlib
import logging
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from sweeps.cluster.cleanup import Cleaner
from sweeps.cluster.runner import FIXED_HASHES, ClusterError, environment

MAX_TEMP_PATH = 22  # bytes. Ray's sockets lie some 80 deeper, and a socket's path has 103 on macOS.
STARTS = 4  # on a busy machine Ray's may time out, and it has no setting for the 30 s that it gives a node
_PATIENCE = {"RAY_NUM_REDIS_GET_RETRIES": "60", "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "120"}
_TOKEN_PATH = "RAY_AUTH_TOKEN_PATH"


def token_hint() -> str:
    where = f"is in {os.environ[_TOKEN_PATH]}" if _TOKEN_PATH in os.environ else "`ray get-auth-token` prints"
    return f" (when it asks for a token, paste what {where})"


def set_local_environment() -> None:
    """Ray reads this when it is first imported."""
    for name, value in {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **_PATIENCE}.items():
        os.environ.setdefault(name, value)


def _writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def quiet_home(under: Path | None = None) -> Iterator[dict[str, str]]:
    """Variables for Ray's own processes.

    Ray asks cloud metadata addresses where it is, even with usage statistics off, unless it finds
    this file in its home. Ranks get the user's home back.
    """
    # Only `ray.init` makes the token in public, and it would do so in the home that is about to go.
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    real = Path(os.path.expanduser("~"))  # noqa: PTH111 - Path.home raises for a user who has none
    token, given = real / ".ray" / "auth_token", {"RAY_AUTH_TOKEN", _TOKEN_PATH} & set(os.environ)
    with tempfile.TemporaryDirectory(prefix="sweeps-home-", dir=under) as home, contextlib.ExitStack() as stack:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        if not (given or os.access(token, os.R_OK) or (real.is_absolute() and _writable(token.parent))):
            (token := Path(home, "auth_token")).write_text(secrets.token_hex())
            stack.enter_context(environment({_TOKEN_PATH: str(token)}))
        ensure_token_if_auth_enabled()  # made now, where `ray get-auth-token` looks
        yield {
            **({_TOKEN_PATH: str(token)} if os.access(token, os.R_OK) and not given else {}),
            "HOME": home,
            "SWEEPS_USER_HOME": str(real),
            "RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING": "1",  # or a call's log in the dashboard is an error message
            "PYTHONUSERBASE": site.getuserbase(),
            "GLOO_SOCKET_IFNAME": "lo0" if psutil.MACOS else "lo",
            "NCCL_SOCKET_IFNAME": "lo",
        }


def _new_folder() -> Path:
    wanted = [os.environ.get("RAY_TMPDIR"), tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"]
    for place in filter(None, wanted):
        if len(os.fsencode(Path(place).absolute())) <= MAX_TEMP_PATH and _writable(Path(place)):
            return Path(tempfile.mkdtemp(prefix="ray-", dir=place)).absolute()
    raise ClusterError(
        f"Ray's sockets need a folder with a path of at most {MAX_TEMP_PATH} bytes, and none can be written. "
        "Set RAY_TMPDIR to one."
    )


@contextlib.contextmanager
def _sighup_blocked() -> Iterator[None]:
    """Processes inherit the mask, so a closed terminal leaves them for the driver to stop. Its own signal waits."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def private_ray(dashboard: bool, tick: Callable[[], None], starts: int = STARTS) -> Iterator[str | None]:
    """Its logs are kept only after an error that may be Ray's, which then names them."""
    import ray

    folder = _new_folder()
    with Cleaner(folder) as cleaner, quiet_home(folder) as variables:
        # The dashboard makes a socket in TMPDIR. Ranks get the user's back.
        variables |= FIXED_HASHES | {"SWEEPS_USER_TMPDIR": tempfile.gettempdir(), "TMPDIR": str(folder)}
        try:
            with environment(variables), _sighup_blocked(), cleaner.adopting():
                context = ray.init(
                    "local",
                    resources={"TPU": 0},  # or Ray asks a metadata address about TPUs
                    include_dashboard=dashboard,
                    dashboard_host="127.0.0.1",
                    logging_level=logging.CRITICAL,
                    log_to_driver=False,
                    _temp_dir=str(folder),
                )
        except Exception as error:  # it raises plain exceptions
            ray.shutdown()
            if starts == 1:
                cleaner.keep_folder()
                raise ClusterError(
                    f"Ray did not start, in {STARTS} tries: {' '.join(str(error).split())[:300]} --no-dashboard "
                    f"starts less, and --address in-process nothing. Its logs are in {folder}."
                ) from error
        else:
            try:
                yield context.dashboard_url
            except ray.exceptions.RayError as error:
                cleaner.keep_folder()
                error.add_note(f"Ray's logs are in {folder}.")
                raise
            finally:
                ray.shutdown()
            return
    tick()  # Ctrl-C reaches Ray's processes too
    with private_ray(dashboard, tick, starts - 1) as url:
        yield url
