"""A connection to any of the island's databases, which is reopened after a server restart."""

import threading
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from sqlalchemy import Connection, Executable, Result
from sqlalchemy.exc import DBAPIError, IntegrityError

from ccs.config.home import Home
from ccs.model.errors import Unreachable
from ccs.store import migrations
from ccs.store.backends import Backend, backend_of, opened_with_room
from ccs.store.errors import NewerFormat
from ccs.store.rows import Row


class Database:
    """One connection, which threads use in turn. Calls within a transaction join it.

    A failure is a CcsError, except for an IntegrityError, whose meaning only the caller knows.
    """

    def __init__(self, backend: Backend, name: str, *, writable: bool) -> None:
        self._backend = backend
        self._name = name
        self._writable = writable
        self._connection: Connection | None = None
        self._lock = threading.RLock()

    @classmethod
    def for_writing(cls, home: Home, name: str) -> "Database":
        """Open and migrate a database. Only one process may do this, and only once."""
        database = cls(backend_of(home, name), name, writable=True)
        opened_with_room(home, database.migrate)
        return database

    @classmethod
    def for_reading(cls, home: Home, name: str) -> "Database":
        """Open a database to read. Queries raise Unreachable until its writer has migrated it."""
        return cls(backend_of(home, name), name, writable=False)

    def writing(self) -> AbstractContextManager[Connection]:
        """Begin a durable transaction. This raises Deposed if the host is no longer the head."""
        return self._transaction(writing=True)

    def reading(self) -> AbstractContextManager[Connection]:
        """Begin a transaction in which all queries see one committed state."""
        return self._transaction(writing=False)

    def rows(self, query: Executable, **values: object) -> Sequence[Row]:
        """Run one query. It sees one committed state anyway, so no BEGIN is sent."""
        with self._lock:
            if (connection := self._connection) is not None and not connection.in_transaction():
                try:
                    with connection.begin():
                        return _named(connection.execute(query, values))
                except DBAPIError as error:
                    if not error.connection_invalidated:
                        raise self._backend.failure(error, writing=False) from error
            with self.reading() as connection:
                return _named(connection.execute(query, values))

    def migrate(self) -> None:
        with self.writing() as connection:
            if self._is_behind(connection):
                self._backend.create(connection)
                migrations.upgrade(connection, self._name, migrations.newest(self._name))

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[Connection]:
        with self._lock:
            if self._connection is not None and self._connection.in_transaction():
                yield self._connection
                return
            try:
                with ExitStack() as stack:
                    try:
                        connection = stack.enter_context(self._begun(writing))
                    except DBAPIError as error:
                        if not error.connection_invalidated:
                            raise
                        connection = stack.enter_context(self._begun(writing))  # Reconnect once.
                    yield connection
            except IntegrityError:
                raise
            except DBAPIError as error:
                raise self._backend.failure(error, writing=writing) from error

    @contextmanager
    def _begun(self, writing: bool) -> Iterator[Connection]:
        if self._connection is None:
            self._connection = self._connect()
        connection = self._connection
        try:
            with connection.begin():
                self._backend.begin(connection, writing=writing)
                yield connection
        except DBAPIError:
            # A COMMIT that fails may leave SQLite's transaction open. SQLAlchemy takes it for
            # ended, so the next query would commit what was refused.
            if not connection.invalidated:
                connection.dialect.do_rollback(connection.connection)
            raise

    def _connect(self) -> Connection:
        connection = self._backend.connect(writing=self._writable)
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            with connection.begin():
                if not self._writable and self._is_behind(connection):
                    raise Unreachable("The island is starting. Try again in a moment.")
            on_failure.pop_all()
        return connection

    def _is_behind(self, connection: Connection) -> bool:
        found, newest = migrations.current(connection), migrations.newest(self._name)
        if found > newest:
            raise NewerFormat(self._backend, found, newest)
        return found < newest


def _named(result: Result[*tuple[Any, ...]]) -> list[Row]:
    """Convert rows to named tuples, whose fields are ten times as fast as SQLAlchemy's."""
    return list(map(_maker(*result.keys()), result.all()))


@cache
def _maker(*columns: str) -> Callable[[Iterable[object]], Row]:
    return partial(tuple.__new__, namedtuple("Row", columns, rename=True))
