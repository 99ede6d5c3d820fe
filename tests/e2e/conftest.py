import pytest

from tests.support.lab import open_lab


@pytest.fixture
def lab(tmp_path):
    with open_lab(tmp_path) as opened:
        yield opened


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    """For a module whose tests take one cluster through a story, in order, to keep the suite short."""
    with open_lab(tmp_path_factory.mktemp("lab")) as opened:
        yield opened
