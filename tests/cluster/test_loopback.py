"""A local sweep stays on its machine. strace sees every process, and Ray's C++ as well as its Python."""

import ipaddress
import os
import re
import shutil
import subprocess

import pytest

from tests.sweeping import SMALL_LSTM, SWEEPS, plug_in, write_spec

DNS = 53
_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


def destinations(trace):
    return {(address, int(port)) for port, address in _ADDRESS.findall(trace)}


def outside(found):
    """A resolver on loopback passes its questions on, so it counts as outside."""

    def is_loopback(text):
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    return {(address, port) for address, port in found if port == DNS or not is_loopback(address)}


def test_addresses_outside_are_told_from_loopback():
    trace = """
    7 connect(3, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("192.0.2.1")}, 16) = -1 ENETUNREACH
    7 connect(3, {sa_family=AF_INET, sin_port=htons(53), sin_addr=inet_addr("127.0.0.53")}, 16) = 0
    8 connect(4, {sa_family=AF_INET6, sin6_port=htons(9), inet_pton(AF_INET6, "::ffff:127.0.0.1", &sin6_addr)}, 28) = 0
    8 sendto(4, ""..., 1, 0, {sa_family=AF_INET6, sin6_port=htons(9), inet_pton(AF_INET6, "2001:db8::1", &sin6_addr)}
    """
    assert outside(destinations(trace)) == {("192.0.2.1", 80), ("127.0.0.53", DNS), ("2001:db8::1", 9)}


@pytest.mark.slow
@pytest.mark.cold_start
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_sweep_with_its_dashboard_two_ranks_and_mlflow_connects_only_to_loopback(tmp_path):
    spec = write_spec(tmp_path / "spec.yaml", {"lstm": SMALL_LSTM, "net": plug_in("Healthy")}, resources={"ranks": 2})
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s1", "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    # As a user has it: without the variables that keep the tests themselves quiet.
    variables = {
        name: value for name, value in os.environ.items() if not re.match("RAY_|MLFLOW_|DO_NOT_TRACK|PYTEST_|CI$", name)
    }
    result = subprocess.run(
        [*strace, "-o", tmp_path / "trace", *SWEEPS, "launch", spec, "--out", tmp_path / "sweep"],
        capture_output=True,
        text=True,
        timeout=600,
        env=variables | {"RAY_worker_niceness": "0"},  # or the other tests starve its workers
    )
    assert result.returncode == 0, result.stdout + result.stderr
    found = destinations((tmp_path / "trace").read_text())
    assert len(found) > 5, "the trace has missed Ray's own connections"
    assert outside(found) == set()
