"""Gives a waiting request new terms. If they are refused, nothing changes."""

from contextlib import suppress
from dataclasses import fields, replace

from ccs.engine import ending
from ccs.engine.commands import admit_now, apply_for, check_parents, not_started
from ccs.engine.cycle import Cycle
from ccs.engine.events import Alter
from ccs.model.errors import DoesNotFit, InvalidInput, Refused
from ccs.model.history import EventKind
from ccs.model.notation import format_duration, listing
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.terms import DURATIONS, INSTANTS, TERMS, UNALTERABLE, Range, Terms
from ccs.model.time import stamp
from ccs.planner.admission import check_counts
from ccs.planner.transaction import Transaction

_KEEP_SLOT = {name for name, it in TERMS.items() if it.alter == "keep slot"}


def on_alter(cycle: Cycle, event: Alter) -> None:
    requests = not_started(cycle, event.id, "altered")
    admitted: dict[Terms, Request] = {}
    for request in requests:
        if request.terms not in admitted:
            admitted[request.terms] = _admit_altered(cycle, event, request)
    if any(_moves_slot(old, new.terms) or new.terms.guarantee for old, new in admitted.items()):
        check_counts(cycle.plan, admitted[requests[0].terms], len(requests), cycle.now, requests)
    applicants = []
    with Transaction(cycle.plan) as change:
        for request in requests:
            old, new = request.terms, admitted[request.terms]
            keeps_shape = not _moves_slot(old, new.terms)
            model = replace(request, terms=new.terms) if keeps_shape else new
            is_waiting = request.state is not State.HELD
            if is_waiting and not keeps_shape and cycle.plan.is_preemptible(new.terms):
                _wait_as_preemptible(cycle, request, model)
            else:
                _take_terms(cycle, change, request, model, keeps_shape)
            cycle.note(request, EventKind.ALTERED, f"Altered: {_difference(old, request.terms)}.")
            terms = request.terms
            if is_waiting and not request.preemptible:
                cycle.unplaced.append(request)
                is_firm = request.promise is not None or terms.at is not None or terms.deadline
                if is_firm and not keeps_shape:
                    applicants.append(request)
        change.commit()
    cycle.freed = True
    if applicants:
        apply_for(cycle, applicants, change, len(requests))


def follow_classes(cycle: Cycle) -> None:
    """Let the waiting jobs follow a class that has become preemptible, or has ceased to be."""
    plan = cycle.plan
    for job in [*plan.preemptible, *plan.waiting]:
        is_safe = job.promise is not None or job.current.urgent_by
        if job.terms.qos and not is_safe and job.preemptible != plan.is_preemptible(job.terms):
            ending.withdraw(cycle, job)
            ending.wait_anew(cycle, job, State.PLANNED)
            how = "now" if job.preemptible else "no longer"
            cycle.note(job, EventKind.ALTERED, f"Its class {job.terms.qos} is {how} preemptible.")


def _admit_altered(cycle: Cycle, event: Alter, request: Request) -> Request:
    old = request.terms
    new = event.change(old)
    changed = _changes(old, new)
    for name in UNALTERABLE:
        if name in changed:
            raise InvalidInput(f"A request's {name!r} cannot be altered. Submit it anew.")
    new = check_parents(cycle, new, request.array_id or request.id, event.failed)
    if new.restartable and (new.duration or 0) <= request.usage.run_time:
        raise Refused(f"It has already run for {format_duration(request.usage.run_time)}.")
    if not _moves_slot(old, new):
        if old.can_be_preempted and not new.can_be_preempted:  # Its class or quota may rule it out.
            admit_now(cycle, request.id, request.user, new)
        return replace(request, terms=new)
    if operator := request.current.urgent_by:
        raise Refused(
            f"{operator} has made {request.label} urgent as it is. "
            f"After `ccs hold {request.label}` it is no longer urgent, and can be altered."
        )
    if old.has_bounded_end and not new.has_bounded_end and request.promise is not None:
        cycle.needs_repair(f"{request.id}, which it waits for, no longer has a bounded end")
    try:
        return admit_now(cycle, request.id, request.user, new)
    except DoesNotFit as refusal:
        with suppress(Refused):
            anywhere = replace(new, demand=replace(new.demand, partition=None))
            other = admit_now(cycle, request.id, request.user, anywhere).terms.demand.partition
            refusal = DoesNotFit(f"{refusal} It would fit with -p {other}.")
        raise refusal from None


def _changes(old: Terms, new: Terms) -> dict[str, object]:
    """The new values of the terms that differ, by their names."""
    return {
        name: value
        for was, becomes in ((old, new), (old.demand, new.demand))
        for name in (field.name for field in fields(was) if field.name != "demand")
        if (value := getattr(becomes, name)) != getattr(was, name)
    }


def _moves_slot(old: Terms, new: Terms) -> bool:
    return not _KEEP_SLOT.issuperset(_changes(old, new))


def _wait_as_preemptible(cycle: Cycle, job: Request, model: Request) -> None:
    """The job gives up any slot and promise. The plan cannot refuse that."""
    if job.promise is not None and cycle.plan.dependants:
        cycle.needs_repair(f"{job.id}, which it waits for, has become preemptible")
    ending.withdraw(cycle, job)
    job.terms, job.duration, job.size = model.terms, model.duration, model.size
    ending.wait_anew(cycle, job, State.PLANNED)


def _take_terms(
    cycle: Cycle, change: Transaction, request: Request, model: Request, keeps_shape: bool
) -> None:
    """A promised slot stays booked until the new terms have been tried."""
    cycle.plan.remove(request)
    change.save(request, request, "terms", "duration", "size", "spare_nodes", "preemptible")
    request.terms, request.duration, request.size = model.terms, model.duration, model.size
    request.spare_nodes = model.spare_nodes
    request.preemptible &= keeps_shape
    cycle.plan.add(request)
    cycle.altered.append(request)
    if (
        request.promise is not None
        and request.slot
        and cycle.plan.could_hold(request, request.slot)
    ):
        cycle.plan.book(request, request.slot, firm=True)


def _difference(old: Terms, new: Terms) -> str:
    changes = _changes(old, new).items()
    texts = (f"{name.replace('_', ' ')} {_shown(name, value)}" for name, value in changes)
    return ", ".join(texts) or "nothing changed"


def _shown(name: str, value: object) -> str:
    match value:
        case None:
            return "cleared"
        case frozenset():
            return listing(sorted(value)) or "cleared"
        case bool():
            return "on" if value else "off"
        case int() if name in DURATIONS:
            return format_duration(value)
        case int() if name in INSTANTS:
            return stamp(value)
        case Range():
            return f"up to {value.most or 'max'} {value.dimension}"
    return repr(str(value)) if isinstance(value, str) else str(value)
