from functools import cache

import pytest

from tests.serving.cases import CASES


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """Gives the sweep of a case. Each is run once."""
    return cache(lambda name: CASES[name].launch(tmp_path_factory.mktemp("serving"), whole=True))
