"""A request: its terms, and what has become of it."""

from dataclasses import dataclass, field

from ccs.model.slot import Placement, Size, Slot
from ccs.model.states import PLANNED, RUNNING, TRANSITIONS, State
from ccs.model.terms import Kind, Terms
from ccs.model.time import Instant, Seconds

_RESERVATION = Kind.RESERVATION  # As with the states, to save the look-up.


@dataclass(slots=True)
class Progress:
    """What only some requests have to remember. Each value is plain enough for JSON."""

    lapses: Instant | None = None
    """It is tentative until then."""
    lead: Seconds = 0
    trail: Seconds = 0
    """The parts of its slot in which its nodes are deployed, and restored."""
    chores: dict[str, str] = field(default_factory=dict)
    """The nodes that are busy with one of those, and with which."""
    withheld: bool = False
    """It holds its nodes but has no process: they are not yet fit for it, or it has ended."""
    cut_short: str | None = None
    """Why its limit is shorter than it was given."""
    restored: bool = False
    stopped: Instant | None = None
    """When it was told to stop."""
    extensions: int = 0
    warned: bool = False
    used: Seconds = 0
    """Of a restartable job's time, by its earlier pieces."""
    losses: int = 0
    """How many of its attempts were lost with their nodes."""
    spare_nodes: int = 0
    """The last so many of its nodes stand by."""
    breach: str | None = None
    """Why its deadline was not kept."""
    cpu_seconds: int = 0
    gpu_seconds: int = 0
    """Held until `metered`, which is the last resize or the end of an attempt."""
    metered: Instant | None = None
    prepaid: int = 0
    """The CPU seconds that the policy was charged when this attempt started."""
    cpu_time_ms: int | None = None
    peak_memory_mib: int | None = None
    """Both as the agents have measured them."""
    failure: str | None = None
    """For programs: why its last attempt failed."""
    doubtful: int | None = None
    """An attempt known only from a backup. It is adopted if it still runs, and never started."""
    held_by: str | None = None
    """The operator who has held it, so that its owner cannot release it."""
    idle_since: Instant | None = None
    host: int | None = None
    """The reservation whose idle part a background job is using."""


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
    """What it gets or got; without a slot, the least that it would get of an empty island."""
    array_id: int | None = None
    array_index: int | None = None
    array_at_once: int | None = None

    state: State = PLANNED
    reason: str | None = None
    slot: Slot | None = None
    promise: Instant | None = None
    """For the start of its slot."""
    placement: Placement = ()
    attempt: int = 0
    """0 until it first starts."""
    started: Instant | None = None
    ended: Instant | None = None
    exit_code: int | None = None
    stopping: State | None = None
    """For running work that was told to stop: the state that it takes once it is gone."""
    progress: Progress = field(default_factory=Progress)

    @property
    def is_reservation(self) -> bool:
        return self.terms.kind is _RESERVATION

    @property
    def is_firm(self) -> bool:
        """Whether it holds its slot through a replan."""
        return self.promise is not None or self.state is RUNNING

    @property
    def within(self) -> int | None:
        """The reservation whose resources it uses."""
        return self.terms.inside or self.progress.host

    @property
    def shown_state(self) -> State:
        """To its owner, a request runs only once it is confirmed and its nodes are deployed."""
        is_tentative = self.progress.lapses is not None
        is_unready = is_tentative or (self.progress.withheld and self.terms.deploy)
        if is_unready and self.state in (PLANNED, RUNNING) and not self.stopping:
            return State.TENTATIVE if is_tentative else PLANNED
        return self.state

    @property
    def promised_start(self) -> Instant | None:
        return None if self.promise is None else self.promise + self.progress.lead

    @property
    def window(self) -> tuple[Instant, Instant] | None:
        """Start and end as users see them: planned or actual, and without overheads."""
        if self.started is not None and self.ended is not None:
            return self.started, self.ended
        if self.slot is None:
            return None
        start = self.slot.start + self.progress.lead if self.started is None else self.started
        return start, min(start + self.duration, self.slot.end - self.progress.trail)

    def become(self, state: State, reason: str | None = None) -> None:
        assert state is self.state or state in TRANSITIONS[self.state], (self.id, self.state, state)
        self.state, self.reason = state, reason
