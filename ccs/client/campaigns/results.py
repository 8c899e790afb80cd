"""What the SDK returns about campaigns."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class CampaignState(StrEnum):
    DRAFT = "draft"
    RUNNING = "running"
    PAUSED = "paused"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in (self.DONE, self.FAILED, self.CANCELLED)


class TaskState(StrEnum):
    WAITING = "waiting"
    FREE = "free"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Tally:
    """Counts of the tasks that have been made so far. Skipped tasks also count as done."""

    total: int
    waiting: int
    free: int
    running: int
    done: int
    failed: int
    skipped: int


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    tasks: Tally
    priority: int
    mean_seconds: float | None
    longest_seconds: float


@dataclass(frozen=True, slots=True)
class Try:
    ending: str
    """"done", "skipped", "failed" or "lost"."""
    kind: str | None
    message: str
    node: str
    pilot: int
    start: datetime | None
    end: datetime | None
    seconds: float | None
    """The length of the try. JSON gives `start` and `end` only to the second."""
    local: bool
    """Whether the try's input was already in the node's scratch directory."""


@dataclass(frozen=True, slots=True)
class FailureGroup:
    step: str
    kind: str
    tries: int
    tasks: int
    """How many tasks have failed for good."""
    example_number: int
    example_name: str
    example: Try


@dataclass(frozen=True, slots=True)
class Pilot:
    number: int
    launcher: str | None
    """None if the service has submitted the pilot itself."""
    job: str | None
    state: str
    """"wanted", "pending", "starting", "running" or "ending"."""
    node: str | None
    cpus: int
    start: datetime | None


@dataclass(frozen=True, slots=True)
class Campaign:
    id: int
    name: str
    user: str
    state: CampaignState
    reason: str | None
    created: datetime
    ended: datetime | None
    expected_end: datetime | None
    tasks: Tally
    steps: tuple[Step, ...]
    failures: tuple[FailureGroup, ...]
    pilots: tuple[Pilot, ...]
    """The pilots that have not ended."""
    launchers: Mapping[str, int]
    """How many tasks the pilots of each launcher directory have done."""
    warnings: tuple[str, ...]
    stores: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class File:
    url: str
    """A URL or an absolute path."""
    size: int | None
    sha256: str | None
    offset: int | None
    """The offset is set if this is only a piece of the file."""


@dataclass(frozen=True, slots=True)
class Task:
    """A task of a campaign, with its provenance."""

    number: int
    step: str
    name: str
    state: TaskState
    priority: int
    command: tuple[str, ...]
    """The step's command, with its placeholders unfilled."""
    values: Mapping[str, str]
    programs: tuple[File, ...]
    """The files that its command names or fetches."""
    inputs: tuple[File, ...]
    outputs: tuple[File, ...]
    parents: tuple[int, ...]
    tries: tuple[Try, ...]
