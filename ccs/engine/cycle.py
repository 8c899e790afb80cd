"""What one cycle has learned from its events, and the steps that many of them share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ccs.engine.events import Attempt, Decisions
from ccs.model.history import Happening, Note
from ccs.model.request import Request
from ccs.model.schedule import Booking
from ccs.model.slot import Placement, Slot
from ccs.model.states import State
from ccs.model.time import Instant
from ccs.planner.plan import Plan


class Application(NamedTuple):
    """A change that stands only if the plan can take it: a fixed time, or an altered promise."""

    event_index: int
    requests: list[Request]
    undo: Callable[[], None]
    notes: list[Note]


@dataclass(slots=True)
class Cycle:
    plan: Plan
    now: Instant
    decisions: Decisions = field(default_factory=Decisions)
    recovering: bool = False
    freed: bool = False
    """Capacity was freed, so guaranteed requests may move up."""
    damage: str | None = None
    """Why firm slots may have become impossible."""
    applications: list[Application] = field(default_factory=list)
    unplaced: list[Request] = field(default_factory=list)
    """These have no slot yet, and someone waits to hear of one."""
    failed: set[int] = field(default_factory=set)
    """Requests that did not complete, and their arrays."""
    facts: dict[int, Booking] = field(default_factory=dict)
    """Running work whose slot has changed."""

    def note(self, request: Request, what: Happening, text: str) -> None:
        self.decisions.changed[request.id] = request
        self.decisions.notes.append(Note(request.id, self.now, what, request.state, text))

    def withdraw(self, request: Request) -> None:
        """Take a request out of the plan, with its slot."""
        if request.is_firm:
            self.decisions.mapping.released.append(request.id)
        if request.state is State.RUNNING and not request.is_reservation:
            self.decisions.forgets.append(Attempt(request.id, request.attempt))
        self.plan.remove(request)
        self.facts.pop(request.id, None)
        self.freed = True

    def wait_anew(self, request: Request, state: State) -> None:
        """Put a withdrawn request back, with neither slot nor promise."""
        request.become(state)
        request.slot = request.promise = request.started = request.stopping = None
        request.placement = ()
        self.plan.add(request)
        if state is State.PLANNED:
            self.unplaced.append(request)

    def rebook_running(self, request: Request, slot: Slot, placement: Placement) -> None:
        self.plan.release(request)
        self.plan.book(request, slot, firm=True)
        request.slot, request.placement = slot, placement
        self.facts[request.id] = Booking.of(request, slot, True, placement)
        self.decisions.changed[request.id] = request

    def stop(self, request: Request, state: State, reason: str | None) -> None:
        """End a request as soon as it can be: running work first has to be gone."""
        if request.state is not State.RUNNING:
            self.end(request, state, reason)
            return
        first_time = request.stopping is None
        if first_time or request.stopping is State.PLANNED:
            request.stopping, request.reason = state, reason
            self.decisions.changed[request.id] = request
        if not first_time:
            return
        if not request.is_reservation:
            self.decisions.stops.append(Attempt(request.id, request.attempt))
        elif not self._clear(request):
            self.end(request, state, reason)
            return
        self.note(request, Happening.STOPPING, f"Stopping: {reason or 'its time is over'}.")

    def _clear(self, reservation: Request) -> bool:
        """Stop the jobs in a reservation, and say whether some are still there."""
        for job in self.plan.contents(reservation):
            timed_out = job.state is State.RUNNING and reservation.stopping is State.COMPLETED
            if not job.state.is_final:
                state = State.TIMEOUT if timed_out else State.CANCELLED
                self.stop(job, state, f"reservation {reservation.id} ended")
        return bool(self.plan.contents(reservation))

    def end(self, request: Request, state: State, reason: str | None) -> None:
        """Also cancels what can now never run, and so on down the chain."""
        ending = [(request, state, reason)]
        while ending:
            request, state, reason = ending.pop()
            if request.state.is_final:
                continue
            was_running = request.state is State.RUNNING
            self.withdraw(request)
            request.become(state, reason)
            request.slot, request.stopping = None, None
            request.placement = request.placement if was_running else ()
            request.ended = self.now if request.ended is None else request.ended
            self.note(request, Happening.ENDED, _epitaph(request))
            ending += ((other, State.CANCELLED, why) for other, why in self._doomed_by(request))
            reservation = self.plan.requests.get(request.terms.inside or 0)
            if not (was_running and reservation and reservation.stopping):
                continue
            if not self.plan.contents(reservation):
                ending.append((reservation, reservation.stopping, reservation.reason))

    def _doomed_by(self, request: Request) -> list[tuple[Request, str]]:
        doomed = [(job, f"reservation {request.id} ended") for job in self.plan.contents(request)]
        if request.state is not State.COMPLETED:
            for id in filter(None, (request.id, request.array_id)):
                if id not in self.failed:
                    self.failed.add(id)
                    doomed += [
                        (other, f"it needed {id} to complete")
                        for other in self.plan.dependants.get(id, {}).values()
                        if id in other.terms.after
                    ]
        return doomed


def _epitaph(request: Request) -> str:
    text = "Timed out" if request.state is State.TIMEOUT else request.state.capitalize()
    if request.exit_code:
        text += f" with exit code {request.exit_code}"
    return f"{text}: {request.reason}." if request.reason else f"{text}."
