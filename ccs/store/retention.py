"""Deletes old requests with their history. Ids come from a counter, so they are never reused."""

from functools import cache

from sqlalchemy import delete, exists, or_, select

from ccs.model.time import Instant
from ccs.store.database import Database
from ccs.store.reader import UNFINISHED
from ccs.store.tables import attempts, events, labels, notices, requests, submissions

_AT_ONCE = 500
"""The size of a batch. A cycle may have to wait for one batch to be deleted."""


def purge(writable: Database, readable: Database, before: Instant, through: int) -> int:
    """Delete ended requests with no event from `before` on, and none after number `through`.

    An array is deleted only as a whole. Returns how many requests were deleted.
    """
    is_recent = or_(events.c.at >= before, events.c.sequence > through)
    is_needed = or_(
        requests.c.state.in_(UNFINISHED),
        exists().where(events.c.request_id == requests.c.id, is_recent),
    )

    @cache
    def keeps(array_id: int) -> bool:
        query = select(requests.c.id).where(requests.c.array_id == array_id, is_needed)
        return bool(readable.rows(query.limit(1)))

    old = select(requests.c.id, requests.c.array_id).where(requests.c.ended < before, ~is_needed)
    last, purged = 0, 0
    while rows := readable.rows(old.where(requests.c.id > last).order_by("id").limit(_AT_ONCE)):
        last = rows[-1].id
        if gone := [row for row in rows if not (row.array_id and keeps(row.array_id))]:
            _delete(writable, [row.id for row in gone], {row.array_id or row.id for row in gone})
            purged += len(gone)
    if purged:
        with writable.writing() as connection:
            is_unused = ~exists().where(requests.c.label_set == labels.c.label_set)
            connection.execute(delete(labels).where(is_unused))
    return purged


def _delete(database: Database, ids: list[int], submitted: set[int]) -> None:
    with database.writing() as connection:
        for column in (events.c.request_id, attempts.c.request_id, requests.c.id):
            connection.execute(delete(column.table).where(column.in_(ids)))
        is_empty = ~exists().where(requests.c.array_id == submissions.c.id)
        connection.execute(delete(submissions).where(submissions.c.id.in_(submitted), is_empty))
        is_orphan = ~exists().where(submissions.c.id == notices.c.about)
        is_settled = notices.c.due.is_(None)
        connection.execute(
            delete(notices).where(notices.c.about.in_(submitted), is_settled, is_orphan)
        )
