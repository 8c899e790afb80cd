import pytest

from ccs.config.home import Home
from ccs.model.head import Head
from ccs.model.machine import Island
from ccs.store.lease import Lease
from tests.peers.postgres import running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def new_home(tmp_path):
    def make(url=None, name="a home?#%"):
        home = Home(tmp_path / name)
        home.prepare()
        home.save_island(Island("lab", (), (), head=Head(database=url)))
        return home

    return make


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else None


@pytest.fixture
def home(new_home, url):
    """The head's, on each kind of database."""
    home = new_home(url)
    if url:
        lease = Lease(home, url, "lab")
        lease.take()
        lease.close()
    return home
