"""The site's scripts that run on each node."""

from dataclasses import dataclass

from ccs.model.time import Seconds


@dataclass(frozen=True, slots=True)
class Script:
    text: str
    """Nodes get it from the head, and so need no file."""
    time: Seconds
    """After this it is killed, and has failed."""


@dataclass(frozen=True, slots=True)
class Scripts:
    prolog: Script | None = None
    epilog: Script | None = None
    health_check: Script | None = None
    health_interval: Seconds = 60

    @property
    def prolog_time(self) -> Seconds:
        return self.prolog.time if self.prolog else 0

    @property
    def epilog_time(self) -> Seconds:
        return self.epilog.time if self.epilog else 0
