"""What goes into a launcher's scripts, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Order:
    """A job to start. Where there is a least and a most, the launcher may choose."""

    name: str
    command: Sequence[str]
    directory: str
    output: str
    seconds: int
    most_seconds: int
    nodes: int = 1
    cpus: int = 1
    """On each node, like the memory and the GPUs."""
    most_cpus: int = 1
    memory_mib: int = 0
    gpus: int = 0
    on: Sequence[str] = ()
    exclude: Sequence[str] = ()
    at: int | None = None
    """When to start, in Unix time. A cluster that cannot promise that starts it no earlier."""
    background: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    """Added to the caller's. It may hold secrets, so it must reach no command line."""


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"


@dataclass(frozen=True, slots=True)
class JobStatus:
    state: JobState
    start: int | None = None
    """When a pending job is expected to start, in Unix time."""
    message: str = ""
    cpus: int = 0
    """What it has been given, if that is known."""
