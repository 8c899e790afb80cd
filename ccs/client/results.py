"""What the SDK returns. Every datetime is aware, and memory is counted in MiB."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path

from ccs.client.frozen import frozen
from ccs.model import errors
from ccs.model.gpu import Gpu
from ccs.model.states import State
from ccs.model.terms import Kind


@frozen
class Range:
    """The widths from which the planner chooses. Without `most`, up to as many as there are."""

    of: str
    """Which option it is: "nodes", "tasks", "cpus" or "gpus"."""
    least: int
    most: int | None
    step: int
    powers_of_two: bool

    def __str__(self) -> str:
        step = ":pow2" if self.powers_of_two else f":{self.step}" if self.step > 1 else ""
        return f"{self.least}-{self.most or 'max'}{step}"


@frozen
class Agreement:
    """How a request with a deadline has ended."""

    met: bool
    cause: str | None


@frozen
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
    expected_start: datetime | None
    expected_end: datetime | None
    """When it will probably start and end, given how long jobs really run."""
    expected_range: tuple[datetime, datetime] | None
    """Four times in five, it starts between these."""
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
    lapses: datetime | None
    """It is cancelled then, unless it is confirmed."""
    extended: int
    """How many of its `extensions` it has had."""
    used: timedelta
    """Of a restartable job's time, by the pieces that have ended."""
    agreement: Agreement | None
    cpu_seconds: int
    gpu_seconds: int
    """Both as held, up to now."""
    cpu_time: timedelta | None
    peak_memory_mib: int | None
    """Both as measured, in its attempts that have ended."""
    failure: str | None
    """Why it failed, if ccs knows: "memory", "node-lost" or "launch"."""

    # The rest is as it was asked for, and named like the options.
    tasks: int | None
    tasks_per_node: int | None
    cpus_per_task: int | None
    exclusive: bool
    features: tuple[str, ...]
    on: tuple[str, ...]
    exclude: tuple[str, ...]
    requeue: int
    account: str | None
    priority: int
    licences: Mapping[str, int] = field(hash=False)
    deploy: str | None
    range: Range | None
    time_range: tuple[timedelta, timedelta] | None
    work: timedelta | None
    efficiency: float | None
    prefer: str | None
    open_ended: bool
    """It named no time, and so extends by itself while nobody needs its resources."""
    extend: timedelta | None
    extensions: int
    warning: timedelta | None
    warning_signal: int | None
    if_caught: bool
    restartable: bool
    total_time: timedelta | None
    """Of a restartable job, whose `time_limit` is that of one piece."""
    min_slice: timedelta | None
    background: bool
    deadline: datetime | None
    spare_nodes: int
    spare_time: timedelta | None
    lend: bool
    release_idle: timedelta | None
    users: tuple[str, ...]
    accounts: tuple[str, ...]
    maintenance: bool
    labels: Mapping[str, str] = field(hash=False)
    notify: tuple[str, ...]
    mail: str | None

    @property
    def ref(self) -> str:
        """Its id as people write it: `7`, or `7_42` for an element of an array."""
        return _ref(self.id, self.array_id, self.array_index)


@frozen
class Receipt(Record):
    """The record of a request that was just submitted."""

    repeated: bool
    """The key was known, and this is the request that it made the first time."""
    partition_gpus: int
    advice: str | None
    """How it could start sooner."""


@frozen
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
    cause: str | None = None
    """Of "stopping": "cancel", "limit", "failure" or "requeue". Of "extended": "asked" or
    "automatic"."""


@frozen
class Story:
    record: Record
    history: tuple[Event, ...]
    arguments: tuple[str, ...]
    """The command, or the arguments of a script."""
    directory: Path | None
    output: Path | None
    """None if the island keeps the output, and for an array."""


@frozen
class Explanation:
    record: Record
    text: str
    resource: str | None
    """What it waits for, if that is "nodes", "CPUs", "memory" or "GPUs"."""
    blockers: tuple[Record, ...]
    """The requests in its way, the nearest cause first."""
    last_move: str | None
    moved_by: tuple[int, ...]


@frozen
class Offer:
    """Something that the island would accept. `tasks` is set if the request counted in tasks."""

    start: datetime
    end: datetime
    node_count: int
    cpus: int
    gpus: int
    tasks: int | None
    latest_start: datetime | None = None
    """If set, every start from `start` to this one can be had."""


@frozen
class Loss:
    """What a forced maintenance window would do to a request."""

    record: Record
    text: str


class Refused(errors.Refused):
    """The island understood and said no. `offers` are the nearest things that it would accept."""

    offers: tuple[Offer, ...]  # type: ignore[assignment]  # The model's count in seconds.

    def __init__(self, message: str, offers: Iterable[Offer] = ()) -> None:
        super().__init__(message)
        self.offers = tuple(offers)


class Denied(Refused, errors.Denied):
    """The island does not know the caller, or the caller may not do this."""


class JobFailed(errors.CcsError):
    """An executor's job has ended without a result. `record` says how."""

    def __init__(self, message: str, record: Record) -> None:
        super().__init__(message)
        self.record = record


class Firmness(StrEnum):
    RUNNING = "running"
    FIXED = "fixed"
    GUARANTEED = "guaranteed"
    ORDINARY = "ordinary"
    TENTATIVE = "tentative"
    BACKGROUND = "background"
    MAINTENANCE = "maintenance"


@frozen
class BarPart:
    """What a bar takes on each of some nodes."""

    nodes: tuple[str, ...]
    cpus: int
    memory_mib: int
    gpus: int


@frozen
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
    lead: timedelta = timedelta()
    trail: timedelta = timedelta()
    """Its nodes are being deployed for `lead` before it, and restored for `trail` after it."""

    @property
    def ref(self) -> str:
        return _ref(self.id, self.array_id, self.array_index)


@frozen
class Plan:
    now: datetime
    bars: tuple[Bar, ...]
    """In the order of their starts."""
    omitted: int
    """How many slots were left out."""
    end: datetime | None
    """Of the last slot in the whole plan."""
    complete_until: datetime | None = None
    """Set if there were too many bars: only those that start before this are all there."""


@frozen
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
    """Why it takes no new work."""
    drained: bool = False
    """It takes none until an operator resumes it."""
    silent: bool = False
    """Its agent does not answer."""
    cpus_used: int = 0
    memory_used_mib: int = 0
    gpus_used: int = 0
    request_ids: tuple[int, ...] = ()
    """What runs on it now."""
    deployed: str | None = None
    also_in: tuple[str, ...] = ()
    """Partitions that overlap its own."""
    address: str | None = None
    """Where other hosts reach it."""

    @property
    def state(self) -> str:
        """One of "down", "draining", "drained", "idle", "busy" and "full"."""
        if self.silent:
            return "down"
        if not self.up:
            return "draining" if self.request_ids else "drained"
        if not self.cpus_used:
            return "idle"
        return "full" if self.cpus_used >= self.cpus else "busy"


@frozen
class Partition:
    name: str
    sharing: str
    """Either "shared" or "whole-node"."""
    topology: str
    """One of "any", "adjacent" and "switch"."""
    default_time: timedelta
    max_time: timedelta
    priority: int


@frozen
class Island:
    name: str
    version: str
    policy: str
    kill_grace: timedelta
    overhead: timedelta
    """What a job's slot has beyond its time limit."""
    licences: Mapping[str, int] = field(hash=False)
    deployments: tuple[str, ...]
    partitions: tuple[Partition, ...]
    now: datetime
    """On its own clock."""
    until: datetime | None
    """Set if the island ends then."""


def _ref(id: int, array_id: int | None, array_index: int | None) -> str:
    return str(id) if array_index is None else f"{array_id}_{array_index}"
