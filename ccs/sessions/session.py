"""A session as it stands."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from ccs.client import wording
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
    """Its launcher cannot say."""

    @property
    def is_final(self) -> bool:
        return self in (Phase.ENDED, Phase.FAILED)


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    """That of its request, or `s1`, `s2`... if a launcher has started it."""
    app: str
    name: str
    launcher: str
    job: str
    phase: Phase
    submitted: datetime
    start: datetime | None = None
    end: datetime | None = None
    fixed: bool = False
    """It was booked for its start."""
    resources: str = ""
    node: str = ""
    message: str = ""
    """Why it waits, or why it has ended."""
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
        case Phase.PENDING if session.start:
            state = f"is planned for {when(session.start)}"
        case Phase.PENDING:
            state = "is pending"
        case Phase.STARTING:
            state = f"is starting{where}"
        case Phase.READY:
            state = f"is ready{where}" + (f", until {when(session.end)}" if session.end else "")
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
