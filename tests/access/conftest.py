import pytest

from tests.access.site import Site


@pytest.fixture(scope="module")
def site(start_module_island):
    site = Site(start_module_island)
    with site.clients:
        yield site
