"""What one cycle has learned from its events."""

from dataclasses import dataclass, field

from ccs.engine.applications import Admission, Rebooking
from ccs.engine.events import Decisions, Start
from ccs.model.history import Cause, Happening, Note
from ccs.model.machine import NodeState
from ccs.model.request import Request
from ccs.model.schedule import Booking
from ccs.model.slot import Placement, Size, Slot
from ccs.model.states import RUNNING
from ccs.model.time import Instant
from ccs.planner.plan import Plan


@dataclass(slots=True)
class Cycle:
    plan: Plan
    now: Instant
    decisions: Decisions = field(default_factory=Decisions)
    freed: bool = False
    """Capacity was freed, so guaranteed requests may move up."""
    damage: str | None = None
    """Why firm slots may have become impossible."""
    admissions: list[Admission] = field(default_factory=list)
    rebookings: dict[int, Rebooking] = field(default_factory=dict)
    unplaced: list[Request] = field(default_factory=list)
    """These have no slot yet, and someone waits to hear of one."""
    altered: list[Request] = field(default_factory=list)
    """Their size is the least that their new terms allow, until the cycle settles."""
    failed: set[int] = field(default_factory=set)
    """Requests that did not complete, and their arrays."""
    facts: dict[int, Booking] = field(default_factory=dict)
    """Running work whose slot has changed, whoever minds."""
    charges: list[tuple[str, int, Instant]] = field(default_factory=list)
    """For the policy: user, CPU seconds, and when."""
    ended: list[Request] = field(default_factory=list)
    """For the policy, too."""
    _updated: dict[Request, int] = field(default_factory=dict)

    @property
    def event_index(self) -> int:
        return len(self.decisions.answers)

    def note(
        self, request: Request, what: Happening, text: str, cause: Cause | None = None
    ) -> None:
        self.decisions.changed[request.id] = request
        note = Note(request.id, self.now, what, request.shown_state, text, cause)
        self.decisions.notes.append(note)

    def harm(self, cause: str) -> None:
        self.damage = self.damage or cause

    def set_nodes(self, states: dict[str, NodeState]) -> None:
        down = self.plan.down
        self.plan.set_nodes(states)
        self.decisions.nodes |= states
        if self.plan.down != down:
            self.decisions.mapping.down = self.plan.down
            self.freed = True  # If nodes went, the repair leaves gaps.

    def change_running(self, request: Request, slot: Slot, placement: Placement) -> None:
        """Give running work this slot as a matter of fact. A repair must follow if it grew."""
        self.reshape(request, slot, placement)
        if not request.terms.background:
            self.plan.release(request)
            self.plan.book(request, slot, firm=True)
        self.facts[request.id] = Booking.of(request, slot, True, placement)

    def reshape(self, request: Request, slot: Slot, placement: Placement) -> None:
        if placement != request.placement:
            self.meter(request)
            request.size = Size.of(slot.shares) if slot.shares else request.size
        request.slot, request.placement = slot, placement
        self.decisions.changed[request.id] = request

    def tell_agent(self, job: Request) -> None:
        """Of a new limit, end or set of nodes."""
        if not job.is_reservation and not job.progress.withheld:
            self._updated[job] = job.attempt

    def order_updates(self) -> None:
        """Last of all, since a job may have changed again, or ended."""
        if not self._updated:
            return
        self.decisions.updates = [
            Start.of(job, self.plan.island.planning)
            for job, attempt in self._updated.items()
            if job.state is RUNNING and job.attempt == attempt and not job.progress.withheld
        ]

    def meter(self, request: Request) -> None:
        """Count what it has held since it was last metered."""
        progress = request.progress
        until = self.now if request.ended is None else request.ended
        if progress.metered is not None and until > progress.metered:
            seconds, progress.metered = until - progress.metered, until
            progress.cpu_seconds += request.size.cpus * seconds
            progress.gpu_seconds += request.size.gpus * seconds
            if progress.prepaid:
                self.charges.append((request.user, request.size.cpus * seconds, until))
