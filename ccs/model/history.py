"""The lines of a request's story. They are stored, and the event stream is made of them."""

from enum import StrEnum
from typing import NamedTuple

from ccs.model.states import State
from ccs.model.time import Instant


class Happening(StrEnum):
    SUBMITTED = "submitted"
    PLANNED = "planned"
    BLOCKED = "blocked"
    PROMISED = "promised"
    PROMISE_BROKEN = "promise-broken"
    HELD = "held"
    RELEASED = "released"
    ALTERED = "altered"
    STARTED = "started"
    SIGNALLED = "signalled"
    STOPPING = "stopping"
    DEGRADED = "degraded"
    REQUEUED = "requeued"
    CONFIRMED = "confirmed"
    EXTENDED = "extended"
    SHORTENED = "shortened"
    WARNED = "warned"
    RESIZED = "resized"
    DEPLOYING = "deploying"
    ENDED = "ended"


class Cause(StrEnum):
    """For programs, where the happening leaves it open."""

    CANCEL = "cancel"
    LIMIT = "limit"
    FAILURE = "failure"
    REQUEUE = "requeue"
    """These four are why it is stopping."""
    ASKED = "asked"
    AUTOMATIC = "automatic"
    """These two are why it was extended."""


class Note(NamedTuple):
    request_id: int
    at: Instant
    what: Happening
    state: State
    """The request's state afterwards."""
    text: str
    cause: Cause | None = None
