"""What goes into a planning cycle, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from ccs.model.errors import CcsError
from ccs.model.history import Note
from ccs.model.machine import NodeState, Planning
from ccs.model.request import Request
from ccs.model.schedule import Schedule
from ccs.model.slot import nodes_of
from ccs.model.terms import Array, Terms
from ccs.model.time import Instant, Seconds


@dataclass(frozen=True, slots=True)
class Submit:
    user: str
    terms: Terms
    array: Array | None = None
    hold: bool = False
    failed: frozenset[int] = frozenset()
    """Those of `terms.after` that did not complete. The engine forgets what has ended."""
    force: bool = False
    """Book this maintenance window whoever loses."""


# In these, the id of an array stands for all its elements.
@dataclass(frozen=True, slots=True)
class Cancel:
    id: int
    by: str = ""


@dataclass(frozen=True, slots=True)
class Hold:
    id: int
    by: str = ""


@dataclass(frozen=True, slots=True)
class Release:
    id: int
    by: str = ""


@dataclass(frozen=True, slots=True)
class Alter:
    id: int
    change: Callable[[Terms], Terms]
    failed: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Signal:
    id: int
    number: int
    if_caught: bool = False


@dataclass(frozen=True, slots=True)
class Requeue:
    id: int
    attempt: int | None = None


@dataclass(frozen=True, slots=True)
class Confirm:
    id: int


@dataclass(frozen=True, slots=True)
class Extend:
    id: int
    duration: Seconds
    """The new limit in all, so that repeating it is harmless."""


@dataclass(frozen=True, slots=True)
class Resize:
    """Running work gives up `drop` and ends up with `nodes`, by default just so many fewer."""

    id: int
    nodes: int | None = None
    drop: frozenset[str] = frozenset()


class Outcome(Enum):
    EXITED = auto()
    TIMED_OUT = auto()
    LOST = auto()
    UNFIT = auto()  # A node's prolog failed, so it never began.


@dataclass(frozen=True, slots=True)
class Finished:
    """All processes of an attempt are gone."""

    id: int
    attempt: int
    outcome: Outcome = Outcome.EXITED
    exit_code: int | None = 0
    ended: Instant | None = None
    reason: str | None = None
    chore: str = ""
    cpu_time_ms: int | None = None
    peak_memory_mib: int | None = None
    failure: str | None = None
    unfit: tuple[tuple[str, str], ...] = ()
    """Nodes whose prolog or epilog failed, and how."""
    stopped: bool = False
    """The order to stop reached it before its command had ended."""


@dataclass(frozen=True, slots=True)
class NodesDown:
    names: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class NodesUp:
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Drain:
    names: tuple[str, ...]
    reason: str
    now: bool = False
    """What runs there is lost."""


@dataclass(frozen=True, slots=True)
class Resume:
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Checked:
    """The site's health check has run."""

    node: str
    problem: str | None


Event: TypeAlias = (
    Submit
    | Cancel
    | Hold
    | Release
    | Alter
    | Signal
    | Requeue
    | Confirm
    | Extend
    | Resize
    | Finished
    | NodesDown
    | NodesUp
    | Drain
    | Resume
    | Checked
)

Answer: TypeAlias = int | CcsError | None
"""The id of the request or array that an event made or meant, or why it was turned down."""


class Attempt(NamedTuple):
    id: int
    number: int
    chore: str = ""
    """Empty for the job itself. Otherwise it names a chore, and no other of this attempt."""


class Chore(NamedTuple):
    """An order to run one of the site's scripts on a node. It ends with a `Finished`."""

    attempt: Attempt
    node: str
    deployment: str
    script: str
    limit: Seconds


class Notice(NamedTuple):
    """A signal for a job."""

    attempt: Attempt
    number: int
    only_if_caught: bool = False
    """The island's own hints must not kill a process that does not listen for them."""


class Start(NamedTuple):
    """An order to run a job. The request has its attempt, slot and placement."""

    request: Request
    limit: Seconds
    grace: Seconds
    epilog: Seconds = 0

    @property
    def nodes(self) -> list[str]:
        """Without those that stand by."""
        nodes = nodes_of(self.request.placement)
        return nodes[: len(nodes) - self.request.progress.spare_nodes]

    @property
    def gone_by(self) -> Instant:
        assert self.request.slot is not None
        return self.request.slot.end - self.request.progress.trail - self.epilog

    @classmethod
    def of(cls, job: Request, planning: Planning) -> "Start":
        limit, grace = job.duration, planning.kill_grace
        if job.terms.inside is not None and job.slot is not None:
            # To be gone by the reservation's end, it gives up at most a tenth of its time.
            room = max(job.slot.end - job.slot.start - (planning.overhead - grace), 1)
            grace = min(grace, max(room - limit, room // 10))
            limit = min(limit, room - grace)
        return cls(job, limit, grace, planning.epilog)


@dataclass(slots=True)
class Decisions:
    """To be committed as one, and only then acted on. Its requests change with the next cycle."""

    answers: list[Answer] = field(default_factory=list)
    """One for each event, in order."""
    changed: dict[int, Request] = field(default_factory=dict)
    """Requests that are new, or whose state, terms, promise or firm slot has changed."""
    moved: dict[int, Request] = field(default_factory=dict)
    """Ordinary requests that have a new slot. It is derived, so it need not be stored."""
    notes: list[Note] = field(default_factory=list)
    nodes: dict[str, NodeState] = field(default_factory=dict)
    mapping: Schedule = field(default_factory=Schedule)
    """For the mapper to adopt."""
    starts: list[Start] = field(default_factory=list)
    updates: list[Start] = field(default_factory=list)
    """For jobs that run already: a new limit, end or set of nodes."""
    chores: list[Chore] = field(default_factory=list)
    stops: list[Attempt] = field(default_factory=list)
    signals: list[Notice] = field(default_factory=list)
    forgets: list[Attempt] = field(default_factory=list)
