"""Questions to the store. Each sees one committed state."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import ColumnElement, Connection, Executable, bindparam, or_, select
from sqlalchemy.exc import OperationalError

from ccs.model.errors import Unreachable
from ccs.model.machine import Island
from ccs.model.states import State
from ccs.store.rows import Row
from ccs.store.tables import counters, events, nodes, requests, submissions

UNFINISHED = [state for state in State if not state.is_final]

# Built once: building a statement costs more than running it.
_REQUEST = select(requests).where(requests.c.id == bindparam("id"))
_EXISTS = (
    select(requests.c.id)
    .where(or_(requests.c.id == bindparam("id"), requests.c.array_id == bindparam("id")))
    .limit(1)
)
_COMMAND = select(submissions.c.command).where(submissions.c.id == bindparam("id"))
_COUNTER = select(counters.c.value).where(counters.c.name == bindparam("name"))
_BY_KEY = select(submissions.c.id).where(
    submissions.c.user == bindparam("user"), submissions.c.key == bindparam("key")
)


class Reader:
    def __init__(self, connection: Connection | None = None) -> None:
        self.connection = connection
        """A server may have to listen before the store exists."""

    def exists(self, id: int) -> bool:
        """As a request or as an array."""
        return bool(self._rows(_EXISTS, id=id))

    def request(self, id: int) -> Row | None:
        return next(iter(self._rows(_REQUEST, id=id)), None)

    def elements(self, array_id: int, index: int | None = None) -> Sequence[Row]:
        query = select(requests).where(requests.c.array_id == array_id).order_by(requests.c.id)
        return self._rows(query if index is None else query.where(requests.c.array_index == index))

    def requests(
        self,
        *,
        states: Iterable[State] = (),
        ids: Collection[int] = (),
        user: str = "",
        after_id: int = 0,
        limit: int | None = None,
    ) -> Sequence[Row]:
        """In the order of their ids. An empty filter lets everything through."""
        column = requests.c
        conditions: list[ColumnElement[bool]] = [column.id > after_id]
        if states:
            conditions.append(column.state.in_([state.value for state in states]))
        if ids:
            conditions.append(or_(column.id.in_(ids), column.array_id.in_(ids)))
        if user:
            conditions.append(column.user == user)
        return self._rows(select(requests).where(*conditions).order_by(column.id).limit(limit))

    def failed(self, ids: Collection[int]) -> frozenset[int]:
        """Those of these requests and arrays that have ended, in whole or part, without success."""
        bad = [state for state in State if state.is_final and state is not State.COMPLETED]
        rows = self.requests(states=bad, ids=ids) if ids else ()
        return frozenset(id for row in rows for id in (row.id, row.array_id) if id in ids)

    def command(self, id: int) -> bytes:
        """Of a request that is in no array, or of an array."""
        return next((row.command for row in self._rows(_COMMAND, id=id)), b"")

    def submitted_with(self, user: str, key: str) -> int | None:
        return next((row.id for row in self._rows(_BY_KEY, user=user, key=key)), None)

    def history(self, id: int, limit: int) -> Sequence[Row]:
        query = select(events).where(events.c.request_id == id)
        return self._rows(query.order_by(events.c.sequence.desc()).limit(limit))[::-1]

    def events(self, after: int, until: int, ids: Collection[int]) -> Sequence[Row]:
        column = events.c
        query = select(events).where(column.sequence > after, column.sequence <= until)
        if ids:
            query = query.where(or_(column.request_id.in_(ids), column.array_id.in_(ids)))
        return self._rows(query.order_by(column.sequence))

    def next_id(self) -> int:
        return int(self._rows(_COUNTER, name="id")[0].value)

    def last_sequence(self) -> int:
        return int(self._rows(_COUNTER, name="sequence")[0].value) - 1

    def down(self, island: Island) -> dict[str, str]:
        """The nodes that are down, with the reason."""
        seen = {row.name: row.reason for row in self._rows(select(nodes))}
        reasons = ((n.name, seen.get(n.name, "its agent has not connected")) for n in island.nodes)
        return {name: reason for name, reason in reasons if reason}

    def _rows(self, query: Executable, **values: object) -> Sequence[Row]:
        if self.connection is None:
            raise Unreachable("The island is starting. Try again in a moment.")
        try:
            with self.connection.begin():
                return self.connection.execute(query, values).all()
        except OperationalError as error:
            raise Unreachable(f"The island's store cannot be read: {error.orig}.") from error
