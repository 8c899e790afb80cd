"""Finds the requests that are retries of the same work."""

from collections.abc import Sequence

from sqlalchemy import or_, select

from ccs.store.reader import Reader
from ccs.store.rows import Row
from ccs.store.tables import requests, submissions


def first_submission(store: Reader, row: Row) -> int:
    own: int = row.array_id or row.id
    query = select(submissions.c.retry_of).where(submissions.c.id == own)
    return next((found.retry_of or own for found in store.connection.rows(query)), own)


def newest_runs(store: Reader, rows: Sequence[Row]) -> list[Row]:
    """Return the newest retry of each job of one submission, or the job if it has none."""
    first = first_submission(store, rows[0])
    retries = select(submissions.c.id).where(submissions.c.retry_of == first)
    query = select(requests).where(
        or_(requests.c.id.in_(retries), requests.c.array_id.in_(retries))
    )
    newest = {row.array_index: row for row in store.connection.rows(query.order_by(requests.c.id))}
    return [newest.get(row.array_index, row) for row in rows]
