"""What the SDK returns. Every datetime is aware, and memory is counted in MiB."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path

from ccs.model import errors
from ccs.model.machine import Gpu
from ccs.model.request import Kind
from ccs.model.states import State


@dataclass(frozen=True, slots=True)
class Record:
    """A request as it stood when it was read. For the id of an array, a summary of its elements."""

    id: int
    kind: Kind
    name: str
    user: str
    state: State
    reason: str | None
    """Why it is blocked, is being stopped, or ended as it did."""
    submitted: datetime
    start: datetime | None
    """Planned until it happens, then actual; `end` likewise."""
    end: datetime | None
    promised_start: datetime | None
    """It starts no later than this. None for an ordinary request."""
    node_count: int
    cpus: int
    memory_mib: int
    gpus: int
    nodes: tuple[str, ...]
    """Empty until it starts."""
    attempt: int
    exit_code: int | None
    partition: str
    time_limit: timedelta
    at: datetime | None
    """The start of a fixed reservation."""
    not_before: datetime | None
    after: tuple[int, ...]
    after_any: tuple[int, ...]
    inside: int | None
    array_id: int | None
    array_index: int | None
    elements: Mapping[State, int] = field(hash=False)
    """Empty, except in the summary of an array."""
    emulated: bool

    @property
    def label(self) -> str:
        """Its id as people write it: `7`, or `7_42` for an element of an array."""
        return label(self.id, self.array_id, self.array_index)


@dataclass(frozen=True, slots=True)
class Receipt(Record):
    """The record of a request that was just submitted."""

    repeated: bool
    """The key was known, and this is the request that it made the first time."""
    partition_gpus: int


@dataclass(frozen=True, slots=True)
class Event:
    sequence: int
    request_id: int
    array_id: int | None
    time: datetime
    what: str
    """Such as "submitted", "promised", "started" or "ended"."""
    state: State
    """The request's state afterwards."""
    text: str


@dataclass(frozen=True, slots=True)
class Story:
    record: Record
    history: tuple[Event, ...]
    arguments: tuple[str, ...]
    """The command, or the arguments of a script."""
    directory: Path | None
    output: Path | None
    """None if the island keeps the output, and for an array."""


@dataclass(frozen=True, slots=True)
class Explanation:
    record: Record
    text: str
    resource: str | None
    """What it waits for, if that is "nodes", "CPUs", "memory" or "GPUs"."""
    blockers: tuple[Record, ...]
    """The requests in its way, the nearest cause first."""
    last_move: str | None
    moved_by: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Offer:
    """Something that the island would accept. `tasks` is set if the request counted in tasks."""

    start: datetime
    end: datetime
    node_count: int
    cpus: int
    gpus: int
    tasks: int | None


class Refused(errors.Refused):
    """The island understood and said no. `offers` are the nearest things that it would accept."""

    offers: tuple[Offer, ...]  # type: ignore[assignment]  # The model's count in seconds.

    def __init__(self, message: str, offers: Iterable[Offer] = ()) -> None:
        super().__init__(message)
        self.offers = tuple(offers)


class Firmness(StrEnum):
    RUNNING = "running"
    FIXED = "fixed"
    GUARANTEED = "guaranteed"
    ORDINARY = "ordinary"


@dataclass(frozen=True, slots=True)
class BarPart:
    """What a bar takes on each of some nodes."""

    nodes: tuple[str, ...]
    cpus: int
    memory_mib: int
    gpus: int


@dataclass(frozen=True, slots=True)
class Bar:
    """One slot. Whole nodes are picked at the start; until then these are one possible choice."""

    id: int
    name: str
    user: str
    kind: Kind
    firmness: Firmness
    start: datetime
    end: datetime
    parts: tuple[BarPart, ...]
    inside: int | None = None
    array_id: int | None = None
    array_index: int | None = None

    @property
    def label(self) -> str:
        return label(self.id, self.array_id, self.array_index)


@dataclass(frozen=True, slots=True)
class Plan:
    now: datetime
    bars: tuple[Bar, ...]
    """In the order of their starts."""
    omitted: int
    """How many slots were left out."""
    end: datetime | None
    """Of the last slot in the whole plan."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    partition: str
    cpus: int
    memory_mib: int
    gpus: tuple[Gpu, ...] = ()
    features: tuple[str, ...] = ()
    switch: str | None = None
    agent: str = "remote"
    up: bool = True
    reason: str | None = None
    """Why it is down."""
    cpus_used: int = 0
    memory_used_mib: int = 0
    gpus_used: int = 0
    request_ids: tuple[int, ...] = ()
    """What runs on it now."""


def label(id: int, array_id: int | None, array_index: int | None) -> str:
    return str(id) if array_index is None else f"{array_id}_{array_index}"
