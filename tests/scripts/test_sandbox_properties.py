"""No program changes the project, on any kernel."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.scripts.kit import PROGRAMS, call_on_kernel, describe_tree, losses, spec_of, written
from tests.scripts.programs.file_operations import SHELL
from tests.sweeping import run_sweep

pytestmark = pytest.mark.slow
NAMES = ["small", "large", "new", "out", "out/a", "out/new", ".cache", ".cache/a", "alias", "disk", "disk/a", "src/b"]
FORMS, PROGRAM_KINDS = ["relative", "absolute", "resolved"], ["python", "c", "shell"]
OPERANDS = st.tuples(st.sampled_from(NAMES), st.sampled_from(FORMS))
OPERATIONS = st.tuples(st.sampled_from(PROGRAM_KINDS), st.sampled_from(list(SHELL)), OPERANDS, OPERANDS)
EVERY_OPERATION = [
    (program, operation, (name, form), ("new", "relative"))
    for operation in SHELL
    for program in PROGRAM_KINDS
    for form in FORMS
    for name in ("large", ".cache/a", "disk/a")
]
WRITE_THROUGH_NEW_NAME = [
    step
    for operation in ("link", "symlink", "rename")
    for form in FORMS
    for step in (
        ("c", operation, ("large", form), (operation + form, "relative")),
        ("c", "write", (operation + form, "relative"), ("new", "relative")),
    )
]


def create_project(directory):
    """Its link `disk` leads outside it."""
    for name in ("project/small", "project/out/a", "project/.cache/a", "project/src/b", "other-disk/a"):
        written(directory, "old", name)
    os.truncate(written(directory, "old", "project/large"), 9 << 20)
    (directory / "project/alias").symlink_to("out/a")
    (directory / "project/disk").symlink_to(directory / "other-disk")
    return written(directory, (PROGRAMS / "file_operations.py").read_text(), "project/src/train.py")


@pytest.mark.parametrize("kernel", ["full", "docker", "bare"])
@settings(max_examples=12)
@given(operations=st.lists(OPERATIONS, min_size=8, max_size=40))
@example(operations=EVERY_OPERATION)
@example(operations=WRITE_THROUGH_NEW_NAME)
def test_random_writes_renames_links_and_removals_leave_the_project_as_it_was(kernel, operations):
    with tempfile.TemporaryDirectory() as scratch:
        script = create_project(files := Path(scratch, "files"))
        before = [describe_tree(files / name) for name in ("project", "other-disk")]
        first_write = ("c", "write", ("large", "relative"), ("new", "relative"))
        spec = spec_of(script, args=[str(files / "project"), json.dumps([*operations, first_write])])
        sweep = call_on_kernel(kernel, run_sweep, spec, Path(scratch, "sweep"))
        assert [describe_tree(files / name) for name in ("project", "other-disk")] == before
        if kernel == "bare":
            assert "cannot keep a trial's writes out" in sweep.status()["reason"]
        else:
            assert losses(sweep)[0] > 0
