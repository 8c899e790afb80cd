"""The site's scripts that run on each node."""

from dataclasses import dataclass

from ccs.model.time import Seconds


@dataclass(frozen=True, slots=True)
class Script:
    text: str
    """The script's text. Nodes get it from the head, and so need no file."""
    time: Seconds
    """The time after which the script is killed, and counts as failed."""


@dataclass(frozen=True, slots=True)
class Scripts:
    prolog: Script | None = None
    epilog: Script | None = None
    health_check: Script | None = None
    health_interval: Seconds = 60
