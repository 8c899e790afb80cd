"""Looks into a database whatever its format, and changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ccs.config.home import Home
from ccs.model.errors import Unreachable
from ccs.store import migrations
from ccs.store.backends import Backend, Sqlite, backend_of
from ccs.store.errors import NewerFormat


@contextmanager
def looking_into(backend: Backend) -> Iterator[Connection]:
    """Connect read-only, so that the block sees one committed state."""
    try:
        with backend.connect(writing=False) as connection, connection.begin():
            backend.begin(connection, writing=False)
            yield connection
    except DBAPIError as error:
        raise backend.failure(error, writing=False) from error


def format_of(backend: Backend) -> int:
    """Return the database's format number, or 0 if there is no such database."""
    if isinstance(backend, Sqlite) and not backend.path.exists():
        return 0
    with looking_into(backend) as connection:
        return migrations.current(connection)


def refuse_newer(home: Home) -> None:
    """Raise NewerFormat for any database, even one whose daemon starts only on first use."""
    for name in migrations.names():
        backend, known = backend_of(home, name), migrations.newest(name)
        with suppress(Unreachable):
            if (found := format_of(backend)) > known:
                raise NewerFormat(backend, found, known)
