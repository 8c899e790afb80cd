"""How an island is looked after."""

from dataclasses import dataclass

from ccs.model.time import Seconds


@dataclass(frozen=True, slots=True)
class Operations:
    keep_history: Seconds | None = None
