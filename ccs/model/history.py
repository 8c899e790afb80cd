"""The entries of a request's history. They are stored, and make up the event stream."""

from enum import StrEnum
from typing import NamedTuple

from ccs.model.states import State
from ccs.model.time import Instant


class EventKind(StrEnum):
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
    """A machine-readable cause, for events whose kind leaves the cause open."""

    CANCEL = "cancel"
    LIMIT = "limit"
    FAILURE = "failure"
    REQUEUE = "requeue"
    """The four causes above say why a request is stopping."""
    ASKED = "asked"
    AUTOMATIC = "automatic"
    """The two causes above say why a request was extended."""
    EXTENSION = "extension"
    """A promise was broken because its owner's other work was extended."""
    IDLE_GPU = "idle-gpu"
    IDLE_END = "idle-end"
    """The owner is warned that a GPU is idle, or that the job will be ended for that."""


class Note(NamedTuple):
    request_id: int
    at: Instant
    what: EventKind
    state: State
    """The request's state afterwards."""
    text: str
    cause: Cause | None = None
