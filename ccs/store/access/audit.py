"""The audit trail. Entries are never deleted."""

from collections.abc import Sequence

from sqlalchemy import insert, select, update

from ccs.model.time import Instant
from ccs.store.access.tables import audit
from ccs.store.database import Database
from ccs.store.rows import Row

DONE = "done"
_MOST_CHARACTERS = 500


class Trail:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, at: Instant, user: str, via: str, action: str, details: str, outcome: str = ""
    ) -> int:
        row = {"at": at, "user": user, "via": via, "action": action, "outcome": outcome}
        with self._database.writing() as connection:
            added = connection.execute(insert(audit), row | {"details": _fit(details)})
        assert added.inserted_primary_key is not None
        return int(added.inserted_primary_key.id)

    def conclude(self, id: int, outcome: str) -> None:
        with self._database.writing() as connection:
            connection.execute(update(audit).where(audit.c.id == id).values(outcome=_fit(outcome)))

    def newest(self, *, since: Instant, user: str, before_id: int, limit: int) -> Sequence[Row]:
        query = select(audit).where(audit.c.at >= since).order_by(audit.c.id.desc()).limit(limit)
        if user:
            query = query.where(audit.c.user == user)
        return self._database.rows(query.where(audit.c.id < before_id) if before_id else query)


def _fit(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
