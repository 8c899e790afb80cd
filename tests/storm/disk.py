"""The planning manager's store: real SQLite in memory, whose commits take time and can fail."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

from greenlet import getcurrent
from sqlalchemy import NullPool, create_engine

from ccs.store.backends import Sqlite
from ccs.store.database import Database
from ccs.store.deferred_cancels import DeferredCancels
from tests.storm.threads import sleep


class Disk:
    def __init__(self, world, on_commit):
        self.world, self.on_commit = world, on_commit
        self.is_full = False
        self.cancels = ""
        self.cancelled = set()
        """All ids that have ever been among the deferred cancels."""
        self._file, _ = _shared()
        self._file.deserialize(_empty_store())
        self._file.disk = self

    def open(self):
        return _database()

    def read(self, query, *values):
        """Behind the back of ccs."""
        return self._file.execute(query, values)

    def commit(self, write_through):
        world, thread = self.world, getcurrent()
        world.step("commit")
        thread.die_if_killed()
        if self.is_full:
            world.seen["disk: refused"] += 1
            raise sqlite3.OperationalError("database or disk is full")
        write_through()
        self.on_commit()
        world.step("committed")
        sleep(world.random.random() * (2 if world.mishap(0.02) else 0.02))


class Cancels(DeferredCancels):
    def __init__(self, disk):
        super().__init__(disk.cancels)
        self._disk = disk

    def _save(self, text):
        getcurrent().die_if_killed()
        self._disk.cancels = text
        for id in Cancels(self._disk).pending.keys() - self._disk.cancelled:
            self._disk.cancelled.add(id)
            self._disk.world.tell("store", f"The cancel of {id} is deferred.")
            self._disk.world.seen["disk: cancel deferred"] += 1


class _File(sqlite3.Connection):
    disk = None

    def commit(self):
        if self.disk and self.in_transaction and self.total_changes != self._changes:
            self.disk.commit(super().commit)
        else:
            super().commit()

    def begin(self):
        self._changes = self.total_changes

    def close(self):
        """It outlives the process, and what was not committed does not."""
        self.rollback()


class _Backend(Sqlite):
    def connect(self, *, writing):
        return _shared()[1].connect()

    def begin(self, connection, *, writing):
        _shared()[0].begin()
        super().begin(connection, writing=writing)


def _database():
    return Database(_Backend(Path("planning.sqlite")), "planning", writable=True)


@cache
def _shared():
    """All seeds share these, since compiling the statements would cost more than a seed does."""
    file = sqlite3.connect(":memory:", isolation_level=None, factory=_File)
    return file, create_engine("sqlite://", creator=lambda: file, poolclass=NullPool)


@cache
def _empty_store():
    with closing(_database()) as database:
        database.migrate()
    return _shared()[0].serialize()
