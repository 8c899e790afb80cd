"""Copies a database between an island and a SQLite file, whatever the island runs on."""

import sqlite3
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection, MetaData, delete, func, insert, select

from ccs.config.home import sync
from ccs.model.errors import CcsError
from ccs.store import migrations
from ccs.store.backends import Backend, Postgres, Sqlite
from ccs.store.database import Database
from ccs.store.formats import format_of, looking_into

_ROWS_AT_ONCE = 200  # A row may hold a script and an environment of 1 MiB each.


def open_copy(path: Path, name: str) -> AbstractContextManager[Database]:
    """Open a copy without a write-ahead log, so that the single file holds everything."""
    return closing(Database(Sqlite(path, has_journal=True), name, writable=True))


def copy_out(source: Backend, name: str, path: Path) -> bool:
    """Copy one committed state, in its own format. Return False if there is no database."""
    if isinstance(source, Sqlite):
        return bool(format_of(source)) and _copy_file(source, path)
    # Connect under another application name, so that a change of head does not end the session.
    with looking_into(replace(source, application="ccs backup")) as reading:
        if revision := migrations.current(reading):
            with open_copy(path, name) as copy, copy.writing() as writing:
                migrations.upgrade(writing, name, revision)
                _copy_rows(reading, writing)
        return bool(revision)


def copy_in(path: Path, name: str, target: Backend) -> None:
    """Create a database from a file of the newest format. The file may be moved away."""
    if isinstance(target, Sqlite):
        move_durably(path, target.path)
        return
    with (
        open_copy(path, name) as copy,
        closing(Database(target, name, writable=True)) as database,
        copy.reading() as reading,
        database.writing() as writing,
    ):
        database.migrate()
        for table in _copy_rows(reading, writing).tables.values():
            if (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                writing.execute(select(func.setval(sequence, func.max(serial))))


def move_durably(file: Path, target: Path) -> None:
    sync(file)
    file.replace(target)
    sync(target.parent)


def exists(backend: Backend) -> bool:
    """Tell whether the database, or any part of it, exists."""
    if isinstance(backend, Sqlite):
        return any(file.exists() for file in backend.files)
    return bool(format_of(backend))


def set_aside(backend: Backend, name: str, suffix: str) -> None:
    """Move a database out of the way. It may be damaged, so it is only renamed."""
    if isinstance(backend, Postgres):
        with closing(Database(backend, name, writable=True)) as database, database.writing() as sql:
            sql.exec_driver_sql(
                f"ALTER SCHEMA {backend.schema} RENAME TO {backend.schema}_{suffix}"
            )
        return
    for file in filter(Path.exists, backend.files):
        file.rename(file.with_stem(f"{name}_{suffix}"))


def _copy_file(source: Sqlite, path: Path) -> bool:
    try:
        with (
            closing(sqlite3.connect(source.uri(writing=False), uri=True)) as original,
            closing(sqlite3.connect(path)) as copy,
        ):
            original.backup(copy)
            (verdict,) = copy.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise CcsError(f"{source} cannot be copied: {' '.join(verdict.split())}.")
    return True


def _copy_rows(reading: Connection, writing: Connection) -> MetaData:
    """Copy all rows between databases with the same tables, and return the target's tables."""
    sources, targets = MetaData(), MetaData()
    sources.reflect(reading)
    targets.reflect(writing)
    for table in reversed(targets.sorted_tables):
        writing.execute(delete(table))  # Drop the rows that the migrations inserted.
    for table in targets.sorted_tables:
        query = select(sources.tables[table.name]).execution_options(yield_per=_ROWS_AT_ONCE)
        for rows in reading.execute(query).mappings().partitions():
            writing.execute(insert(table), [dict(row) for row in rows])
    return targets
