"""The audit trail. Entries are never deleted."""

import contextlib
import itertools
from collections.abc import Sequence

from sqlalchemy import insert, select, update

from ccs.model.access import Caller
from ccs.model.errors import CcsError
from ccs.model.time import MINUTE, Instant
from ccs.store.access.tables import audit
from ccs.store.database import Database
from ccs.store.errors import Unwritable
from ccs.store.rows import Row

DONE = "done"
_MOST_CHARACTERS = 500
_DENIALS_PERIOD = 10 * MINUTE
_MOST_DENIALS = 1_000
_URGENT = ("Cancel", "Withdraw")
"""An operator needs these calls to stop a job that fills the disk, so they may be audited late."""


class AuditTrail:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._period = 0
        self._denied: set[tuple[str, str]] = set()
        self._late: dict[int, dict[str, object]] = {}
        """Entries that wait for disk space, under negative ids."""
        self._late_ids = itertools.count(-1, -1)

    def add(
        self, at: Instant, user: str, via: str, action: str, details: str, outcome: str = ""
    ) -> int:
        row = {"at": at, "user": user, "via": via, "action": action, "outcome": outcome}
        row["details"] = _fit(details)
        try:
            with self._database.writing() as connection:
                added = connection.execute(insert(audit), row)
        except Unwritable:
            if action not in _URGENT or outcome:
                raise
            self._late[id := next(self._late_ids)] = row
            return id
        assert added.inserted_primary_key is not None
        return int(added.inserted_primary_key.id)

    def catch_up(self) -> None:
        if concluded := {id: row for id, row in self._late.items() if row["outcome"]}:
            with self._database.writing() as connection:
                connection.execute(insert(audit), list(concluded.values()))
            for id in concluded:
                del self._late[id]

    def add_denial(self, at: Instant, caller: Caller, action: str, why: str) -> None:
        """Record a denial, without its private details. Anybody can cause one, so few are kept."""
        if self._period != at // _DENIALS_PERIOD:
            self._period, self._denied = at // _DENIALS_PERIOD, set()
        if (caller.user, action) not in self._denied and len(self._denied) < _MOST_DENIALS:
            self._denied.add((caller.user, action))
            with contextlib.suppress(CcsError):
                self.add(at, caller.user, caller.via, action, "denied", why)

    def conclude(self, id: int, outcome: str) -> None:
        if id in self._late:
            self._late[id]["outcome"] = _fit(outcome)
            return
        with self._database.writing() as connection:
            connection.execute(update(audit).where(audit.c.id == id).values(outcome=_fit(outcome)))

    def newest(self, *, since: Instant, user: str, before_id: int, limit: int) -> Sequence[Row]:
        query = select(audit).where(audit.c.at >= since).order_by(audit.c.id.desc()).limit(limit)
        if user:
            query = query.where(audit.c.user == user)
        return self._database.rows(query.where(audit.c.id < before_id) if before_id else query)


def _fit(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
