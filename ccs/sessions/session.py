"""The state of a session, and its description in words."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from ccs.display import wording
from ccs.sessions.registration import Registration


class Phase(StrEnum):
    PENDING = "pending"
    STARTING = "starting"
    """Its job runs, and the app has yet to answer."""
    READY = "ready"
    STOPPING = "stopping"
    ENDED = "ended"
    FAILED = "failed"
    UNKNOWN = "unknown"
    """The launcher or the node does not answer."""

    @property
    def is_final(self) -> bool:
        return self in (Phase.ENDED, Phase.FAILED)


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    """The id of its request, or `s1`, `s2`... if a launcher has started the session."""
    app: str
    name: str
    launcher: str
    job: str
    phase: Phase
    submitted: datetime
    start: datetime | None = None
    end: datetime | None = None
    open_ended: bool = False
    """True if the session goes on after `end`, unless its resources are needed."""
    fixed: bool = False
    """True if the session was booked for a fixed start."""
    resources: str = ""
    node: str = ""
    message: str = ""
    """Why the session waits, or why it has ended."""
    probable_start: datetime | None = None
    latest_start: datetime | None = None
    """As in the record of a waiting request. A launcher's session has only an expected `start`."""
    registration: Registration | None = field(default=None, repr=False)

    @property
    def where(self) -> str:
        return self.node if self.id == self.job else f"{self.launcher} job {self.job}"


def standing(session: Session, *, distances: bool = True) -> str:
    """One sentence on where a session stands."""
    when = wording.when if distances else wording.clock
    where = f" {'on' if session.id == session.job else 'in'} {session.where}" * bool(session.where)
    match session.phase:
        case Phase.PENDING if session.start and session.fixed:
            state = f"is booked for {when(session.start)}"
        case Phase.PENDING if probable := session.probable_start or session.start:
            state = f"starts {wording.two_starts(probable, session.latest_start, when)}"
        case Phase.PENDING:
            state = "is pending"
        case Phase.STARTING:
            state = f"is starting{where}"
        case Phase.READY:
            until = "at least until" if session.open_ended else "until"
            state = f"is ready{where}" + (f", {until} {when(session.end)}" if session.end else "")
        case Phase.STOPPING:
            state = "is stopping"
        case Phase.UNKNOWN:
            state = "cannot be looked at"
        case _:
            state = f"has {session.phase}"
    cause = f": {session.message.rstrip('.')}" if session.message else ""
    return f"Session {session.id} ({session.name}) {state}{cause}."


def last_words(log: str) -> str:
    return log.strip().rpartition("\n")[2][-300:]
