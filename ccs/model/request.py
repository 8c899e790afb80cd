"""A request: its terms, and what has become of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ccs.model.attempt import Attempt, Ending, Launched, Preparing, Waiting
from ccs.model.slot import Placement, Size, Slot
from ccs.model.states import PLANNED, RUNNING, TRANSITIONS, State
from ccs.model.terms import Kind, Terms
from ccs.model.time import Instant, Seconds
from ccs.model.use import GpuTotals, Idleness

_RESERVATION = Kind.RESERVATION  # This saves a look-up in the enum, as for the states.


class Usage(NamedTuple):
    """What all attempts of a request have used. It is immutable, so waiting requests share one."""

    cpu_seconds: int = 0
    gpu_seconds: int = 0
    """Both count what was held, up to `Attempt.metered`."""
    cpu_time_ms: int | None = None
    peak_memory_mib: int | None = None
    """Both are as the agents have measured them."""
    run_time: Seconds = 0
    """How much of a restartable job's time its earlier pieces have taken."""
    gpu_totals: GpuTotals | None = None
    idleness: Idleness | None = None
    """It is set once the owner has been told of an idle GPU."""


_UNUSED = Usage()


@dataclass(slots=True, eq=False)
class Request:
    """One job or reservation. Only the engine changes it."""

    id: int
    user: str
    submitted: Instant
    terms: Terms
    duration: Seconds
    """The time limit in force: as asked, by default, as chosen from a range, or as extended."""
    size: Size
    """The slot's size, or without a slot the least that it would get on an empty island."""
    array_id: int | None = None
    array_index: int | None = None
    array_at_once: int | None = None
    lead: Seconds = 0
    trail: Seconds = 0
    """The parts of the slot in which the nodes are deployed, and restored."""
    spare_nodes: int = 0
    """How many of the request's last nodes stand by."""
    preemptible: bool = False
    """It books nothing, and gives way: in the background, by its class, or while it borrows."""

    state: State = PLANNED
    reason: str | None = None
    slot: Slot | None = None
    promise: Instant | None = None
    """The latest start of its slot."""
    placement: Placement = ()
    lapses: Instant | None = None
    """It is tentative until then. A reservation can begin meanwhile, so this is not a phase."""
    attempt: int = 0
    """How many of its attempts have started."""
    current: Attempt = field(default_factory=Attempt)

    # These outlive an attempt.
    usage: Usage = _UNUSED
    times_extended: int = 0
    """How often `--extend` has taken effect."""
    losses: int = 0
    """How many of its attempts were lost with their nodes."""
    breach: str | None = None
    """Why its deadline was not kept."""

    @property
    def account(self) -> str | None:
        return self.terms.account

    @property
    def gpus(self) -> float:
        """The GPUs that it is charged for, which may be a part of one."""
        return self.size.gpus * self.terms.demand.gpu_weight

    @property
    def started(self) -> Instant | None:
        return self.current.started

    @property
    def ended(self) -> Instant | None:
        return self.current.ended

    @property
    def exit_code(self) -> int | None:
        return self.current.exit_code

    @property
    def held_by(self) -> str | None:
        phase = self.current.phase
        return phase.held_by if isinstance(phase, Waiting) else None

    @property
    def stopping(self) -> State | None:
        """If it is on its way out of its nodes: the state that it takes once it is gone."""
        phase = self.current.phase
        return phase.outcome if isinstance(phase, Ending) else None

    @property
    def is_preparing(self) -> bool:
        return isinstance(self.current.phase, Preparing)

    @property
    def has_processes(self) -> bool:
        return isinstance(self.current.phase, Launched) and not self.is_reservation

    @property
    def is_reservation(self) -> bool:
        return self.terms.kind is _RESERVATION

    @property
    def has_bounded_end(self) -> bool:
        return self.terms.has_bounded_end and not self.preemptible

    @property
    def label(self) -> str:
        """Its id as users write it: `7`, or `7_42` for an element of an array."""
        return str(self.id) if self.array_id is None else f"{self.array_id}_{self.array_index}"

    @property
    def is_firm(self) -> bool:
        """Whether it holds its slot through a replan."""
        return self.promise is not None or self.state is RUNNING

    @property
    def within(self) -> int | None:
        """The reservation whose resources it uses."""
        return self.terms.inside or self.current.lender

    @property
    def shown_state(self) -> State:
        """To its owner, a request runs only once it is confirmed and its nodes are deployed."""
        if self.lapses is not None and self.state in (PLANNED, RUNNING) and not self.stopping:
            return State.TENTATIVE
        return PLANNED if self.terms.deploy and self.is_preparing else self.state

    @property
    def promised_start(self) -> Instant | None:
        return None if self.promise is None else self.promise + self.lead

    @property
    def window(self) -> tuple[Instant, Instant] | None:
        """Start and end as users see them: planned or actual, and without overheads."""
        started, ended = self.current.started, self.current.ended
        if started is not None and ended is not None:
            return started, ended
        if self.slot is None:
            return None
        start = self.slot.start + self.lead if started is None else started
        return start, min(start + self.duration, self.slot.end - self.trail)

    def become(self, state: State, reason: str | None = None) -> None:
        assert state is self.state or state in TRANSITIONS[self.state], (self.id, self.state, state)
        self.state, self.reason = state, reason
