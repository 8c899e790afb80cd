"""What users ask for. A handler either raises before it changes anything, or changes the plan."""

import contextlib
from dataclasses import fields, replace
from functools import partial
from operator import attrgetter

from ccs.engine import ending
from ccs.engine.cycle import Cycle
from ccs.engine.events import (
    AgentsBack,
    AttemptId,
    Cancel,
    Confirm,
    Hold,
    Notice,
    Release,
    Requeue,
    Signal,
    Submit,
)
from ccs.engine.maintenance import cut_short_for
from ccs.engine.plan_changes import Admission
from ccs.model.attempt import NO_AGENT, Attempt, Stopping
from ccs.model.errors import CcsError, Denied, DoesNotFit, InvalidInput, NotFound, Refused
from ccs.model.history import EventKind
from ccs.model.notation import format_duration
from ccs.model.request import Request
from ccs.model.states import HELD, PLANNED, RUNNING, State
from ccs.model.terms import Array, Kind, Terms
from ccs.model.time import MINUTE, Instant, stamp
from ccs.planner.admission import admit, check_counts
from ccs.planner.block_reasons import label_of
from ccs.planner.plan import Plan
from ccs.planner.transaction import Transaction

_CLOCK_SLACK = MINUTE
"""A fixed start this little in the past means now: `--at now` takes time to arrive."""
_fields_of_request = attrgetter(*(field.name for field in fields(Request)))
_fields_of_attempt = attrgetter(*(field.name for field in fields(Attempt)))


def on_submit(cycle: Cycle, event: Submit, id: int) -> int:
    """Return how many ids were used, from `id` on. An array has an id of its own."""
    plan, array, terms = cycle.plan, event.array, next_occurrence(cycle.plan, event.terms)
    if array and (terms.kind is Kind.RESERVATION) != bool(array.starts):
        raise InvalidInput("Jobs come as an array, and reservations as a series with --every.")
    if event.hold and (terms.at is not None or terms.deadline or terms.tentative):
        raise InvalidInput("A held request has no slot, so no --at, --deadline or --tentative.")
    if event.force and not (terms.maintenance and terms.at is not None and terms.demand.on):
        raise InvalidInput("--force is for maintenance of named nodes, with --at.")
    if terms.parents:
        terms = check_parents(cycle, terms, id, event.failed)
    first = admit_now(cycle, id, event.user, terms)
    requests = _elements(cycle, first, array) if array else [first]
    check_counts(plan, first, len(requests), cycle.now)
    if event.force:
        cut_short_for(cycle, first)

    with Transaction(plan) as change:
        for request in requests:
            if terms.tentative:
                request.lapses = _lapse(request, cycle.now + terms.tentative)
            ending.wait_anew(cycle, request, HELD if event.hold else PLANNED)
            text = "Submitted, and held." if event.hold else "Submitted."
            cycle.note(request, EventKind.SUBMITTED, text)
        change.commit()
    if terms.at is not None or terms.deadline:
        for request in requests:  # Nobody hears of a refused submit.
            change.on_rollback(None, partial(cycle.decisions.changed.pop, request.id))
        apply_for(cycle, requests, change, len(requests), event.force)
    return len(requests) + bool(array)


def on_cancel(cycle: Cycle, event: Cancel) -> None:
    for request in cycle.plan.named(event.id):
        if not request.state.is_final:
            running = "it was released early" if request.is_reservation else "its owner stopped it"
            reason = running if request.shown_state is RUNNING else None
            if event.by and event.by != request.user:
                reason = f"{event.by} cancelled it"
            ending.stop(cycle, request, State.CANCELLED, reason)
            if event.deferred and isinstance(phase := request.current.phase, Stopping):
                request.current.enter(replace(phase, since=0))


def on_confirm(cycle: Cycle, event: Confirm) -> None:
    requests = [r for r in cycle.plan.named(event.id) if not r.stopping]
    if not requests:
        raise Refused(
            f"{event.id} has lapsed or ended. Ask again; `ccs offers` shows what is free."
        )
    for request in requests:
        if request.lapses is not None:
            request.lapses = None
            cycle.note(request, EventKind.CONFIRMED, "Confirmed.")
            cycle.freed = True  # The request may move up now.


def on_hold(cycle: Cycle, event: Hold) -> None:
    for request in not_started(cycle, event.id, "held"):
        by = None if event.by in ("", request.user) else event.by
        if request.state is HELD and by in (None, request.held_by):
            continue
        gave_up = "" if request.promise is None else " It gave up its promise."
        ending.withdraw(cycle, request)
        ending.wait_anew(cycle, request, HELD, held_by=by)
        cycle.note(request, EventKind.HELD, f"Held{f' by {by}' if by else ''}.{gave_up}")
    if cycle.plan.dependants:
        cycle.needs_repair(f"{event.id}, which it waits for, was held")


def on_release(cycle: Cycle, event: Release) -> None:
    plan = cycle.plan
    held = [request for request in plan.named(event.id) if request.state is HELD]
    if not held and any(request.is_reservation for request in plan.named(event.id)):
        raise Refused(f"{event.id} is not held. `ccs cancel {event.id}` gives a reservation back.")
    for request in held:
        if (by := request.held_by) not in (None, NO_AGENT) and event.by == request.user:
            raise Denied(f"{by} has held {event.id}. Ask an operator to release it.")
        on_time(request.terms, cycle.now)
    if held:
        check_counts(plan, held[0], len(held), cycle.now, replaced=held)

    with Transaction(plan) as change:
        for request in held:
            plan.remove(request)
            change.save(request, request, "state", "reason", "current", "preemptible")
            ending.wait_anew(cycle, request, PLANNED)
            cycle.note(request, EventKind.RELEASED, "Released.")
        change.commit()
    cycle.freed |= any(it.id in plan.dependants or it.array_id in plan.dependants for it in held)
    if any(request.terms.at is not None or request.terms.deadline for request in held):
        apply_for(cycle, held, change, len(held))


def on_agents_back(cycle: Cycle, event: AgentsBack) -> None:
    held = [it for it in cycle.plan.requests.values() if it.held_by == NO_AGENT]
    for job in held:
        if job.user in event.users:
            with contextlib.suppress(CcsError):  # Its fixed start may have passed.
                on_release(cycle, Release(job.id))


def on_signal(cycle: Cycle, event: Signal) -> None:
    if not 1 <= event.number <= 64:
        raise InvalidInput(f"There is no signal {event.number}. They run from 1 to 64.")
    jobs = [job for job in cycle.plan.named(event.id) if job.has_processes]
    if not jobs:
        raise Refused(f"{event.id} is not a running job, so it has no process to signal.")
    for job in jobs:
        cycle.decisions.signals.append(
            Notice(AttemptId(job.id, job.attempt), event.number, event.if_caught)
        )
        cycle.note(job, EventKind.SIGNALLED, f"Sent signal {event.number}.")


def on_requeue(cycle: Cycle, event: Requeue) -> None:
    named = cycle.plan.named(event.id)
    jobs = [job for job in named if job.shown_state is RUNNING and not job.is_reservation]
    if event.attempt and len(named) == 1 and not named[0].is_reservation:
        jobs = [job for job in jobs if job.attempt == event.attempt]
    elif not jobs:
        raise Refused(f"{event.id} is not a running job. `ccs retry` runs a finished one again.")
    for job in jobs:
        ending.stop(cycle, job, PLANNED, "it was requeued")


def on_time(terms: Terms, now: Instant) -> Terms:
    if terms.at is None or terms.at >= now:
        return terms
    if terms.at < now - _CLOCK_SLACK:
        raise DoesNotFit(f"{stamp(terms.at)} has passed. Give a later --at.")
    return replace(terms, at=now)


def next_occurrence(plan: Plan, terms: Terms) -> Terms:
    """`--in` with the id of a series means its reservation that runs or comes next."""
    if terms.inside not in plan.arrays:
        return terms
    series = (r for r in plan.arrays[terms.inside].values() if not r.stopping)
    first = min(series, key=lambda request: request.id, default=None)
    return replace(terms, inside=first.id) if first else terms


def admit_now(cycle: Cycle, id: int, user: str, terms: Terms) -> Request:
    request = admit(cycle.plan, id, user, on_time(terms, cycle.now), cycle.now)
    at, lead = request.terms.at, request.lead
    if at is not None and at - lead < cycle.now:
        raise DoesNotFit(
            f"Deploying {terms.deploy} takes {format_duration(lead)}, so the soonest --at is "
            f"{stamp(cycle.now + lead)}."
        )
    if terms.tentative and _lapse(request, cycle.now + 1) <= cycle.now:
        raise Refused("A tentative job must be confirmed before its start. Give a later --at.")
    return request


def _lapse(request: Request, asked: Instant) -> Instant:
    """A reservation can begin while it is tentative. A job cannot."""
    at = request.terms.at
    return asked if at is None or request.is_reservation else min(asked, at - request.lead)


def _elements(cycle: Cycle, first: Request, array: Array) -> list[Request]:
    elements = []
    for position, index in enumerate(array.indices):
        id = first.id + 1 + position
        if array.starts:
            element = admit_now(
                cycle, id, first.user, replace(first.terms, at=array.starts[position])
            )
        else:
            element = copy_of(first)
        element.id, element.array_id, element.array_index = id, first.id, index
        element.array_at_once = array.at_once
        elements.append(element)
    return elements


def copy_of(request: Request) -> Request:
    """Much faster than `copy`, which counts for the elements of a large array."""
    other = Request(*_fields_of_request(request))
    other.current = Attempt(*_fields_of_attempt(request.current))
    return other


def apply_for(
    cycle: Cycle,
    applicants: list[Request],
    change: Transaction,
    notes: int,
    force: bool = False,
) -> None:
    """If the plan cannot take the applicants, undo the current event and its last `notes`."""
    decisions, index = cycle.decisions, cycle.event_index
    untrue = set(decisions.notes[-notes:])

    def decline(message: str) -> None:
        change.roll_back()
        decisions.answers[index] = DoesNotFit(message)
        decisions.notes = [
            note
            for note in decisions.notes
            if note not in untrue and note.request_id in decisions.changed
        ]

    cycle.admissions.append(Admission(applicants, decline, force))


def not_started(cycle: Cycle, id: int, verb: str) -> list[Request]:
    requests = [r for r in cycle.plan.named(id) if r.state is not RUNNING]
    if not requests and cycle.plan.named(id):
        others = " `ccs extend` and `ccs resize` change running work." * (verb == "altered")
        label = label_of(cycle.plan, id)
        raise Refused(f"{label} has started. Only a waiting request can be {verb}.{others}")
    if not requests:
        raise Refused(f"{id} has ended. Only a waiting request can be {verb}.")
    return requests


def check_parents(cycle: Cycle, terms: Terms, own_id: int, failed: frozenset[int]) -> Terms:
    """Return the terms as they are after the failures that are known.

    Parents must be older than the request, so dependencies cannot form a cycle.
    """
    terms = terms.given_failure_of(failed).given_failure_of(cycle.failed)
    for id in sorted(terms.parents):
        if not 0 < id < own_id:
            raise NotFound(f"There is no request {id} older than this one.")
        if id in terms.after and (id in failed or id in cycle.failed):
            raise Refused(f"{id} did not complete, so this would never run. --after-any would.")
        if id in terms.after_failure and not cycle.plan.named(id):
            raise Refused(f"{id} has completed, so this would never run. --after-any would.")
    reservation = cycle.plan.requests.get(terms.inside or 0)
    if reservation and {reservation.id, reservation.array_id} & terms.awaited:
        raise Refused(f"A job cannot run both in reservation {terms.inside} and after it.")
    return terms
