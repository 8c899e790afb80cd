"""Finds the waiting requests whose promised slots come first."""

from collections.abc import Sequence

from sqlalchemy import select

from ccs.model.states import State
from ccs.store.reader import Reader
from ccs.store.rows import Row
from ccs.store.tables import requests

_PROMISED = (
    select(requests)
    .where(requests.c.state == State.PLANNED.value, requests.c.promise.is_not(None))
    .order_by(requests.c.start, requests.c.id)
)


def first_promised(store: Reader, user: str, most: int) -> Sequence[Row]:
    """An empty `user` matches all."""
    query = _PROMISED.where(requests.c.user == user) if user else _PROMISED
    return store.connection.rows(query.limit(most))
