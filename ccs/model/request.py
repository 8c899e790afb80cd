"""What a user asks for, and what has become of it."""

from dataclasses import dataclass
from enum import StrEnum

from ccs.model import limits
from ccs.model.errors import InvalidInput
from ccs.model.notation import format_duration
from ccs.model.slot import Placement, Size, Slot
from ccs.model.states import TRANSITIONS, State
from ccs.model.time import Instant, Seconds

_LAST_INSTANT = 253_370_764_800  # The year 9999, which can still be printed with a duration added.


class Kind(StrEnum):
    JOB = "job"
    RESERVATION = "reservation"


@dataclass(frozen=True, slots=True)
class Demand:
    """Resources, as the user named them. None means "not named", which decides the defaults."""

    nodes: int | None = None
    tasks: int | None = None
    cpus_per_task: int | None = None
    memory_mib: int | None = None
    """On each node."""
    gpus: int | None = None
    gpus_per_node: int | None = None
    gpu_model: str | None = None
    gpu_memory_mib: int | None = None
    exclusive: bool = False
    partition: str | None = None
    features: frozenset[str] = frozenset()
    on: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for option, value, most in (
            ("--nodes", self.nodes, limits.MAX_COUNT),
            ("--tasks", self.tasks, limits.MAX_COUNT),
            ("--cpus", self.cpus_per_task, limits.MAX_COUNT),
            ("--gpus", self.gpus, limits.MAX_COUNT),
            ("--gpus-per-node", self.gpus_per_node, limits.MAX_COUNT),
            ("--mem (in MiB)", self.memory_mib, limits.MAX_MEMORY_MIB),
            ("--gpu-mem (in MiB)", self.gpu_memory_mib, limits.MAX_MEMORY_MIB),
        ):
            if value is not None and not 1 <= value <= most:
                raise InvalidInput(f"{option} must be from 1 to {most:,}, not {value}.")
        if self.gpus and self.gpus_per_node:
            raise InvalidInput("Give --gpus or --gpus-per-node, not both.")
        if self.nodes and self.tasks and self.tasks < self.nodes:
            raise InvalidInput(
                f"--tasks {self.tasks} cannot be spread over {self.nodes} nodes: "
                "each node needs at least one."
            )
        if self.nodes and self.gpus and self.gpus % self.nodes:
            raise InvalidInput(
                f"--gpus {self.gpus} does not divide over {self.nodes} nodes. Use --gpus-per-node."
            )
        if self.nodes and self.on and self.nodes > len(self.on):
            raise InvalidInput(
                f"--nodes {self.nodes} is more than the {len(self.on)} that --on names."
            )
        if both := self.on & self.exclude:
            raise InvalidInput(f"{min(both)} is in both --on and --exclude.")


@dataclass(frozen=True, slots=True)
class Terms:
    """Everything about a request that the plan must know. A job's command is not among it."""

    demand: Demand = Demand()
    duration: Seconds | None = None
    kind: Kind = Kind.JOB
    name: str = ""
    at: Instant | None = None
    guarantee: bool = False
    not_before: Instant | None = None
    after: frozenset[int] = frozenset()
    """Requests or arrays that must have completed."""
    after_any: frozenset[int] = frozenset()
    """Requests or arrays that must have ended, in any way."""
    inside: int | None = None
    requeue: int = 0

    def __post_init__(self) -> None:
        if self.duration is not None and not 1 <= self.duration <= limits.MAX_DURATION:
            raise InvalidInput(f"--time must be from 1s to {format_duration(limits.MAX_DURATION)}.")
        for option, instant in (("--at", self.at), ("--not-before", self.not_before)):
            if instant is not None and not 0 <= instant < _LAST_INSTANT:
                raise InvalidInput(f"{option} must lie between the years 1970 and 9998.")
        if len(self.name) > limits.MAX_NAME_LENGTH:
            raise InvalidInput(f"--name may have at most {limits.MAX_NAME_LENGTH} characters.")
        if len(self.after) + len(self.after_any) > limits.MAX_DEPENDENCIES:
            raise InvalidInput(
                f"A request may depend on at most {limits.MAX_DEPENDENCIES:,} others. "
                "An array counts as one."
            )
        if not 0 <= self.requeue <= limits.MAX_COUNT:
            raise InvalidInput(f"--requeue must be from 0 to {limits.MAX_COUNT:,}.")
        if self.at is not None and self.not_before is not None:
            raise InvalidInput("Give --at for an exact start or --not-before, not both.")
        if self.kind is Kind.RESERVATION and self.inside is not None:
            raise InvalidInput("Only jobs go into a reservation: leave out --in.")

    @property
    def parents(self) -> frozenset[int]:
        """The ids of all that must be placed before this can be."""
        awaited = self.after | self.after_any
        return awaited if self.inside is None else awaited | {self.inside}

    @property
    def is_reserved(self) -> bool:
        """A reservation, or a job at a fixed time. Neither counts among a user's waiting jobs."""
        return self.kind is Kind.RESERVATION or self.at is not None

    @property
    def asks_for_promise(self) -> bool:
        return self.guarantee or self.is_reserved


@dataclass(frozen=True, slots=True)
class Array:
    """Like jobs, one for each index, of which at most `at_once` run at the same time."""

    indices: tuple[int, ...]
    at_once: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.indices) <= limits.MAX_ARRAY_SIZE:
            raise InvalidInput(f"An array has from 1 to {limits.MAX_ARRAY_SIZE:,} elements.")
        if min(self.indices) < 0 or max(self.indices) > limits.MAX_COUNT:
            raise InvalidInput(f"Array indices run from 0 to {limits.MAX_COUNT:,}.")
        if len(set(self.indices)) < len(self.indices):
            raise InvalidInput("The array names an index twice.")
        if self.at_once is not None and self.at_once < 1:
            raise InvalidInput("An array must let at least 1 element run at once.")


@dataclass(slots=True, eq=False)
class Request:
    """One job or reservation. Only the engine changes it."""

    id: int
    user: str
    submitted: Instant
    terms: Terms
    duration: Seconds
    """The time limit: as asked, or the default."""
    size: Size
    """What it gets or got; without a slot, what it would get on an empty island."""
    array_id: int | None = None
    array_index: int | None = None
    array_at_once: int | None = None

    state: State = State.PLANNED
    reason: str | None = None
    slot: Slot | None = None
    promise: Instant | None = None
    placement: Placement = ()
    attempt: int = 0
    """0 until it first starts."""
    started: Instant | None = None
    ended: Instant | None = None
    exit_code: int | None = None
    stopping: State | None = None
    """For running work that was told to stop: the state that it takes once it is gone."""

    @property
    def is_reservation(self) -> bool:
        return self.terms.kind is Kind.RESERVATION

    @property
    def is_firm(self) -> bool:
        """Whether it holds its slot through a replan."""
        return self.promise is not None or self.state is State.RUNNING

    @property
    def window(self) -> tuple[Instant, Instant] | None:
        """Start and end as users see them: planned or actual, and without overheads."""
        if self.started is not None and self.ended is not None:
            return self.started, self.ended
        if self.slot is None:
            return None
        return self.slot.start, min(self.slot.start + self.duration, self.slot.end)

    def become(self, state: State, reason: str | None = None) -> None:
        assert state is self.state or state in TRANSITIONS[self.state], (self.id, self.state, state)
        self.state, self.reason = state, reason
