"""Keeps a request's private details from users who do not own it."""

from functools import cache

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from ccs.model.access import Caller
from ccs.model.errors import Denied
from ccs.model.history import EventKind
from ccs.rpc.v1.island_pb2 import ExplainResponse
from ccs.rpc.v1.request_pb2 import STATE_FAILED, Event, Record
from ccs.store.reader import Reader

NEVER_RAN = (126, 127)
"""The exit codes of a command that could not be started."""
_IN_GENERAL = "it could not be started"


def redact(message: Message, caller: Caller, store: Reader) -> None:
    """Hide from other users why a launch failed, since that names a program or directory."""
    match message:
        case Record():
            if _names_paths(message) and message.user != caller.user:
                message.reason = _IN_GENERAL
            return
        case Event():
            if _may_name_paths(message, caller, store):
                message.text = message.text.partition(": ")[0].removesuffix(".") + "."
            return
        case ExplainResponse(record=record):
            if record.user != caller.user and _names_paths(record):
                message.text = message.text.replace(record.reason, _IN_GENERAL)
    for field in _fields_to_redact(message.DESCRIPTOR):
        if field.is_repeated:
            for each in getattr(message, field.name)[:]:
                if type(each) is not Record or each.reason:  # Saves 1,000 calls a page.
                    redact(each, caller, store)
        elif message.HasField(field.name):
            redact(getattr(message, field.name), caller, store)


def _may_name_paths(event: Event, caller: Caller, store: Reader) -> bool:
    if event.state != STATE_FAILED and event.what != EventKind.REQUEUED:
        return False
    row = store.request(event.request_id)
    if row is None:
        return True
    is_about_launch = event.state != STATE_FAILED or row.exit_code in NEVER_RAN
    return bool(row.user != caller.user and is_about_launch)


def not_yours(id: int, owner: str, *, operators_may: bool) -> Denied:
    who = "Only its owner or an operator" if operators_may else "Only its owner"
    return Denied(f"Request {id} is {owner}'s. {who} may do that.")


def _names_paths(record: Record) -> bool:
    return bool(record.reason) and (record.exit_code in NEVER_RAN or record.failure == "launch")


@cache
def _fields_to_redact(kind: Descriptor) -> list[FieldDescriptor]:
    """Find the fields that can hold records or events, so that new calls are covered too."""
    return [
        field
        for field in kind.fields
        if (inner := field.message_type)
        and inner.file.package == "ccs.v1"
        and inner is not kind
        and (inner.name in ("Record", "Event") or _fields_to_redact(inner))
    ]
