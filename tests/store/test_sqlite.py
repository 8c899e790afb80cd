"""Torn writes, full files and busy files, for each of the three databases."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from ccs.admin.backups import back_up
from ccs.model.errors import CcsError, Unreachable
from ccs.store import backends, migrations
from ccs.store.database import Database

each_database = pytest.mark.parametrize("name", migrations.names())
ADD = text("INSERT INTO counters VALUES (:name, -1)")
ADDED = text("SELECT substr(name, 1, 5) FROM counters WHERE value = -1 ORDER BY 1")


def add(database, *names):
    """Each fills a page."""
    with database.writing() as connection:
        connection.execute(ADD, [{"name": name.ljust(4000)} for name in names])


def added(database):
    return [row[0].strip() for row in database.rows(ADDED)]


def crashed_copy(home, new_home):
    """The files as a power cut would leave them."""
    copy = new_home(None, "crashed")
    copy.on_network_filesystem = home.on_network_filesystem
    for stale in copy.state.glob("*.sqlite*"):
        stale.unlink()
    for file in home.state.glob("*.sqlite*"):
        shutil.copy(file, copy.state)
    return copy


@each_database
def test_a_torn_last_write_opens_at_the_commit_before(new_home, name):
    database = Database.for_writing(home := new_home(), name)
    log = home.state / f"{name}.sqlite-wal"
    add(database, "kept")
    first = log.stat().st_size
    add(database, "torn1", "torn2")
    whole = log.read_bytes()

    def opened_with(contents):
        copy = crashed_copy(home, new_home)
        (copy.state / log.name).write_bytes(contents)
        with closing(Database.for_writing(copy, name)) as reopened:
            assert reopened.rows(text("PRAGMA integrity_check")) == [("ok",)]
            add(reopened, "next")
            return added(reopened)

    assert opened_with(whole) == ["kept", "next", "torn1", "torn2"]
    for cut in (first + 10, (first + len(whole)) // 2, len(whole) - 1):
        assert opened_with(whole[:cut]) == ["kept", "next"]
        assert opened_with(whole[:cut] + b"\xa5" * 512 + whole[cut + 512 :]) == ["kept", "next"]


@each_database
def test_a_write_that_is_torn_on_nfs_is_rolled_back_even_for_a_reader(new_home, tmp_path, name):
    home = new_home()
    home.on_network_filesystem = True
    Database.for_writing(home, "planning").close()
    database, file = Database.for_writing(home, name), f"{name}.sqlite"
    add(database, "kept")
    size = (home.state / file).stat().st_size
    with database.writing() as connection:
        connection.exec_driver_sql("PRAGMA cache_size = 1")  # So it writes before it commits.
        add(database, *map(str, range(50)))
        copy = crashed_copy(home, new_home)
    assert (copy.state / file).stat().st_size > size

    assert name in back_up(copy, tmp_path).databases
    assert added(Database.for_reading(copy, name)) == ["kept"]


@each_database
def test_a_commit_that_a_reader_has_held_up_stays_refused(new_home, monkeypatch, name):
    monkeypatch.setattr(backends, "_BUSY_SECONDS", 0)
    home = new_home()
    home.on_network_filesystem = True
    database, reader = Database.for_writing(home, name), Database.for_reading(home, name)
    with reader.reading():
        added(reader)
        with pytest.raises(CcsError, match=r"locked\. Nothing was changed"):
            add(database, "no")
    assert added(database) == added(reader) == []


def test_the_log_shrinks_after_a_large_transaction(new_home, monkeypatch):
    monkeypatch.setattr(backends, "_KEPT_JOURNAL_BYTES", 2**20)
    database = Database.for_writing(home := new_home(), "planning")
    add(database, *map(str, range(1000)))
    assert os.path.getsize(f"{home.database}-wal") > 4 * 2**20
    add(database, "small")
    assert os.path.getsize(f"{home.database}-wal") == 2**20


def test_a_reader_cannot_write(new_home):
    home = new_home()
    home.on_network_filesystem = True
    Database.for_writing(home, "planning")
    with pytest.raises(CcsError) as refusal:
        add(Database.for_reading(home, "planning"), "no")
    assert refusal.value.__cause__.orig.sqlite_errorcode == sqlite3.SQLITE_READONLY


@pytest.mark.parametrize(
    ("code", "is_open"),
    [
        (sqlite3.SQLITE_FULL, False),
        (sqlite3.SQLITE_IOERR_WRITE, False),
        (sqlite3.SQLITE_IOERR_FSYNC, True),
        (sqlite3.SQLITE_IOERR_TRUNCATE, True),
    ],
)
def test_a_commit_that_fails_once_it_is_written_is_not_called_refused(tmp_path, code, is_open):
    (cause := sqlite3.OperationalError("disk I/O error")).sqlite_errorcode = code
    failure = backends.Sqlite(tmp_path).failure(DBAPIError("COMMIT", (), cause), writing=True)
    assert isinstance(failure, Unreachable) == is_open == ("Nothing was" not in str(failure))
