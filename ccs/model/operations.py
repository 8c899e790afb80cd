"""The settings for mail, the hook, metrics, idle GPUs and the retention of history."""

from dataclasses import dataclass
from enum import StrEnum

from ccs.model.time import MINUTE, Seconds

IDLE_GPU = "idle-gpu"
"""The occasion of a notice about an idle GPU, and the failure of a job that was ended for it."""


class Security(StrEnum):
    NONE = "none"
    STARTTLS = "starttls"
    TLS = "tls"


@dataclass(frozen=True, slots=True)
class Mail:
    host: str
    port: int
    sender: str
    security: Security = Security.NONE
    domain: str | None = None
    """The domain of users who name no address. Without it, the mail server decides."""
    user: str | None = None
    password_file: str | None = None
    always: frozenset[str] = frozenset()
    """The occasions of which an owner is told without asking."""


@dataclass(frozen=True, slots=True)
class Hook:
    """The site's script, which is called with notices about every request."""

    script: str
    on: frozenset[str]
    time: Seconds


@dataclass(frozen=True, slots=True)
class Metrics:
    host: str
    port: int
    certificate: str | None = None
    key: str | None = None


@dataclass(frozen=True, slots=True)
class IdleGpus:
    """After how long without any load a job's owner is told, and the job is ended."""

    tell_after: Seconds = 30 * MINUTE
    end_after: Seconds | None = None

    @property
    def notice(self) -> Seconds | None:
        """The time from the warning to the end, or None if no job is ended."""
        return self.end_after and self.end_after - self.tell_after


@dataclass(frozen=True, slots=True)
class Operations:
    keep_history: Seconds | None = None
    mail: Mail | None = None
    hook: Hook | None = None
    metrics: Metrics | None = None
    idle_gpus: IdleGpus | None = None
    """None stands for the defaults, since an older agent refuses a key that it does not know."""
