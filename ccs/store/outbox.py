"""Stores the notices to be sent, and how far the events have been scanned for them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, insert, select, update

from ccs.model.history import EventKind
from ccs.model.time import Instant
from ccs.store.database import Database
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import Row
from ccs.store.tables import counters, events, notices, requests

_CURSOR = counters.c.name == "noticed"
_NEWS = (EventKind.STARTED, EventKind.ENDED, EventKind.PROMISE_BROKEN, EventKind.WARNED)
_EVENTS_AT_ONCE = 1_000


class Key(NamedTuple):
    """The unique key of a notice."""

    channel: str
    about: int
    occasion: str
    number: int = 0


class Outbox:
    """The stored notices. Reads use a connection of their own, so as not to delay a cycle."""

    def __init__(self, writable: Database, readable: Database) -> None:
        self._writable = writable
        self._readable = readable

    def cursor(self) -> int:
        return int(self._readable.rows(select(counters.c.value).where(_CURSOR))[0].value)

    def last_sequence(self) -> int:
        return Reader(self._readable).last_sequence()

    def news(self, cursor: int, last: int) -> tuple[Sequence[Row], int]:
        """Return the next batch of events that may cause a notice, and the cursor after it."""
        rows = self._readable.rows(
            select(events, requests.c.user, requests.c.terms, requests.c.array_index)
            .add_columns(requests.c.exit_code)
            .join(requests, requests.c.id == events.c.request_id)
            .where(events.c.sequence.between(cursor + 1, last), events.c.what.in_(_NEWS))
            .order_by(events.c.sequence)
            .limit(_EVENTS_AT_ONCE)
        )
        return rows, rows[-1].sequence if len(rows) == _EVENTS_AT_ONCE else last

    def outcome(self, array_id: int) -> dict[str, int] | None:
        """Count an array's elements by final state, or return None if some have not ended."""
        state, is_element = requests.c.state, requests.c.array_id == array_id
        if self._readable.rows(select(state).where(is_element, state.in_(UNFINISHED)).limit(1)):
            return None
        query = select(state, func.count()).where(is_element).group_by(state).order_by(state)
        return {row[0]: row[1] for row in self._readable.rows(query)}

    def add(self, bodies: dict[Key, str], cursor: int, now: Instant) -> None:
        """Store the notices that were not added before, and move the cursor."""
        known = self._known({key.about for key in bodies}) if bodies else set()
        new = [
            key._asdict() | {"body": body, "made": now, "due": now}
            for key, body in bodies.items()
            if key not in known
        ]
        with self._writable.writing() as connection:
            if new:
                connection.execute(insert(notices), new)
            connection.execute(update(counters).where(_CURSOR).values(value=cursor))

    def first(self, channel: str) -> Row | None:
        """Return the channel's notice that is due soonest."""
        query = select(notices).where(notices.c.channel == channel, notices.c.due.is_not(None))
        query = query.order_by(notices.c.due, notices.c.place).limit(1)
        return next(iter(self._readable.rows(query)), None)

    def postpone(self, notice: Row, until: Instant) -> None:
        self._change(notices.c.place == notice.place, due=until)

    def settle(self, notice: Row) -> None:
        self._change(notices.c.place == notice.place, due=None, body="")

    def drop(self, channel: str) -> None:
        self._change((notices.c.channel == channel) & notices.c.due.is_not(None), due=None, body="")

    def owed(self, channel: str) -> int:
        query = select(func.count()).where(notices.c.channel == channel, notices.c.due.is_not(None))
        return int(self._readable.rows(query)[0][0])

    def _known(self, ids: Collection[int]) -> set[Key]:
        query = select(*(notices.c[name] for name in Key._fields)).where(notices.c.about.in_(ids))
        return set(map(Key._make, self._readable.rows(query)))

    def _change(self, which: ColumnElement[bool], **values: object) -> None:
        with self._writable.writing() as connection:
            connection.execute(update(notices).where(which).values(**values))
