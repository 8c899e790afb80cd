"""What one cycle has learned from its events."""

from dataclasses import dataclass, field

from ccs.engine.events import Decisions
from ccs.engine.plan_changes import Admission, Rebooking
from ccs.engine.time_limits import start_order
from ccs.model.charge import Charge
from ccs.model.history import Cause, EventKind, Note
from ccs.model.machine import NodeState
from ccs.model.request import Request
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Placement, Size, Slot
from ccs.model.time import Instant
from ccs.planner.plan import Plan


@dataclass(slots=True)
class Cycle:
    plan: Plan
    now: Instant
    decisions: Decisions = field(default_factory=Decisions)
    freed: bool = False
    """Capacity was freed, so guaranteed requests may move up."""
    owes_lift: bool = False
    """An earlier cycle has paused before all guaranteed requests could move up."""
    goes_on: bool = False
    """Nothing has happened since the pass has paused."""
    repair_cause: str | None = None
    """Why firm slots may have become impossible, so that the plan needs a repair."""
    admissions: list[Admission] = field(default_factory=list)
    rebookings: dict[int, Rebooking] = field(default_factory=dict)
    unplaced: list[Request] = field(default_factory=list)
    """These requests have no slot yet, and a client waits to hear of one."""
    altered: list[Request] = field(default_factory=list)
    """Until the cycle settles, these requests have the least size that their new terms allow."""
    failed: set[int] = field(default_factory=set)
    """Requests that did not complete, and their arrays."""
    imposed: dict[int, Booking] = field(default_factory=dict)
    """Bookings of running work that have changed, and that the plan cannot decline."""
    charges: list[Charge] = field(default_factory=list)
    """The policy is told of these charges."""
    ended: list[Request] = field(default_factory=list)
    """The policy learns from these requests."""
    _updated: dict[Request, int] = field(default_factory=dict)

    @property
    def event_index(self) -> int:
        return len(self.decisions.answers)

    def note(
        self, request: Request, what: EventKind, text: str, cause: Cause | None = None
    ) -> None:
        self.decisions.changed[request.id] = request
        note = Note(request.id, self.now, what, request.shown_state, text, cause)
        self.decisions.notes.append(note)

    def before(self, schedule: Schedule) -> Schedule:
        """Put in front of a trial's schedule what this cycle has not yet told the mapper."""
        mapping, anew = self.decisions.mapping, {it.id for it in schedule.bookings}
        anew.update(schedule.released)
        imposed = [booking for id, booking in self.imposed.items() if id not in anew]
        out = mapping if schedule.down is None else schedule
        released, bookings = mapping.released + schedule.released, imposed + schedule.bookings
        return Schedule(released, bookings, out.down, out.gpus_out)

    def needs_repair(self, cause: str) -> None:
        self.repair_cause = self.repair_cause or cause

    def set_nodes(self, states: dict[str, NodeState]) -> None:
        out = self.plan.down, self.plan.gpus_out
        self.plan.set_nodes(states)
        self.decisions.nodes |= states
        if (self.plan.down, self.plan.gpus_out) != out:
            self.tell_mapper_what_is_out()

    def tell_mapper_what_is_out(self) -> None:
        mapping = self.decisions.mapping
        mapping.down, mapping.gpus_out = self.plan.down, self.plan.gpus_out
        self.freed = True  # If nodes went, the repair leaves gaps.

    def change_running(self, request: Request, slot: Slot, placement: Placement) -> None:
        """Impose this slot on running work. If the slot grew, the caller must ask for a repair."""
        self.reshape(request, slot, placement)
        if request.preemptible:
            self.plan.note_change(request)
        else:
            self.plan.release(request)
            self.plan.book(request, slot, firm=True)
        self.imposed[request.id] = Booking.of(request, slot, True, placement)

    def reshape(self, request: Request, slot: Slot, placement: Placement) -> None:
        if placement != request.placement:
            self.meter(request)
            prepaid, at = request.current.prepaid, request.started or self.now
            refund = Charge.of(request, -prepaid, at)
            request.size = Size.of(slot.shares) if slot.shares else request.size
            if self.plan.user_turns is not None:
                self.plan.user_turns.note_running(request)
            # The end refunds GPUs by the size that the request has then.
            if (anew := Charge.of(request, prepaid, at)).gpu_seconds != -refund.gpu_seconds:
                self.charges += refund, anew
        request.slot, request.placement = slot, placement
        self.decisions.changed[request.id] = request

    def tell_agent(self, job: Request) -> None:
        """Have the job's agents told of its new limit, end or set of nodes."""
        if job.has_processes:
            self._updated[job] = job.attempt

    def order_updates(self) -> None:
        """This comes last in a cycle, since a job may have changed again, or ended."""
        if not self._updated:
            return
        self.decisions.updates = [
            start_order(self.plan, job)
            for job, attempt in self._updated.items()
            if job.attempt == attempt and job.has_processes
        ]

    def meter(self, request: Request) -> None:
        """Add to the request's usage what it has held since it was last metered."""
        attempt, usage = request.current, request.usage
        until = self.now if attempt.ended is None else attempt.ended
        if attempt.metered is not None and until > attempt.metered:
            seconds, attempt.metered = until - attempt.metered, until
            request.usage = usage._replace(
                cpu_seconds=usage.cpu_seconds + request.size.cpus * seconds,
                gpu_seconds=usage.gpu_seconds + round(request.gpus * seconds),
            )
            if attempt.prepaid:
                self.charges.append(Charge.of(request, request.size.cpus * seconds, until))
