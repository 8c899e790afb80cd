"""Opens the SQLite file so that a commit is durable, and brings its tables up to date."""

import logging
import sqlite3
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from ccs.model.errors import CcsError
from ccs.store.tables import REVISION

_BUSY_SECONDS = 10


def open_for_writing(path: Path, *, on_network_filesystem: bool) -> Connection:
    """There must be one writing connection only: older SQLites can lose commits with two."""
    # A write-ahead log needs shared memory, which network file systems do not have.
    journal = "TRUNCATE" if on_network_filesystem else "WAL"
    pragmas = [f"journal_mode={journal}", "synchronous=FULL"]
    try:
        connection = _connect(path.as_uri(), pragmas, "BEGIN IMMEDIATE")
        with connection.begin():
            _migrate(connection, path)
    except DBAPIError as error:
        raise CcsError(
            f"The store {path} cannot be opened: {error.orig}. Check the disk's space and the "
            "file's owner, or move the file away to start with an empty island."
        ) from error
    return connection


def open_for_reading(path: Path) -> Connection:
    return _connect(f"{path.as_uri()}?mode=ro", [], "BEGIN")


def _connect(uri: str, pragmas: list[str], begin: str) -> Connection:
    def connect() -> sqlite3.Connection:
        # Left to itself, the driver begins no transaction before a SELECT or a change of tables.
        raw = sqlite3.connect(
            uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        for pragma in pragmas:
            raw.execute(f"PRAGMA {pragma}")
        return raw

    engine = create_engine("sqlite://", creator=connect, poolclass=NullPool)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine.connect()


def _migrate(connection: Connection, path: Path) -> None:
    found = "0"
    if inspect(connection).has_table("alembic_version"):
        found = connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
    if found == REVISION:
        return
    if not found.isdecimal() or int(found) > int(REVISION):
        raise CcsError(
            f"The store {path} has format {found}, and this ccs knows formats up to {REVISION}. "
            "Upgrade ccs, or set CCS_HOME to another directory."
        )
    logging.getLogger("alembic").setLevel(logging.WARNING)
    from alembic import command, config  # Slow to load, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "ccs.store:migrations")
    command.upgrade(settings, REVISION)
