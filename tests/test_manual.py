"""The manual is true: its tutorials run as they are written, and its reference pages are the code's."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs import reference
from tests.kit import ROOT, simulator

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]


def follow(tutorial, folder):
    """A block that begins with a file's name is saved, `sh` is run, and `text` is part of what that printed."""
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorials" / tutorial).read_text())
    statuses, printed = [], ""
    for language, text in blocks:
        if language == "sh":
            done = subprocess.run(["bash", "-ec", text], cwd=folder, env=variables, capture_output=True, text=True)
            statuses.append(done.returncode)
            printed = done.stdout + done.stderr
            assert done.returncode < 2, printed
        elif language == "text":
            assert all(line in printed for line in text.splitlines()), printed
        else:
            (folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
    return statuses, printed


@pytest.mark.slow
def test_the_tutorial_of_a_script(tmp_path):
    statuses, printed = follow("script.md", tmp_path)
    assert statuses == [0, 0, 0]
    assert (Path(printed.strip()) / "model.pt").exists() and not (tmp_path / "model.pt").exists()


@pytest.mark.slow
def test_the_tutorial_of_a_task(tmp_path):
    assert follow("task.md", tmp_path)[0] == [0, 0]


@pytest.mark.slow
def test_the_tutorial_of_a_table(tmp_path):
    assert follow("table.md", tmp_path)[0] == [0, 0, 0]
    assert (tmp_path / "forecast.csv").read_text().count("harbour") == 14


@pytest.mark.slow
def test_the_tutorial_of_a_failure(tmp_path):
    shutil.copy(simulator(), tmp_path)
    assert follow("gpu-failure.md", tmp_path)[0] == [1, 0]
    again = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path / "bug-report", capture_output=True, text=True)
    assert "cpu: passed" in again.stdout and "same device" in again.stderr


def test_the_reference_pages_are_what_make_docs_writes():
    assert {path.name: path.read_text() for path in reference.pages()} == {
        path.name: text for path, text in reference.pages().items()
    }


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text())
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    assert [
        (path, anchor) for path, anchor in targets if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []
