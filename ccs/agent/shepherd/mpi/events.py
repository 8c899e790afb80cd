"""What a node tells a step's client about its ranks."""

from collections.abc import Callable
from enum import IntEnum
from typing import TypeAlias


class Event(IntEnum):
    """These are the values of `MpiEvent.Kind` in tasks.proto, which explains them."""

    INIT = 1
    FINALIZE = 2
    DATA = 3
    FENCE = 4
    NODE_FENCE = 5
    ABORT = 6


Report: TypeAlias = Callable[[int, Event, bytes], None]
"""Takes a rank, its event, and the event's data. A fence's data may be of any length."""

_LONGEST_REASON = 1000


def abort_data(code: int, reason: str) -> bytes:
    return bytes([code & 0xFF]) + reason[:_LONGEST_REASON].encode(errors="replace")
