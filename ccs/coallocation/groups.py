"""A group: requests on several islands that start together. Only their labels bind them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple, Self, Unpack

from ccs.client.results import Record
from ccs.model.errors import InvalidInput
from ccs.model.states import State
from ccs.parsing.command import StrPath
from ccs.parsing.keywords import JobOptions

KEY_LABEL = "group"
_PLACE_LABEL = "group.place"
_PLACE = re.compile(r"([0-9]{1,4}) of ([0-9]{1,4}), try ([0-9]{1,9})")


class Part:
    """What a group needs of one island: a job if there is a `command`, and else a reservation."""

    def __init__(
        self, island: str, command: Sequence[StrPath] = (), **options: Unpack[JobOptions]
    ) -> None:
        self.island = island
        self.command = command
        self.options = options


@dataclass(frozen=True, slots=True)
class Placed:
    """A request, and the island that has it."""

    island: str
    record: Record
    addresses: tuple[str, ...] = ()
    """The address of each node, once the request has started as part of a group."""


class Place(NamedTuple):
    """Where a request belongs in its group. Each try has a start of its own."""

    number: int
    size: int
    attempt: int

    @classmethod
    def of(cls, record: Record) -> Self | None:
        match = _PLACE.fullmatch(record.labels.get(_PLACE_LABEL, ""))
        return cls(*map(int, match.groups())) if match else None

    def labels(self, key: str) -> dict[str, str]:
        return {KEY_LABEL: key, _PLACE_LABEL: f"{self.number} of {self.size}, try {self.attempt}"}


class GroupState(StrEnum):
    TENTATIVE = "tentative"
    """All parts are held, and not all confirmed."""
    PLANNED = "planned"
    RUNNING = "running"
    ENDED = "ended"
    BROKEN = "broken"
    """A part was never held, has lapsed or was cancelled."""


@dataclass(frozen=True, slots=True)
class Group:
    key: str
    size: int
    parts: tuple[Placed, ...]
    """The parts, in the order asked for. There are fewer than `size` if some were never held."""
    start: datetime | None

    @property
    def state(self) -> GroupState:
        states = {part.record.state for part in self.parts}
        if self.flaw:
            return GroupState.BROKEN
        if State.TENTATIVE in states:
            return GroupState.TENTATIVE
        if all(state.is_final for state in states):
            return GroupState.ENDED
        is_waiting = any(not part.record.attempt for part in self.parts)
        return GroupState.PLANNED if is_waiting else GroupState.RUNNING

    @property
    def flaw(self) -> str | None:
        """Why the group is broken, or None if it is not."""
        if len(self.parts) < self.size:
            return f"only {len(self.parts)} of its {self.size} parts can be found"
        for part in self.parts:
            record = part.record
            if record.state is State.CANCELLED or (record.state.is_final and not record.attempt):
                return describe(part)
        return None


def describe(part: Placed) -> str:
    reason = f" ({part.record.reason})" if part.record.reason else ""
    return f"request {part.record.id} on {part.island} is {part.record.state}{reason}"


def token_name(key: str) -> str:
    return f"group {key}"


def new_key() -> str:
    return os.urandom(5).hex()


def checked_key(key: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII):
        raise InvalidInput(
            "A group's key has 1 to 64 letters, digits, dots, dashes or underscores."
        )
    return key
