"""The life of a request.

A request waits (held, blocked or planned), runs, and ends. It can go back from running to waiting,
for a new attempt: after a lost node, an eviction or a piece. Nothing leaves a final state: `retry`
submits anew. Tentative is how a request is shown until it is confirmed.

These are the states that users see. `attempt.py` has the finer phases.
"""

from enum import StrEnum
from typing import Final


class State(StrEnum):
    TENTATIVE = "tentative"
    HELD = "held"
    BLOCKED = "blocked"
    PLANNED = "planned"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return not TRANSITIONS[self]


# These aliases speed up planning: Python 3.11 takes ten times as long to find an enum member.
HELD, BLOCKED, PLANNED, RUNNING = State.HELD, State.BLOCKED, State.PLANNED, State.RUNNING

TRANSITIONS: Final[dict[State, frozenset[State]]] = {
    State.TENTATIVE: frozenset({State.PLANNED, State.BLOCKED, State.RUNNING, State.CANCELLED}),
    State.HELD: frozenset({State.PLANNED, State.FAILED, State.CANCELLED}),
    State.BLOCKED: frozenset({State.PLANNED, State.HELD, State.FAILED, State.CANCELLED}),
    State.PLANNED: frozenset(
        {State.BLOCKED, State.HELD, State.RUNNING, State.FAILED, State.CANCELLED}
    ),
    State.RUNNING: frozenset(
        {State.PLANNED, State.COMPLETED, State.FAILED, State.TIMEOUT, State.CANCELLED}
    ),
    State.COMPLETED: frozenset(),
    State.FAILED: frozenset(),
    State.TIMEOUT: frozenset(),
    State.CANCELLED: frozenset(),
}
