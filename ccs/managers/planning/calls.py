"""Converts the access manager's calls to engine events, and the engine's answers to replies."""

from collections.abc import Iterable
from dataclasses import replace

from ccs.engine import Engine, events, losses
from ccs.engine.why.causes import waits_longer_if
from ccs.managers.planning.plan_bars import plan_as_bars
from ccs.model.errors import CcsError, Denied, InvalidInput, NotFound, Refused, Unreachable
from ccs.model.states import State
from ccs.model.terms import Array
from ccs.rpc import convert
from ccs.rpc.internal import planning_pb2 as pb
from ccs.rpc.v1 import island_pb2
from ccs.rpc.v1.request_pb2 import Record
from ccs.store.reader import Reader
from ccs.store.writer import Submission

_MOST_LOSSES = 1_000
_KINDS = {  # Subclasses come first.
    NotFound: pb.Error.KIND_NOT_FOUND,
    InvalidInput: pb.Error.KIND_INVALID,
    Denied: pb.Error.KIND_DENIED,
    Refused: pb.Error.KIND_REFUSED,
    Unreachable: pb.Error.KIND_UNREACHABLE,
    CcsError: pb.Error.KIND_FAILED,
}


def event_for(call: pb.UserCall, store: Reader) -> events.Event | None:
    """Return the engine event for a call, or None if the call changes nothing."""
    match call.WhichOneof("what"):
        case "submit":
            return _submit(call, store)
        case "cancel":
            return events.Cancel(call.cancel.target.id, call.user)
        case "hold":
            return events.Hold(call.hold.target.id, call.user)
        case "release":
            return events.Release(call.release.target.id, call.user)
        case "alter":
            alter = call.alter
            failed = store.failed([*alter.terms.after, *alter.terms.after_failure])
            return events.Alter(
                alter.target.id, lambda terms: convert.altered_terms(terms, alter), failed
            )
        case "signal":
            return events.Signal(call.signal.target.id, call.signal.signal, call.signal.if_caught)
        case "confirm":
            return events.Confirm(call.confirm.target.id)
        case "extend":
            return events.Extend(call.extend.target.id, call.extend.duration.seconds)
        case "resize":
            resize = call.resize
            nodes = resize.nodes if resize.HasField("nodes") else None
            return events.Resize(resize.target.id, nodes, frozenset(resize.drop))
        case "resume":
            return events.Resume(tuple(call.resume.names))
        case "drain":
            return events.Drain(tuple(call.drain.names), call.drain.reason, call.drain.now)
        case "requeue":
            return events.Requeue(call.requeue.target.id, call.requeue.attempt or None)
        case "expedite":
            accepted = frozenset(call.expedite.accepted_losses)
            return events.Expedite(call.expedite.target.id, call.user, accepted)
        case "allowances":
            return events.Allowances(tuple(call.allowances.limits.items()))
    return None


def known_keys(calls: Iterable[pb.UserCall], store: Reader) -> dict[tuple[str, str], int]:
    """Return the ids already stored under these submits' idempotency keys, by user and key."""
    keys: dict[str, list[str]] = {}
    for call in calls:
        if key := call.submit.idempotency_key:
            keys.setdefault(call.user, []).append(key)
    return {(user, key): id for user in keys for key, id in store.known_keys(user, keys[user])}


def submission(call: pb.UserCall, id: int) -> Submission:
    key, command = call.submit.idempotency_key or None, call.submit.command.SerializeToString()
    return Submission(id, call.user, key, command, call.retry_of or None)


def reply_to_event(event: events.Event, id: int, engine: Engine) -> pb.Reply:
    """Build the reply to an accepted event. An array's reply describes its last element."""
    if not (isinstance(event, events.Submit) and engine.plan.open_ended.get(event.user)):
        return pb.Reply(id=id)
    request = engine.plan.requests.get(id + (len(event.array.indices) if event.array else 0))
    return pb.Reply(id=id, waits_longer_if=waits_longer_if(engine.plan, request) if request else "")


def reply_to_question(call: pb.UserCall, engine: Engine, store: Reader) -> pb.Reply:
    """Answer a read-only call. The caller must have planned the tail first."""
    try:
        match call.WhichOneof("what"):
            case "offers":
                return _offers(call.user, call.offers, engine)
            case "list_losses":
                return _losses(_foresee(call, engine, store), engine)
            case "list_starts":
                return pb.Reply(starts=_starts(call.list_starts.user, engine))
            case "accounts_changed":
                return pb.Reply(over_limit=engine.plan.quotas.excused.keys() & engine.plan.booked)
            case "fair_use":
                return pb.Reply(fair_use=_fair_use(engine))
            case "plan":
                return pb.Reply(plan=plan_as_bars(engine.plan, engine.now, call.plan))
        return _explanation(call.explain.target.id, engine)
    except CcsError as error:
        return error_reply(error)


def error_reply(error: CcsError) -> pb.Reply:
    kind = next(kind for cls, kind in _KINDS.items() if isinstance(error, cls))
    offers = error.offers if isinstance(error, Refused) else ()
    return pb.Reply(
        error=pb.Error(kind=kind, message=str(error)), offers=map(convert.offer_to_proto, offers)
    )


def _submit(call: pb.UserCall, store: Reader) -> events.Submit:
    submit = call.submit
    terms = convert.terms_from_proto(submit.terms)
    array = convert.array_from_proto(submit.array) if submit.HasField("array") else None
    if starts := tuple(call.starts):
        array = Array(tuple(range(1, len(starts) + 1)), starts=starts)
    return events.Submit(
        call.user,
        terms,
        array,
        submit.hold,
        store.failed(terms.after | terms.after_failure),
        submit.force,
    )


def _offers(user: str, asked: island_pb2.ListOffersRequest, engine: Engine) -> pb.Reply:
    terms, latest = convert.terms_from_proto(asked.terms), convert.seconds_in(asked, "latest_start")
    if latest is None:
        return pb.Reply(offers=map(convert.offer_to_proto, engine.offers(user, terms)))
    return pb.Reply(offers=map(convert.offer_to_proto, engine.start_intervals(user, terms, latest)))


def _starts(user: str, engine: Engine) -> island_pb2.ListStartsResponse:
    waiting = engine.plan.waiting_by_user.get(user, ()) if user else engine.plan.waiting
    starts = {it.id: it.slot.start + it.lead for it in waiting if it.slot}
    return island_pb2.ListStartsResponse(ids=starts, starts=starts.values())


def _fair_use(engine: Engine) -> pb.FairUse | None:
    if not (fair := engine.shares):
        return None
    entries = (
        pb.FairUse.Entry(
            user=it.user or "", account=it.account or "", seconds=fair.used(it, engine.now)
        )
        for it in fair.users()
    )
    return pb.FairUse(entries=entries, half_life=fair.half_life)


def _foresee(call: pb.UserCall, engine: Engine, store: Reader) -> list[losses.Loss]:
    asked = call.list_losses
    if asked.HasField("withdraw"):
        losses_of = losses.of_holding if asked.withdraw.hold else losses.of_cancelling
        return losses_of(engine.plan, {target.id: None for target in asked.withdraw.targets})
    change = pb.UserCall(user=call.user, starts=call.starts)
    ((field, order),) = asked.ListFields()
    getattr(change, field.name).CopyFrom(order)
    event = event_for(change, store)
    assert event is not None
    if isinstance(event, events.Expedite):
        event = replace(event, accepted=None)
    try:
        return engine.rehearse(event)
    except CcsError as error:
        raise engine.with_offers(event, error) from None


def _losses(found: list[losses.Loss], engine: Engine) -> pb.Reply:
    if len(found) > _MOST_LOSSES:
        running = {request.id for request in engine.plan.running()}
        found.sort(key=lambda loss: loss.request_id not in running)
    return pb.Reply(
        losses=(
            island_pb2.Loss(record=Record(id=loss.request_id), what=loss.what, text=loss.text)
            for loss in found[:_MOST_LOSSES]
        )
    )


def _explanation(id: int, engine: Engine) -> pb.Reply:
    unfinished = engine.plan.named(id)
    if not unfinished:
        return pb.Reply(id=id, why=island_pb2.ExplainResponse(text="It has ended."))
    request = min(unfinished, key=lambda request: (request.state is State.RUNNING, request.id))
    why = engine.why(request.id)
    response = island_pb2.ExplainResponse(
        text=why.text, resource=why.resource or "", last_move=why.last_move, moved_by=why.moved_by
    )
    return pb.Reply(id=request.id, why=response, blockers=why.blockers)
