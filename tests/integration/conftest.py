import pytest

from tests.support.site import throwaway_site
from tests.support.stages import running_cluster


@pytest.fixture(scope="module")
def site():
    with throwaway_site() as site:
        yield site


@pytest.fixture(scope="module")
def bench(request, site, tmp_path_factory):
    """One cluster for a module's tests, with as many control nodes as its CONTROLS lists."""
    controls = len(getattr(request.module, "CONTROLS", ["control-1"]))
    with running_cluster(tmp_path_factory.mktemp("home"), site, controls) as bench:
        yield bench


@pytest.fixture
def api(bench):
    with bench.link.api(bench.record) as api:
        yield api
