import os
import shutil

import pytest

from tests.forking.client import Python


@pytest.fixture
def start():
    processes = []

    def run(*arguments, **options):
        processes.append(Python("-m", "sweeps", *arguments, **options))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    for flag in (
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
        *["no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "table"

    return write
