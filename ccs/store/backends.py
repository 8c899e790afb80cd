"""What differs between SQLite and PostgreSQL. Either driver is kept from beginning transactions."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ccs.config.home import Home
from ccs.model.errors import CcsError, Unreachable
from ccs.model.machine import Island
from ccs.store.lease import FENCED_APPLICATION, READ_EPOCH, Deposed, epoch_of

_BUSY_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Sqlite:
    """A file. It must have one writing connection only: older SQLites can lose commits with two."""

    path: Path
    on_network_filesystem: bool = False

    def __str__(self) -> str:
        return str(self.path)

    def connect(self, *, writing: bool) -> Connection:
        def connect() -> sqlite3.Connection:
            raw = sqlite3.connect(
                self.path.as_uri() + ("" if writing else "?mode=ro"),
                uri=True,
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            if writing:
                # A write-ahead log needs shared memory, which network file systems do not have.
                journal = "TRUNCATE" if self.on_network_filesystem else "WAL"
                for pragma in (f"journal_mode={journal}", "synchronous=FULL", "foreign_keys=ON"):
                    raw.execute(f"PRAGMA {pragma}")
            return raw

        return create_engine("sqlite://", creator=connect, poolclass=NullPool).connect()

    def begin(self, connection: Connection, *, writing: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    def create(self, connection: Connection) -> None:
        """Connecting has made the file."""

    def failure(self, error: DBAPIError, *, writing: bool) -> CcsError:
        if not writing:
            return Unreachable(f"The island's store cannot be read: {error.orig}.")
        return CcsError(
            f"The island cannot write to {self.path}: {error.orig}. Nothing was changed. Check "
            "the disk's space and the file's owner. `ccs admin restore` replaces a damaged file."
        )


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
            # A plan that was cached while a table was small would scan it once for each row.
            raw.execute("SET plan_cache_mode = force_custom_plan")
            # What is acknowledged must be on disk. Every other setting waits for at least that.
            raw.execute(
                "SELECT set_config('synchronous_commit', 'on', false) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
            return raw

        url = "postgresql+psycopg://"
        engine = create_engine(url, creator=connect, poolclass=NullPool, use_native_hstore=False)
        return engine.connect()

    def begin(self, connection: Connection, *, writing: bool) -> None:
        if not writing:
            connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return
        connection.exec_driver_sql("BEGIN")
        if connection.exec_driver_sql(READ_EPOCH).scalar_one() != self.epoch:
            raise Deposed

    def create(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {self.schema}")

    def failure(self, error: DBAPIError, *, writing: bool) -> CcsError:
        from ccs.store import postgres

        failure = postgres.unreachable(error.orig or error)
        # Without an answer to a COMMIT, nobody knows whether it happened.
        return failure if error.connection_invalidated or not writing else CcsError(str(failure))


Backend = Sqlite | Postgres


def backend_of(home: Home, name: str) -> Backend:
    return backend_for(home, home.island(), name)


def backend_for(home: Home, island: Island, name: str) -> Backend:
    if url := island.head.database:
        return Postgres(url, f"ccs_{name}", epoch_of(home))
    return Sqlite(home.state / f"{name}.sqlite", home.on_network_filesystem)
