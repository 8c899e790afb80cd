"""Whose a request is, and what of it only that user may see."""

from functools import cache

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from sqlalchemy import bindparam, or_, select

from ccs.model.access import Caller
from ccs.model.errors import Denied
from ccs.model.history import Happening
from ccs.rpc.v1.island_pb2 import ExplainResponse
from ccs.rpc.v1.request_pb2 import STATE_FAILED, Event, Record
from ccs.store.database import Database
from ccs.store.reader import Reader
from ccs.store.tables import requests

_OWNER = (
    select(requests.c.user)
    .where(or_(requests.c.id == bindparam("id"), requests.c.array_id == bindparam("id")))
    .limit(1)
)
NEVER_RAN = (126, 127)
"""The exit codes of a command that could not be started."""
_IN_GENERAL = "it could not be started"


class Owners:
    def __init__(self, planning: Database) -> None:
        self._planning = planning
        self._store = Reader(planning)

    def of(self, id: int) -> str | None:
        """Of a request or an array."""
        return next((row.user for row in self._planning.rows(_OWNER, id=id)), None)

    def veil(self, message: Message, caller: Caller) -> None:
        """Why a job could not be started names its program or its directory. Hide that."""
        match message:
            case Record():
                if _names_paths(message) and message.user != caller.user:
                    message.reason = _IN_GENERAL
                return
            case Event():
                if self._may_name_paths(message, caller):
                    message.text = message.text.partition(": ")[0].removesuffix(".") + "."
                return
            case ExplainResponse(record=record):
                if record.user != caller.user and _names_paths(record):
                    message.text = message.text.replace(record.reason, _IN_GENERAL)
        for field in _fields_to_veil(message.DESCRIPTOR):
            if field.is_repeated:
                for each in getattr(message, field.name)[:]:
                    if type(each) is not Record or each.reason:  # Spares a page 1,000 calls.
                        self.veil(each, caller)
            elif message.HasField(field.name):
                self.veil(getattr(message, field.name), caller)

    def _may_name_paths(self, event: Event, caller: Caller) -> bool:
        if event.state != STATE_FAILED and event.what != Happening.REQUEUED:
            return False
        row = self._store.request(event.request_id)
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
def _fields_to_veil(kind: Descriptor) -> list[FieldDescriptor]:
    """Those in which there can be records or events, so that no new call can forget this."""
    return [
        field
        for field in kind.fields
        if (inner := field.message_type)
        and inner.file.package == "ccs.v1"
        and inner is not kind
        and (inner.name in ("Record", "Event") or _fields_to_veil(inner))
    ]
