"""The access manager's calls as events or questions, and the engine's answers as replies."""

from contextlib import suppress

from google.protobuf.message import Message

from ccs.engine import Engine
from ccs.engine.events import Alter, Cancel, Event, Hold, Release, Signal, Submit
from ccs.managers.planning.bars import plan_as_bars
from ccs.model.errors import CcsError, DoesNotFit, InvalidInput, NotFound, Refused
from ccs.model.request import Terms
from ccs.model.states import State
from ccs.rpc.convert import array_from_proto, offer_to_proto, terms_from_proto, terms_to_proto
from ccs.rpc.internal import planning_pb2 as pb
from ccs.rpc.v1 import island_pb2
from ccs.store.reader import Reader
from ccs.store.writer import Submission

_KINDS = {  # Subclasses come first.
    NotFound: pb.Error.KIND_NOT_FOUND,
    InvalidInput: pb.Error.KIND_INVALID,
    Refused: pb.Error.KIND_REFUSED,
    CcsError: pb.Error.KIND_FAILED,
}


def event_for(call: pb.UserCall, store: Reader) -> Event | None:
    """None for a question."""
    match call.WhichOneof("what"):
        case "submit":
            submit = call.submit
            terms = terms_from_proto(submit.terms)
            array = array_from_proto(submit.array) if submit.HasField("array") else None
            return Submit(call.user, terms, array, submit.hold, store.failed(terms.after))
        case "cancel":
            return Cancel(call.cancel.target.id)
        case "hold":
            return Hold(call.hold.target.id)
        case "release":
            return Release(call.release.target.id)
        case "alter":
            alter = call.alter
            failed = store.failed(list(alter.terms.after))
            return Alter(alter.target.id, lambda terms: _altered(terms, alter), failed)
        case "signal":
            return Signal(call.signal.target.id, call.signal.signal)
    return None


def submission(call: pb.UserCall, id: int) -> Submission:
    submit = call.submit
    return Submission(
        id, call.user, submit.idempotency_key or None, submit.command.SerializeToString()
    )


def refusal(event: Event, error: CcsError, engine: Engine) -> pb.Reply:
    reply = error_reply(error)
    if isinstance(event, Submit) and isinstance(error, DoesNotFit) and not event.array:
        with suppress(CcsError):
            reply.offers.extend(map(offer_to_proto, engine.offers(event.user, event.terms)))
    return reply


def reply_to_question(call: pb.UserCall, engine: Engine) -> pb.Reply:
    """The plan must be complete."""
    try:
        if call.HasField("offers"):
            offers = engine.offers(call.user, terms_from_proto(call.offers.terms))
            return pb.Reply(offers=map(offer_to_proto, offers))
        if call.HasField("plan"):
            return pb.Reply(plan=plan_as_bars(engine.plan, engine.now, call.plan))
        return _explanation(call.explain.target.id, engine)
    except CcsError as error:
        return error_reply(error)


def error_reply(error: CcsError) -> pb.Reply:
    kind = next(kind for cls, kind in _KINDS.items() if isinstance(error, cls))
    return pb.Reply(error=pb.Error(kind=kind, message=str(error)))


def _altered(terms: Terms, alter: island_pb2.AlterRequest) -> Terms:
    message = terms_to_proto(terms)
    for path in alter.update_mask.paths:
        parent, _, name = path.rpartition(".")
        source: Message = alter.terms.demand if parent else alter.terms
        target: Message = message.demand if parent else message
        target.ClearField(name)
        target.MergeFrom(
            type(source)(**{f.name: v for f, v in source.ListFields() if f.name == name})
        )
    return terms_from_proto(message)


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
