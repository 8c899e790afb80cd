"""The site's scripts that run on each node."""

from dataclasses import dataclass

from ccs.model.time import Seconds


@dataclass(frozen=True, slots=True)
class Scripts:
    prolog: str | None = None
    prolog_time: Seconds = 30
    epilog: str | None = None
    epilog_time: Seconds = 30
