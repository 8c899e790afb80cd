"""What differs between SQLite and PostgreSQL. Either driver is kept from beginning transactions."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ccs.config.home import Home
from ccs.model.errors import CcsError, Unreachable
from ccs.model.machine import Island
from ccs.store.errors import Deposed, Unwritable
from ccs.store.lease import FENCED_APPLICATION, epoch_of

T = TypeVar("T")

_BUSY_SECONDS = 10
_OPEN_RETRIES = 8
_KEPT_JOURNAL_BYTES = 16 * 2**20
"""Without this limit, SQLite's log would stay as large as its largest transaction ever."""
_DAMAGED = "`ccs admin restore --replace` sets a damaged file aside, and brings a backup back."
_REMEDIES = {
    sqlite3.SQLITE_FULL: "Make room on that disk, and try again.",
    sqlite3.SQLITE_BUSY: "Another process holds the file, perhaps for a backup. Try again.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}
_LAST_STEPS = (
    sqlite3.SQLITE_IOERR_FSYNC,
    sqlite3.SQLITE_IOERR_DIR_FSYNC,
    sqlite3.SQLITE_IOERR_TRUNCATE,
)
"""A commit that fails with these codes is fully written, and may count at the next open."""


@dataclass(frozen=True, slots=True)
class Sqlite:
    """A SQLite file. Only one connection may write: older SQLites can lose commits with two."""

    path: Path
    has_journal: bool = False
    """Use a rollback journal. A write-ahead log needs shared memory, which NFS cannot give."""

    def __str__(self) -> str:
        return str(self.path)

    @property
    def files(self) -> list[Path]:
        """The database's files. A log left beside another database would corrupt it."""
        return [Path(f"{self.path}{tail}") for tail in ("-wal", "-shm", "-journal", "")]

    def uri(self, *, writing: bool) -> str:
        """Return the URI. Even a reader needs write access to undo a journal after a crash."""
        mode = "rwc" if writing else "rw" if self.has_journal else "ro"
        return f"{self.path.as_uri()}?mode={mode}"

    def connect(self, *, writing: bool) -> Connection:
        for_writing = (
            "journal_mode=TRUNCATE" if self.has_journal else "journal_mode=WAL",
            f"journal_size_limit={_KEPT_JOURNAL_BYTES}",
            "synchronous=FULL",
        )

        def connect() -> sqlite3.Connection:
            raw = sqlite3.connect(
                self.uri(writing=writing),
                uri=True,
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            for pragma in for_writing if writing else ["query_only=ON"]:
                raw.execute(f"PRAGMA {pragma}")
            return raw

        return create_engine("sqlite://", creator=connect, poolclass=NullPool).connect()

    def begin(self, connection: Connection, *, writing: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    def create(self, connection: Connection) -> None:
        """Do nothing, since connecting has created the file."""

    def failure(self, error: DBAPIError, *, writing: bool) -> CcsError:
        code = getattr(error.orig, "sqlite_errorcode", 0)
        kind = code & 0xFF  # Drop the extended part of the code.
        remedy = _REMEDIES.get(kind, "Check the disk's space and quota, and the file's owner.")
        if not writing:
            return Unreachable(f"The island cannot read {self.path}: {error.orig}. {remedy}")
        cause = f"The island cannot write to {self.path}: {error.orig}."
        if code in _LAST_STEPS:
            return Unreachable(f"{cause} The change may have been stored. {remedy}")
        return Unwritable(f"{cause} Nothing was changed. {remedy}")


@dataclass(frozen=True, slots=True)
class Postgres:
    """A schema in the island's database."""

    url: str
    schema: str
    epoch: int
    application: str = FENCED_APPLICATION

    def __str__(self) -> str:
        return f"{self.schema} in head.database"

    def connect(self, *, writing: bool) -> Connection:
        from ccs.store import postgres

        def connect() -> postgres.Connection:
            raw = postgres.connect(self.url, self.application)
            raw.execute(f"SET search_path = {self.schema}")
            if writing:  # The previous session may still be committing, so wait for it.
                raw.execute(self._take_turn)
            return raw

        url = "postgresql+psycopg://"
        engine = create_engine(url, creator=connect, poolclass=NullPool, use_native_hstore=False)
        return engine.connect()

    def begin(self, connection: Connection, *, writing: bool) -> None:
        if not writing:
            connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return
        connection.exec_driver_sql("BEGIN")
        if not connection.exec_driver_sql(self._take_turn).all():
            raise Deposed

    def create(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {self.schema}")

    def failure(self, error: DBAPIError, *, writing: bool) -> CcsError:
        from ccs.store import postgres

        failure = postgres.unreachable(error.orig or error)
        # Without an answer to a COMMIT, nobody knows whether it happened.
        is_open = error.connection_invalidated or postgres.is_passing(error.orig)
        return failure if is_open or not writing else Unwritable(str(failure))

    @property
    def _take_turn(self) -> str:
        """SQL that waits for an earlier writer. A deposed head gets no row, and takes no lock."""
        return (
            f"SELECT pg_advisory_xact_lock(hashtext('{self.schema}')) "
            f"FROM ccs_head.lease WHERE epoch = {self.epoch}"
        )


Backend = Sqlite | Postgres


def opened_with_room(home: Home, use: Callable[[], T]) -> T:
    """Call `use`, which opens a database, and draw on the home's reserve if the disk is full.

    SQLite needs room even to read, and a job that fills the disk soon takes what the reserve gives
    up. Each new try therefore follows at once on giving up some more.
    """
    for _ in range(_OPEN_RETRIES):
        try:
            return use()
        except CcsError as error:
            code = getattr(getattr(error.__cause__, "orig", None), "sqlite_errorcode", 0)
            if code & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
        home.make_room()
    return use()


def backend_of(home: Home, name: str) -> Backend:
    return backend_for(home, home.island(), name)


def backend_for(home: Home, island: Island, name: str) -> Backend:
    if url := island.head.database:
        return Postgres(url, f"ccs_{name}", epoch_of(home))
    return Sqlite(home.state / f"{name}.sqlite", home.on_network_filesystem)
