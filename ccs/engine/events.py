"""What goes into a planning cycle, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from ccs.model.errors import CcsError
from ccs.model.history import Note
from ccs.model.machine import NodeState
from ccs.model.request import Request
from ccs.model.schedule import Schedule
from ccs.model.slot import nodes_of
from ccs.model.terms import Array, Terms
from ccs.model.time import Instant, Seconds
from ccs.model.use import GpuTotals


class Event:
    """An input of a planning cycle."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Submit(Event):
    user: str
    terms: Terms
    array: Array | None = None
    hold: bool = False
    failed: frozenset[int] = frozenset()
    """The awaited ids that did not complete. The engine forgets what has ended."""
    force: bool = False
    """Book this maintenance window whoever loses."""


# In the following events, the id of an array stands for all its elements.
@dataclass(frozen=True, slots=True)
class Cancel(Event):
    id: int
    by: str = ""
    deferred: bool = False
    """The cancel was acknowledged earlier, so it holds even if the job has ended by itself."""


@dataclass(frozen=True, slots=True)
class Hold(Event):
    id: int
    by: str = ""


@dataclass(frozen=True, slots=True)
class Release(Event):
    id: int
    by: str = ""


@dataclass(frozen=True, slots=True)
class Alter(Event):
    id: int
    change: Callable[[Terms], Terms]
    failed: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Signal(Event):
    id: int
    number: int
    if_caught: bool = False


@dataclass(frozen=True, slots=True)
class Requeue(Event):
    id: int
    attempt: int | None = None


@dataclass(frozen=True, slots=True)
class Expedite(Event):
    """An operator makes a waiting job urgent, so that it starts now whoever loses."""

    id: int
    by: str
    accepted: frozenset[int] | None = None
    """It is refused if any request but these would lose. Only a rehearsal has None."""


@dataclass(frozen=True, slots=True)
class Confirm(Event):
    id: int


@dataclass(frozen=True, slots=True)
class Extend(Event):
    id: int
    duration: Seconds
    """This is the whole new limit, so that repeating the event is harmless."""


@dataclass(frozen=True, slots=True)
class Allowances(Event):
    """The ids of running jobs, each with the longest time limit that its budget covers."""

    limits: tuple[tuple[int, Seconds], ...]


@dataclass(frozen=True, slots=True)
class Resize(Event):
    """Running work gives up `drop` and ends up with `nodes`, by default just so many fewer."""

    id: int
    nodes: int | None = None
    drop: frozenset[str] = frozenset()


class Outcome(Enum):
    EXITED = auto()
    TIMED_OUT = auto()
    LOST = auto()
    UNFIT = auto()  # A node's prolog failed, so the job never began.


@dataclass(frozen=True, slots=True)
class Finished(Event):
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
    """The order to stop reached the job before its command had ended."""
    gpu_totals: GpuTotals | None = None


@dataclass(frozen=True, slots=True)
class GpusIdle(Event):
    """So many of an attempt's GPUs have had no load for as long as the site allows."""

    id: int
    attempt: int
    gpus: int


@dataclass(frozen=True, slots=True)
class NodesDown(Event):
    names: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class NodesUp(Event):
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Drain(Event):
    names: tuple[str, ...]
    reason: str
    now: bool = False
    """Work that runs on the nodes loses them at once."""


@dataclass(frozen=True, slots=True)
class Resume(Event):
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Checked(Event):
    """The site's health check has run."""

    node: str
    problem: str | None


@dataclass(frozen=True, slots=True)
class AgentsBack(Event):
    """On a shared island, these users' own agents have attached to a node."""

    users: frozenset[str]


@dataclass(frozen=True, slots=True)
class GpusOut(Event):
    """These are all the node's GPUs that are lost or in use outside ccs, each with the cause."""

    node: str
    gpus: tuple[tuple[int, str], ...]


Answer: TypeAlias = int | CcsError | None
"""The id of the request or array that an event made or meant, or why it was turned down."""


class AttemptId(NamedTuple):
    id: int
    number: int
    chore: str = ""
    """This names one run of a deployment script within the attempt, or is empty for the job."""


class DeployScript(NamedTuple):
    """An order to run one of the site's scripts on a node. It ends with a `Finished`."""

    attempt: AttemptId
    node: str
    deployment: str
    script: str
    limit: Seconds


class Notice(NamedTuple):
    """A signal for a job."""

    attempt: AttemptId
    number: int
    only_if_caught: bool = False
    """The island's own hints must not kill a process that does not listen for them."""


class Start(NamedTuple):
    """An order to run a job. The request has its attempt, slot and placement."""

    request: Request
    limit: Seconds
    grace: Seconds
    epilog: Seconds = 0
    overtime: Seconds = 0
    """How far the job may pass its limit, unless a later order takes that back."""

    @property
    def nodes(self) -> list[str]:
        """The job's nodes, without the spare ones."""
        nodes = nodes_of(self.request.placement)
        return nodes[: len(nodes) - self.request.spare_nodes]

    @property
    def gone_by(self) -> Instant:
        assert self.request.slot is not None
        return self.request.slot.end - self.request.trail - self.epilog


@dataclass(slots=True)
class Decisions:
    """A cycle's result. The caller commits it as one, and only then acts on it.

    The requests in it are not copies, so they change with the next cycle.
    """

    answers: list[Answer] = field(default_factory=list)
    """There is one answer for each event, in order."""
    changed: dict[int, Request] = field(default_factory=dict)
    """Requests that are new, or whose state, terms, promise or firm slot has changed."""
    moved: dict[int, Request] = field(default_factory=dict)
    """Ordinary requests that have a new slot. Such slots are derived, and need not be stored."""
    notes: list[Note] = field(default_factory=list)
    nodes: dict[str, NodeState] = field(default_factory=dict)
    mapping: Schedule = field(default_factory=Schedule)
    """The mapper must adopt this."""
    starts: list[Start] = field(default_factory=list)
    updates: list[Start] = field(default_factory=list)
    """These give jobs that run already a new limit, end or set of nodes."""
    deploy_scripts: list[DeployScript] = field(default_factory=list)
    stops: list[AttemptId] = field(default_factory=list)
    signals: list[Notice] = field(default_factory=list)
    forgets: list[AttemptId] = field(default_factory=list)
