"""Describes a call in a few words, for the audit trail."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ccs.model.hosts import fold_hosts
from ccs.model.limits import MAX_DURATION
from ccs.model.notation import format_duration
from ccs.model.time import YEAR, stamp
from ccs.rpc.v1.island_pb2 import Target

_HOSTS = ("names", "on", "exclude", "drop")
_MOST_LISTED = 100


def in_words(request: Message) -> str:
    """Describe a request message, leaving out a job's command, which is private."""
    return " ".join(_pairs(request))


def _pairs(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if field.name == "command":
            continue
        if field.name in _HOSTS:
            yield f"{field.name}={fold_hosts(value)}"
        elif field.is_repeated:
            yield f"{field.name}={','.join(map(_shown, list(value)[:_MOST_LISTED]))}"
        elif field.enum_type and value in field.enum_type.values_by_number:
            yield f"{field.name}={field.enum_type.values_by_number[value].name}"
        elif field.message_type and not isinstance(value, Target | Timestamp | Duration):
            yield from _pairs(value)
        else:
            yield f"{field.name}={_shown(value)}"


def _shown(value: Any) -> str:
    """Format a value. The call has not been checked yet, so the value may be out of range."""
    match value:
        case Target() if value.HasField("array_index"):
            return f"{value.id}_{value.array_index}"
        case Target():
            return str(value.id)
        case Timestamp(seconds=seconds):
            return stamp(seconds) if 0 <= seconds < 8000 * YEAR else str(seconds)
        case Duration(seconds=seconds):
            return format_duration(seconds) if 0 <= seconds <= MAX_DURATION else str(seconds)
        case Message():
            return f"({in_words(value)})"
        case str() if " " in value:
            return repr(value)
    return str(value)
