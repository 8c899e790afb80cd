"""What users ask for. A handler either raises before it changes anything, or changes the plan."""

from collections.abc import Callable
from dataclasses import fields, replace

from ccs.engine.cycle import Application, Cycle
from ccs.engine.events import Alter, Attempt, Cancel, Hold, Release, Signal, Submit
from ccs.model.errors import DoesNotFit, InvalidInput, NotFound, Refused
from ccs.model.history import Happening
from ccs.model.notation import count, format_duration, listing
from ccs.model.request import Kind, Request, Terms
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.time import MINUTE, Instant, Seconds, stamp
from ccs.planner.admission import admit

_CLOCK_SLACK = MINUTE
"""A fixed start this little in the past means now: `--at now` takes time to arrive."""


def on_submit(cycle: Cycle, event: Submit, id: int) -> int:
    """Returns how many ids it used, from `id` on. An array has one of its own."""
    plan, array = cycle.plan, event.array
    if array and event.terms.kind is Kind.RESERVATION:
        raise InvalidInput("A reservation cannot be an array.")
    if event.hold and event.terms.at is not None:
        raise InvalidInput("A held request has no start. Give --at or --hold, not both.")
    _check_parents(cycle, event.terms, id, event.failed)
    terms, duration, size = admit(plan, on_time(event.terms, cycle.now), cycle.now)
    indices = array.indices if array else (None,)
    if not event.hold:
        _check_cap(cycle, event.user, terms, len(indices))

    state = State.HELD if event.hold else State.PLANNED
    requests = []
    for own_id, index in enumerate(indices, id + 1 if array else id):
        request = Request(own_id, event.user, cycle.now, terms, duration, size, state=state)
        if array:
            request.array_id, request.array_index, request.array_at_once = id, index, array.at_once
        plan.add(request)
        cycle.note(
            request, Happening.SUBMITTED, "Submitted, and held." if event.hold else "Submitted."
        )
        requests.append(request)
    if not event.hold:
        cycle.unplaced += requests

    def undo() -> None:
        for request in requests:
            plan.remove(request)
            del cycle.decisions.changed[request.id]

    if terms.at is not None:
        _apply(cycle, requests, undo, len(requests))
    return len(indices) + bool(array)


def on_cancel(cycle: Cycle, event: Cancel) -> None:
    for request in cycle.plan.named(event.id):
        if not request.state.is_final:
            early = request.is_reservation and request.state is State.RUNNING
            running = "it was released early" if early else "it was cancelled while it ran"
            cycle.stop(request, State.CANCELLED, running if request.started is not None else None)


def on_hold(cycle: Cycle, event: Hold) -> None:
    for request in _not_started(cycle, event.id, "held"):
        if request.state is State.HELD:
            continue
        gave_up = "" if request.promise is None else " It gave up its promise."
        cycle.withdraw(request)
        cycle.wait_anew(request, State.HELD)
        cycle.note(request, Happening.HELD, f"Held.{gave_up}")
    if cycle.plan.dependants:
        cycle.damage = f"{event.id}, which it waits for, was held"


def on_release(cycle: Cycle, event: Release) -> None:
    plan = cycle.plan
    held = [request for request in plan.named(event.id) if request.state is State.HELD]
    for request in held:
        on_time(request.terms, cycle.now)
    if held:
        _check_cap(cycle, held[0].user, held[0].terms, len(held))

    def put(request: Request, state: State) -> None:
        plan.remove(request)
        cycle.wait_anew(request, state)

    def undo() -> None:
        for request in held:
            if not request.state.is_final:
                put(request, State.HELD)

    for request in held:
        put(request, State.PLANNED)
        cycle.note(request, Happening.RELEASED, "Released.")
    if any(request.terms.at is not None for request in held):
        _apply(cycle, held, undo, len(held))


def on_alter(cycle: Cycle, event: Alter) -> None:
    requests = _not_started(cycle, event.id, "altered")
    admitted: dict[Terms, tuple[Terms, Seconds, Size]] = {}
    for request in requests:
        if request.terms not in admitted:
            admitted[request.terms] = _admit_altered(cycle, event, request, len(requests))
    before = {r: (r.terms, r.duration, r.size) for r in requests}

    def undo() -> None:
        for request, old in before.items():
            if not request.state.is_final:
                _set_terms(cycle, request, *old)

    applicants = []
    for request, (old, _, _) in before.items():
        _set_terms(cycle, request, *admitted[old])
        cycle.note(request, Happening.ALTERED, f"Altered: {_difference(old, request.terms)}.")
        if request.state is not State.HELD:
            cycle.unplaced.append(request)
            is_firm = request.promise is not None or request.terms.at is not None
            if is_firm and _moves_slot(old, request.terms):
                applicants.append(request)
    cycle.freed = True
    if applicants:
        _apply(cycle, applicants, undo, len(requests))


def on_signal(cycle: Cycle, event: Signal) -> None:
    if not 1 <= event.number <= 64:
        raise InvalidInput(f"There is no signal {event.number}. They run from 1 to 64.")
    requests = cycle.plan.named(event.id)
    jobs = [job for job in requests if job.state is State.RUNNING and not job.is_reservation]
    if not jobs:
        raise Refused(f"{event.id} is not a running job, so it has no process to signal.")
    for job in jobs:
        cycle.decisions.signals.append((Attempt(job.id, job.attempt), event.number))
        cycle.note(job, Happening.SIGNALLED, f"Sent signal {event.number}.")


def on_time(terms: Terms, now: Instant) -> Terms:
    if terms.at is None or terms.at >= now:
        return terms
    if terms.at < now - _CLOCK_SLACK:
        raise DoesNotFit(f"{stamp(terms.at)} has passed. Give a later --at.")
    return replace(terms, at=now)


def _apply(cycle: Cycle, applicants: list[Request], undo: Callable[[], None], notes: int) -> None:
    """The event that is being handled, with its last `notes`, stands or falls with these."""
    decisions = cycle.decisions
    index = len(decisions.answers)
    cycle.applications.append(Application(index, applicants, undo, decisions.notes[-notes:]))


def _not_started(cycle: Cycle, id: int, verb: str) -> list[Request]:
    requests = [r for r in cycle.plan.named(id) if r.state is not State.RUNNING]
    if not requests:
        what = "started" if cycle.plan.named(id) else "ended"
        raise Refused(f"{id} has {what}. Only a waiting request can be {verb}.")
    return requests


def _check_parents(cycle: Cycle, terms: Terms, own_id: int, failed: frozenset[int]) -> None:
    """Parents are older, so there are no circles."""
    for id in sorted(terms.parents):
        if not 0 < id < own_id:
            raise NotFound(f"There is no request {id} older than this one.")
        if id in terms.after and (id in failed or id in cycle.failed):
            raise Refused(f"{id} did not complete, so this would never run. --after-any would.")
    if terms.inside in terms.after | terms.after_any:
        raise Refused(f"A job cannot run both in reservation {terms.inside} and after it.")


def _check_cap(cycle: Cycle, user: str, terms: Terms, number: int) -> None:
    """Nobody can lock the whole future by asking."""
    if terms.at is not None or not terms.asks_for_promise:
        return
    cap = cycle.plan.island.planning.max_guaranteed_per_user
    has = sum(r.user == user and r.terms.at is None for r in cycle.plan.asking.values())
    if has + number > cap:
        raise Refused(
            f"A user may ask for {count(cap, 'promise')} at a time (max_guaranteed_per_user), and "
            f"this would make {has + number}. Leave out --guarantee, or wait for some to start."
        )


def _admit_altered(
    cycle: Cycle, event: Alter, request: Request, number: int
) -> tuple[Terms, Seconds, Size]:
    old = request.terms
    new = event.change(old)
    if (new.kind, new.inside) != (old.kind, old.inside):
        raise InvalidInput("A request cannot change its kind or its reservation. Submit it anew.")
    _check_parents(cycle, new, request.array_id or request.id, event.failed)
    if not old.asks_for_promise and request.state is not State.HELD:
        _check_cap(cycle, request.user, new, number)
    if not _moves_slot(old, new):
        return new, request.duration, request.size
    return admit(cycle.plan, on_time(new, cycle.now), cycle.now)


def _moves_slot(old: Terms, new: Terms) -> bool:
    return replace(new, name=old.name, requeue=old.requeue, guarantee=old.guarantee) != old


def _set_terms(cycle: Cycle, request: Request, terms: Terms, duration: Seconds, size: Size) -> None:
    """A promised slot stays booked until the new terms have been tried."""
    cycle.plan.remove(request)
    request.terms, request.duration, request.size = terms, duration, size
    cycle.plan.add(request)
    if request.promise is not None and request.slot is not None:
        cycle.plan.book(request, request.slot, firm=True)


def _difference(old: Terms, new: Terms) -> str:
    changes = []
    for was, becomes in ((old, new), (old.demand, new.demand)):
        for field in fields(was):
            value = getattr(becomes, field.name)
            if field.name != "demand" and value != getattr(was, field.name):
                changes.append(f"{field.name.replace('_', ' ')} {_shown(field.name, value)}")
    return ", ".join(changes) or "nothing changed"


def _shown(name: str, value: object) -> str:
    if isinstance(value, frozenset):
        return listing(sorted(value)) or "cleared"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int) and name in ("duration", "at", "not_before"):
        return format_duration(value) if name == "duration" else stamp(value)
    return "cleared" if value is None else repr(value)
