"""New terms for a waiting request. If they are refused, nothing changes."""

from contextlib import suppress
from dataclasses import fields, replace

from ccs.engine.commands import admit_now, apply_for, check_parents, copy_of, not_started
from ccs.engine.cycle import Cycle
from ccs.engine.events import Alter
from ccs.model.errors import DoesNotFit, InvalidInput, Refused
from ccs.model.history import Happening
from ccs.model.notation import format_duration, listing
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.terms import DURATIONS, INSTANTS, Range, Terms
from ccs.model.time import stamp
from ccs.planner.admission import check_counts

_FIXED_FOR_LIFE = ("kind", "inside", "tentative", "background", "deploy", "maintenance")
_NO_BEARING_ON_THE_SLOT = {
    *("name", "requeue", "guarantee", "users", "lend", "release_idle"),
    *(
        "warning",
        "warning_signal",
        "if_caught",
        "extensions",
        "accounts",
        "labels",
        "notify",
        "mail",
    ),
}


def on_alter(cycle: Cycle, event: Alter) -> None:
    requests = not_started(cycle, event.id, "altered")
    admitted: dict[Terms, Request] = {}
    for request in requests:
        if request.terms not in admitted:
            admitted[request.terms] = _admit_altered(cycle, event, request)
    if any(_moves_slot(old, new.terms) or new.terms.guarantee for old, new in admitted.items()):
        check_counts(cycle.plan, admitted[requests[0].terms], len(requests), cycle.now, requests)
    before = {request: copy_of(request) for request in requests}

    def undo() -> None:
        for request, old in before.items():
            if not request.state.is_final:
                _take_terms(cycle, request, old)

    applicants = []
    for request, old in before.items():
        new = admitted[old.terms]
        keeps_shape = not _moves_slot(old.terms, new.terms)
        _take_terms(cycle, request, replace(old, terms=new.terms) if keeps_shape else new)
        cycle.note(request, Happening.ALTERED, f"Altered: {_difference(old.terms, request.terms)}.")
        terms = request.terms
        if request.state is not State.HELD and not terms.background:
            cycle.unplaced.append(request)
            is_firm = request.promise is not None or terms.at is not None or terms.deadline
            if is_firm and not keeps_shape:
                applicants.append(request)
    cycle.freed = True
    if applicants:
        apply_for(cycle, applicants, undo, len(requests))


def _admit_altered(cycle: Cycle, event: Alter, request: Request) -> Request:
    old = request.terms
    new = event.change(old)
    for name in _FIXED_FOR_LIFE:
        if getattr(new, name) != getattr(old, name):
            raise InvalidInput(f"A request's {name!r} cannot be altered. Submit it anew.")
    check_parents(cycle, new, request.array_id or request.id, event.failed)
    if new.restartable and (new.duration or 0) <= request.progress.used:
        raise Refused(f"It has already run for {format_duration(request.progress.used)}.")
    if not _moves_slot(old, new):
        return replace(request, terms=new)
    if old.has_bounded_end and not new.has_bounded_end and request.promise is not None:
        cycle.harm(f"{request.id}, which it waits for, no longer has a bounded end")
    try:
        return admit_now(cycle, request.id, request.user, new)
    except DoesNotFit as refusal:
        with suppress(Refused):
            anywhere = replace(new, demand=replace(new.demand, partition=None))
            other = admit_now(cycle, request.id, request.user, anywhere).terms.demand.partition
            refusal = DoesNotFit(f"{refusal} It would fit with -p {other}.")
        raise refusal from None


def _moves_slot(old: Terms, new: Terms) -> bool:
    names = (field.name for field in fields(old) if field.name not in _NO_BEARING_ON_THE_SLOT)
    return any(getattr(old, name) != getattr(new, name) for name in names)


def _take_terms(cycle: Cycle, request: Request, model: Request) -> None:
    """A promised slot stays booked until the new terms have been tried."""
    cycle.plan.remove(request)
    request.terms, request.duration, request.size = model.terms, model.duration, model.size
    request.progress.spare_nodes = model.progress.spare_nodes
    cycle.plan.add(request)
    cycle.altered.append(request)
    if (
        request.promise is not None
        and request.slot
        and cycle.plan.could_hold(request, request.slot)
    ):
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
