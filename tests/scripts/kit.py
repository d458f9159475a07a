"""Shorthands for tests that sweep a script. One that does not import torch takes a tenth of a second a trial."""

import errno
import json
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweeps.trainers.scripts.sandbox import write_filter
from tests.sweeping import command, run_sweep

PROGRAMS = Path(__file__).with_name("programs")
SAYS_LOSS = {"printed": {"loss": r"loss (\S+)"}}


def written(folder, text, name="train.py"):
    (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(textwrap.dedent(text))
    return file


def spec_of(script, sections=None, **block):
    search = {"method": "grid", "scheduler": "none", "concurrency": 1} | (sections or {}).get("search", {})
    models = {"net": {"script": str(script), **SAYS_LOSS, **block}}
    return {"metric": "loss", "models": models, **(sections or {}), "search": search}


def swept(tmp_path, text, sections=None, cluster=None, whole=False, **block):
    """The script is written to `work/train.py`."""
    spec = spec_of(written(tmp_path / "work", text), sections, **block)
    return run_sweep(spec, tmp_path / "sweep", cluster=cluster, whole=whole)


def spec_file(tmp_path, text, sections=None, **block):
    return written(tmp_path, json.dumps(spec_of(written(tmp_path / "work", text), sections, **block)), "spec.yaml")


def launched(spec):
    return command("launch", spec, "--out", spec.parent / "sweep", "--address", "in-process")


def trials(sweep):
    return sweep.status()["trials"]


def losses(sweep):
    return [trial["val"] and trial["val"]["loss"] for trial in trials(sweep)]


def output(sweep, trial="0001"):
    return (sweep.path / "trials" / trial / "output.log").read_text()


def result(sweep, trial="0001"):
    """What the script has put into result.json."""
    return json.loads((sweep.files(trial) / "result.json").read_text())


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def describe_tree(directory):
    """Return each entry's mode, modification time, and content or link target."""

    def describe(path):
        content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        return path.lstat().st_mode, path.lstat().st_mtime_ns, content

    return {path: describe(path) for path in (directory, *directory.rglob("*"))}


def call_on_kernel(kernel, function, *arguments, **options):
    """Call it in a thread where the kernel denies `unshare`, as in Docker, or for "bare" `seccomp` too."""
    architecture = write_filter.get_architecture()
    unshare = (272, 97)[architecture.column]
    denied_calls = {"full": [], "docker": [unshare], "bare": [unshare, architecture.seccomp_call]}[kernel]
    program = [(write_filter.BPF_LOAD, 0, 0, 0)]
    for number in denied_calls:
        program += [
            (write_filter.BPF_JEQ, 0, 1, number),
            (write_filter.BPF_RETURN, 0, 0, write_filter.RET_ERRNO | errno.EPERM),
        ]
    program.append((write_filter.BPF_RETURN, 0, 0, write_filter.RET_ALLOW))
    with ThreadPoolExecutor(1) as thread:
        if denied_calls:
            thread.submit(write_filter.install_filter, program, 0).result()
        return thread.submit(function, *arguments, **options).result()
