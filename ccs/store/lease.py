"""The lease that decides the head: a row in PostgreSQL, whose epoch grows at each takeover.

The epoch fences off old heads: each write transaction first compares it with the epoch under which
its process began. That misses transactions under way at a takeover, so the new head ends the old
head's sessions before it reads anything. A lock on the row would fence as well, but a head that is
stopped while it holds the lock would keep the standby out.

Only the database's clock is read. With SQLite there is one head, and no lease.
"""

import os
from contextlib import closing
from typing import TYPE_CHECKING, Any, Final

from ccs.config.home import Home, write_atomically
from ccs.model.errors import CcsError
from ccs.store.errors import Deposed, NewerFormat

if TYPE_CHECKING:
    from ccs.store.postgres import Connection

LEASE_SECONDS: Final = 6
FENCED_APPLICATION: Final = "ccs"
"""The application name of the sessions that a takeover ends."""

_FORMAT = 1
"""The format of the schema ccs_head. It is read before there is a head that could migrate it."""
# This is sent as one message, so that no pause of the sender can hold its transaction open.
_CREATE = f"""
    SELECT pg_advisory_xact_lock(hashtext('ccs_head'));
    CREATE SCHEMA IF NOT EXISTS ccs_head;
    CREATE TABLE IF NOT EXISTS ccs_head.documents (name text PRIMARY KEY, text text NOT NULL);
    CREATE TABLE IF NOT EXISTS ccs_head.lease AS SELECT
        0::bigint AS epoch, NULL::text AS island, ''::text AS holder, now() AS expires,
        {_FORMAT} AS format
"""
_TAKE = """
    UPDATE ccs_head.lease SET
        epoch = CASE WHEN (holder, epoch) = (%(me)s, %(epoch)s) THEN epoch
                     ELSE greatest(epoch, %(epoch)s) + 1 END,
        island = %(island)s, holder = %(me)s, expires = now() + %(seconds)s * interval '1s'
    WHERE (expires <= now() OR (holder, epoch) = (%(me)s, %(epoch)s))
        AND coalesce(island, %(island)s) = %(island)s
    RETURNING epoch
"""
_RENEW = """
    UPDATE ccs_head.lease SET expires = now() + %(seconds)s * interval '1s'
    WHERE epoch = %(epoch)s RETURNING epoch
"""
_SAVE = """
    INSERT INTO ccs_head.documents
    SELECT %(name)s, %(text)s FROM ccs_head.lease WHERE epoch = %(epoch)s
    ON CONFLICT (name) DO UPDATE SET text = excluded.text RETURNING name
"""
_END_SESSIONS = """
    SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = %(name)s
        AND (SELECT epoch FROM ccs_head.lease) = %(epoch)s
"""


def epoch_of(home: Home) -> int:
    """Return the last epoch in which this home was the head. A manager reads it at start."""
    try:
        return int((home.state / "last-epoch").read_text())
    except FileNotFoundError:
        return 0


def save_epoch(home: Home, epoch: int) -> None:
    write_atomically(home.state / "last-epoch", str(epoch))


class _Session:
    """A connection in autocommit mode, which raises Unreachable while the database is away."""

    def __init__(self, url: str, application: str) -> None:
        self._url = url
        self._application = application
        self._connection: Connection | None = None

    def ask(self, statement: str, **values: object) -> list[tuple[Any, ...]]:
        from ccs.store import postgres

        if self._connection is None or self._connection.closed:
            self._connection = postgres.connect(self._url, self._application)
        try:
            return self._connection.execute(statement, values or None).fetchall()
        except postgres.Error as error:
            raise postgres.unreachable(error) from error

    def prepare(self) -> None:
        if not self.ask("SELECT to_regclass('ccs_head.lease')")[0][0]:
            self.ask(_CREATE)
        if (found := self.ask("SELECT format FROM ccs_head.lease")[0][0]) > _FORMAT:
            raise NewerFormat("head in head.database", found, _FORMAT)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


class Lease(_Session):
    def __init__(self, home: Home, url: str, island: str, least_epoch: int = 0) -> None:
        super().__init__(url, "ccs lease")
        self._home = home
        self._island = island
        self._epoch = max(epoch_of(home), least_epoch)

    def take(self) -> int | None:
        """Take the lease and return its epoch, or None. The last holder keeps its old epoch."""
        self.holder()
        me = f"{os.uname().nodename}:{self._home.path}"
        rows = self.ask(_TAKE, me=me, epoch=self._epoch, island=self._island, seconds=LEASE_SECONDS)
        if not rows:
            return None
        self._epoch = epoch = int(rows[0][0])
        if epoch != epoch_of(self._home):
            while self.ask(_END_SESSIONS, epoch=epoch, name=FENCED_APPLICATION):
                self.renew()
            save_epoch(self._home, epoch)
        return epoch

    def renew(self, seconds: int = LEASE_SECONDS) -> bool:
        """Renew the lease, even after it ran out. Return False if another host has taken it."""
        return bool(self.ask(_RENEW, epoch=self._epoch, seconds=seconds))

    def holder(self) -> str:
        """Return the host and home that took the lease last."""
        self.prepare()
        ((island, holder),) = self.ask("SELECT island, holder FROM ccs_head.lease")
        if island not in (None, self._island):
            raise CcsError(
                f'The database in head.database holds the island "{island}", and this is '
                f'"{self._island}". Write name = "{island}" in the config of each of its heads, '
                "or give this island a database of its own."
            )
        return str(holder)


def is_held(url: str) -> bool:
    """Tell whether any host is the head now."""
    with closing(_Session(url, "ccs lease")) as session:
        session.prepare()
        return bool(session.ask("SELECT expires > now() FROM ccs_head.lease")[0][0])


def load_document(url: str, name: str) -> str | None:
    """Return a text that the heads share, or None if there is none of that name."""
    with closing(_Session(url, "ccs lease")) as session:
        session.prepare()
        rows = session.ask("SELECT text FROM ccs_head.documents WHERE name = %(name)s", name=name)
    return rows[0][0] if rows else None


def save_document(url: str, epoch: int, name: str, text: str) -> None:
    with closing(_Session(url, FENCED_APPLICATION)) as session:
        if not session.ask(_SAVE, epoch=epoch, name=name, text=text):
            raise Deposed
