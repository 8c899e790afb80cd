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


@pytest.fixture
def new_url(postgres):
    yield postgres.new_database
    postgres.recycle()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    if request.param == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres")
    yield server.new_database()
    server.recycle()


@pytest.fixture
def home(new_home, url):
    """The head's, on each kind of database."""
    home = new_home(url)
    if url:
        lease = Lease(home, url, "lab")
        lease.take()
        lease.close()
    return home
