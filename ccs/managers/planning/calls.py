"""The access manager's calls as events or questions, and the engine's answers as replies."""

from collections.abc import Iterable

from ccs.engine import Engine
from ccs.engine.events import (
    Alter,
    Cancel,
    Confirm,
    Drain,
    Event,
    Extend,
    Hold,
    Release,
    Requeue,
    Resize,
    Resume,
    Signal,
    Submit,
)
from ccs.managers.planning.bars import plan_as_bars
from ccs.model.errors import CcsError, Denied, InvalidInput, NotFound, Refused, Unreachable
from ccs.model.history import Note
from ccs.model.states import State
from ccs.model.terms import Array
from ccs.rpc.convert import (
    altered_terms,
    array_from_proto,
    offer_to_proto,
    seconds_in,
    terms_from_proto,
)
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


def event_for(call: pb.UserCall, store: Reader) -> Event | None:
    """None for a question."""
    match call.WhichOneof("what"):
        case "submit":
            return _submit(call, call.submit, store)
        case "cancel":
            return Cancel(call.cancel.target.id, call.user)
        case "hold":
            return Hold(call.hold.target.id, call.user)
        case "release":
            return Release(call.release.target.id, call.user)
        case "alter":
            alter = call.alter
            failed = store.failed(list(alter.terms.after))
            return Alter(alter.target.id, lambda terms: altered_terms(terms, alter), failed)
        case "signal":
            return Signal(call.signal.target.id, call.signal.signal, call.signal.if_caught)
        case "confirm":
            return Confirm(call.confirm.target.id)
        case "extend":
            return Extend(call.extend.target.id, call.extend.duration.seconds)
        case "resize":
            resize = call.resize
            nodes = resize.nodes if resize.HasField("nodes") else None
            return Resize(resize.target.id, nodes, frozenset(resize.drop))
        case "resume":
            return Resume(tuple(call.resume.names))
        case "drain":
            return Drain(tuple(call.drain.names), call.drain.reason, call.drain.now)
        case "requeue":
            return Requeue(call.requeue.target.id, call.requeue.attempt or None)
    return None


def known_keys(calls: Iterable[pb.UserCall], store: Reader) -> dict[tuple[str, str], int]:
    """What was made before with these submits' idempotency keys, by user and key."""
    keys: dict[str, list[str]] = {}
    for call in calls:
        if key := call.submit.idempotency_key:
            keys.setdefault(call.user, []).append(key)
    return {(user, key): id for user in keys for key, id in store.known_keys(user, keys[user])}


def submission(call: pb.UserCall, id: int) -> Submission:
    submit = call.submit
    return Submission(
        id, call.user, submit.idempotency_key or None, submit.command.SerializeToString()
    )


def reply_to_question(call: pb.UserCall, engine: Engine, store: Reader) -> pb.Reply:
    """The plan must be complete."""
    try:
        match call.WhichOneof("what"):
            case "offers":
                return _offers(call.user, call.offers, engine)
            case "rehearse":
                return _losses(engine.rehearse(_submit(call, call.rehearse, store)))
            case "list_starts":
                return pb.Reply(starts=_starts(call.list_starts.user, engine))
            case "plan":
                return pb.Reply(plan=plan_as_bars(engine.plan, engine.now, call.plan))
        return _explanation(call.explain.target.id, engine)
    except CcsError as error:
        return error_reply(error)


def error_reply(error: CcsError) -> pb.Reply:
    kind = next(kind for cls, kind in _KINDS.items() if isinstance(error, cls))
    offers = error.offers if isinstance(error, Refused) else ()
    return pb.Reply(
        error=pb.Error(kind=kind, message=str(error)), offers=map(offer_to_proto, offers)
    )


def _submit(call: pb.UserCall, submit: island_pb2.SubmitRequest, store: Reader) -> Submit:
    terms = terms_from_proto(submit.terms)
    array = array_from_proto(submit.array) if submit.HasField("array") else None
    if starts := tuple(call.starts):
        array = Array(tuple(range(1, len(starts) + 1)), starts=starts)
    return Submit(call.user, terms, array, submit.hold, store.failed(terms.after), submit.force)


def _offers(user: str, asked: island_pb2.ListOffersRequest, engine: Engine) -> pb.Reply:
    terms, latest = terms_from_proto(asked.terms), seconds_in(asked, "latest_start")
    if latest is None:
        return pb.Reply(offers=map(offer_to_proto, engine.offers(user, terms)))
    return pb.Reply(offers=map(offer_to_proto, engine.start_intervals(user, terms, latest)))


def _starts(user: str, engine: Engine) -> island_pb2.ListStartsResponse:
    waiting = engine.plan.waiting_by_user.get(user, ()) if user else engine.plan.waiting
    starts = {it.id: it.slot.start + it.progress.lead for it in waiting if it.slot}
    return island_pb2.ListStartsResponse(ids=starts, starts=starts.values())


def _losses(notes: list[Note]) -> pb.Reply:
    return pb.Reply(
        losses=(
            island_pb2.Loss(record=Record(id=note.request_id), text=note.text)
            for note in notes[:_MOST_LOSSES]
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
