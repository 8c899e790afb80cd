"""Rows of the store as the API's records, with the ordinary slots filled in."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ccs.managers.access.advice import Adviser
from ccs.managers.access.forecasts import Forecasts
from ccs.managers.access.planning import OrdinarySlot
from ccs.model.errors import NotFound
from ccs.model.machine import AgentKind, Island
from ccs.model.request import Progress
from ccs.model.slot import Size, nodes_of
from ccs.model.states import State
from ccs.model.time import Instant, Seconds
from ccs.rpc.convert import STATE_TO_PROTO, duration, terms_to_proto, timestamp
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
_FORECAST = frozenset({State.PLANNED, State.TENTATIVE})
_SMALL = 1_000
"""Characters of a row that is worth caching."""


class Records:
    def __init__(self, island: Island, store: Reader, slots: Mapping[int, OrdinarySlot]) -> None:
        self._store = store
        self._slots = slots
        self._forecasts = Forecasts(island, store, slots)
        self.adviser = Adviser(self._forecasts)
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._forecasts.configure(island)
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

    def get(self, id: int, *, new: bool = False) -> pb.Record:
        """`new` is for the receipt of a submit."""
        row = self._store.request(id)
        return self.of(row, new) if row else self._summary(id, self._store.elements(id))

    def of(self, row: Row, new: bool = False) -> pb.Record:
        record = pb.Record()
        self.fill(record, row, new)
        return record

    def fill(self, record: pb.Record, row: Row, new: bool = False) -> None:
        """What the row says, and then what changes without it: the slot, and all that is timed."""
        stored = _stored if len(row.terms) + len(row.placement or "") < _SMALL else _from_row
        serialised, partition = stored(row)
        record.MergeFromString(serialised)
        start, end, size, limit = self._slot(row)
        if start is not None:
            record.start.seconds = start
        if end is not None:
            record.end.seconds = end
        record.duration.seconds = limit
        record.node_count, record.cpus, record.memory_mib, record.gpus = size
        record.emulated = partition in self._emulated
        if row.progress != "{}":
            record.cpu_seconds, record.gpu_seconds = _held(row, progress_from_json(row.progress))
        if start is not None and row.state in _FORECAST:
            forecast, it = self._forecasts.of(row, start, size, limit, new=new), record.expected
            it.start.seconds, it.end.seconds, it.earliest.seconds, it.latest.seconds = forecast

    def _slot(self, row: Row) -> tuple[Instant | None, Instant | None, Size, Seconds]:
        size = Size(row.nodes, row.cpus, row.memory_mib, row.gpus)
        if row.state != State.PLANNED or row.promise is not None or row.start is None:
            return row.start, row.end, size, row.duration
        start, end, size, limit = self._slots.get(row.id, (row.start, row.end, size, row.duration))
        # Deep in a backlog a slot can be a moment out of date, but it has certainly not begun.
        late = max(int(time.time()) - start, 0)
        return start + late, end + late, size, limit

    def _summary(self, id: int, rows: Sequence[Row]) -> pb.Record:
        """From the first start to the last end, with the size of one and the usage of all."""
        states = Counter(row.state for row in rows)
        state = next(state for state in _TELLING if states[state])
        record = self.of(next(row for row in rows if row.state == state))
        record.id = id
        for field in ("start", "end", "array_index", "nodes"):
            record.ClearField(field)
        slots = [self._slot(row) for row in rows]
        if starts := [start for start, *_ in slots if start is not None]:
            record.start.seconds = min(starts)
        if ends := [end for _, end, *_ in slots if end is not None]:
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


def _from_row(row: Row) -> tuple[bytes, str]:
    """The part of a record that changes only with its row, and its partition."""
    terms, progress = _terms(row.terms), progress_from_json(row.progress)
    record = pb.Record(
        id=row.id,
        user=row.user,
        terms=terms,
        state=STATE_TO_PROTO[row.state],
        reason=row.reason,
        submitted=timestamp(row.submitted),
        promised_start=timestamp(None if row.promise is None else row.promise + progress.lead),
        nodes=_nodes(row),
        attempt=row.attempt,
        exit_code=row.exit_code,
        array_id=row.array_id,
        array_index=row.array_index,
        lapses=timestamp(progress.lapses if row.state == State.TENTATIVE else None),
        extensions=progress.extensions,
        used=duration(progress.used if terms.restartable else None),
        agreement=_agreement(terms, row.state, [progress]),
        cpu_time_ms=progress.cpu_time_ms,
        peak_memory_mib=progress.peak_memory_mib,
        failure=(row.state == State.FAILED and progress.failure) or "",
    )
    return record.SerializeToString(), terms.demand.partition


_stored = lru_cache(maxsize=16_384)(_from_row)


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
    )


@lru_cache(maxsize=4096)
def _terms(text: str) -> pb.Terms:
    return terms_to_proto(terms_from_json(text))
