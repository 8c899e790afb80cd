"""Rows of the store as the API's records, with the ordinary slots filled in."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ccs.forecast.forecaster import Slotted
from ccs.managers.access.forecasts import Forecasts
from ccs.managers.access.slots import OrdinarySlots, Shape
from ccs.model.errors import NotFound
from ccs.model.machine import AgentKind, Island
from ccs.model.request import Progress
from ccs.model.slot import Size, nodes_of
from ccs.model.states import State
from ccs.model.time import Instant
from ccs.rpc.convert import STATE_TO_PROTO, terms_to_proto, timestamp
from ccs.rpc.v1 import request_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.store.reader import Reader
from ccs.store.rows import Row, placement_from_json, progress_from_json, terms_from_json

_TELLING = (
    State.RUNNING,
    State.TENTATIVE,
    State.PLANNED,
    State.BLOCKED,
    State.HELD,
    State.FAILED,
    State.TIMEOUT,
    State.CANCELLED,
    State.COMPLETED,
)
"""An array is in the first of these states that any of its elements is in."""
_PLANNED = State.PLANNED
_FORECAST = frozenset({State.PLANNED, State.TENTATIVE})
_SMALL = 1_000
"""Characters of a row that is worth caching."""


class _Stored(NamedTuple):
    """What changes only with its row."""

    record: bytes
    partition: str
    waiting: Slotted | None
    """If it waits with a slot."""


class Records:
    def __init__(
        self, island: Island, store: Reader, slots: OrdinarySlots, forecasts: Forecasts
    ) -> None:
        self._store = store
        self._slots = slots
        self._forecasts = forecasts
        self.configure(island)

    def configure(self, island: Island) -> None:
        homes = {node.partition for node in island.nodes if node.agent is AgentKind.EMULATED}
        self._emulated = {each.name for each in island.partitions if each.home in homes}

    def resolve(self, target: Target) -> int:
        """The id of a request or array that exists."""
        if target.HasField("array_index"):
            for row in self._store.elements(target.id, target.array_index):
                return int(row.id)
            raise NotFound(
                f"There is no {target.id}_{target.array_index}. `ccs ls --all` lists all."
            )
        if not self._store.exists(target.id):
            raise NotFound(f"There is no request {target.id}. `ccs ls --all` lists all.")
        return target.id

    def find(self, target: Target) -> tuple[int, Row | None]:
        """Its id, and its row unless it is an array."""
        if not target.HasField("array_index") and (row := self._store.request(target.id)):
            return target.id, row
        id = self.resolve(target)
        return id, self._store.request(id)

    def get(self, id: int) -> pb.Record:
        row = self._store.request(id)
        return self.of(row) if row else self._summary(id, self._store.elements(id))

    async def new_rows(self, ids: Sequence[int]) -> dict[int, Row]:
        """For receipts, by id, once a forecast has seen them. Arrays are left out."""
        rows = self._store.these(ids)
        if waiting := [row.id for row in rows if row.state in _FORECAST]:
            await self._forecasts.include(waiting[0])
        return {row.id: row for row in rows}

    def of(self, row: Row) -> pb.Record:
        record = pb.Record()
        self.fill(record, row, int(time.time()))
        return record

    def fill(self, record: pb.Record, row: Row, now: Instant, *, new: bool = False) -> None:
        """What the row says, and then what changes without it: the slot, and all that is timed."""
        read = _stored if len(row.terms) + len(row.placement or "") < _SMALL else _from_row
        stored = read(row)
        record.MergeFromString(stored.record)
        if stored.partition in self._emulated:
            record.emulated = True
        if row.progress != "{}":
            record.cpu_seconds, record.gpu_seconds = _held(row, progress_from_json(row.progress))
        if (asked := stored.waiting) is None:
            return
        id, user, size, limit, start, promised, ready, is_job = asked
        if promised is None and row.state == _PLANNED:
            start, shape = self._ordinary_slot(row, now)
            record.start.seconds, record.end.seconds = start, start + shape.length
            if shape.size != size or shape.duration != limit:
                _, limit, size = shape
                record.time_limit.seconds = limit
                record.node_count, record.cpus, record.memory_mib, record.gpus = size
            asked = Slotted(id, user, size, limit, start, promised, ready, is_job)
        forecast, it = self._forecasts.of(asked, now, new=new), record.expected
        it.start.seconds, it.end.seconds, it.earliest.seconds, it.latest.seconds = forecast

    def _ordinary_slot(self, row: Row, now: Instant) -> tuple[Instant, Shape]:
        """Deep in a backlog it can be a moment out of date, but it has certainly not begun."""
        if (start := self._slots.starts.get(row.id)) is None:
            return max(row.start, now), Shape(row.end - row.start, row.duration, _size(row))
        return max(start, now), self._slots.shapes[row.id]

    def _window(self, row: Row, now: Instant) -> tuple[Instant | None, Instant | None]:
        if row.state != State.PLANNED or row.promise is not None or row.start is None:
            return row.start, row.end
        start, shape = self._ordinary_slot(row, now)
        return start, start + shape.length

    def _summary(self, id: int, rows: Sequence[Row]) -> pb.Record:
        """From the first start to the last end, with the size of one and the usage of all."""
        states = Counter(row.state for row in rows)
        state = next(state for state in _TELLING if states[state])
        record = self.of(next(row for row in rows if row.state == state))
        record.id = id
        for field in ("start", "end", "array_index", "nodes"):
            record.ClearField(field)
        now = int(time.time())
        slots = [self._window(row, now) for row in rows]
        if starts := [start for start, _ in slots if start is not None]:
            record.start.seconds = min(starts)
        if ends := [end for _, end in slots if end is not None]:
            record.end.seconds = max(ends)
        if record.HasField("expected"):
            last = self.of(next(row for row in reversed(rows) if row.state == state)).expected
            record.expected.end.seconds = max(last.end.seconds, record.expected.end.seconds)
        begun = [row for row in rows if row.progress != "{}"]
        progress = [progress_from_json(row.progress) for row in begun]
        held = list(map(_held, begun, progress))
        record.cpu_seconds = sum(cpu_seconds for cpu_seconds, _ in held)
        record.gpu_seconds = sum(gpu_seconds for _, gpu_seconds in held)
        if measured := [each for each in progress if each.cpu_time_ms is not None]:
            record.cpu_time_ms = sum(each.cpu_time_ms or 0 for each in measured)
            record.peak_memory_mib = max(each.peak_memory_mib or 0 for each in measured)
        if agreement := _agreement(record.terms, state, progress):
            record.agreement.CopyFrom(agreement)
        for state in _TELLING:
            if states[state]:
                record.elements.add(state=STATE_TO_PROTO[state], count=states[state])
        return record


def _from_row(row: Row) -> _Stored:
    terms, progress, size = _terms(row.terms), progress_from_json(row.progress), _size(row)
    promised = None if row.promise is None else row.promise + progress.lead
    record = pb.Record(
        id=row.id,
        user=row.user,
        terms=terms,
        state=STATE_TO_PROTO[row.state],
        reason=row.reason,
        node_count=size.nodes,
        cpus=size.cpus,
        memory_mib=size.memory_mib,
        gpus=size.gpus,
        nodes=_nodes(row),
        attempt=row.attempt,
        exit_code=row.exit_code,
        array_id=row.array_id,
        array_index=row.array_index,
        extended=progress.extensions,
        agreement=_agreement(terms, row.state, [progress]),
        cpu_time_ms=progress.cpu_time_ms,
        peak_memory_mib=progress.peak_memory_mib,
        failure=(row.state == State.FAILED and progress.failure) or "",
    )
    for field, seconds in (  # In place, which is quicker than making each and copying it.
        ("submitted", row.submitted),
        ("start", row.start),
        ("end", row.end),
        ("promised_start", promised),
        ("time_limit", row.duration),
        ("lapses", progress.lapses if row.state == State.TENTATIVE else None),
        ("used", progress.used if terms.restartable else None),
    ):
        if seconds is not None:
            getattr(record, field).seconds = seconds
    waiting = None
    if row.state in _FORECAST and row.start is not None:
        ready, is_job = terms.at.seconds or terms.not_before.seconds, terms.kind == pb.KIND_JOB
        waiting = Slotted(row.id, row.user, size, row.duration, row.start, promised, ready, is_job)
    return _Stored(record.SerializeToString(), terms.demand.partition, waiting)


_stored = lru_cache(maxsize=16_384)(_from_row)


def _size(row: Row) -> Size:
    return Size(row.nodes, row.cpus, row.memory_mib, row.gpus)


def _held(row: Row, progress: Progress) -> tuple[int, int]:
    """CPU and GPU seconds up to now. The engine meters only at a resize and at an end."""
    until = int(time.time()) if row.ended is None else row.ended
    since = 0 if progress.metered is None else max(until - progress.metered, 0)
    return progress.cpu_seconds + row.cpus * since, progress.gpu_seconds + row.gpus * since


def _agreement(terms: pb.Terms, state: str, progress: list[Progress]) -> pb.Agreement | None:
    if not (terms.HasField("deadline") and State(state).is_final):
        return None
    breach = next((each.breach for each in progress if each.breach), "")
    if state == State.CANCELLED and not breach:
        return None  # Its owner has withdrawn it.
    return pb.Agreement(met=not breach, cause=breach)


def _nodes(row: Row) -> list[str]:
    """Until the start, a pin is only the mapper's proof that there will be nodes."""
    begun = row.state == State.RUNNING or State(row.state).is_final
    return nodes_of(placement_from_json(row.placement)) if begun else []


def event(row: Row) -> pb.Event:
    return pb.Event(
        sequence=row.sequence,
        request_id=row.request_id,
        array_id=row.array_id,
        time=timestamp(row.at),
        what=row.what,
        state=STATE_TO_PROTO[row.state],
        text=row.text,
        cause=row.cause,
    )


@lru_cache(maxsize=4096)
def _terms(text: str) -> pb.Terms:
    return terms_to_proto(terms_from_json(text))
