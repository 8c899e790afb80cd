"""The input and output types of a launcher's scripts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

OPEN_ENDED = "CCS_OPEN_ENDED"
"""The variable by which a launcher tells a job that the cluster extends its time limit."""
LONGEST_LIMIT = "CCS_LONGEST_LIMIT"
"""The variable by which a launcher tells a job the longest limit that the cluster grants."""
TOO_LONG = "too long for the cluster"
"""The kind of a try that no pilot on that cluster would have had the time for."""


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
    """The CPUs on each node. Memory and GPUs also count per node."""
    most_cpus: int = 1
    memory_mib: int = 0
    gpus: int = 0
    on: Sequence[str] = ()
    exclude: Sequence[str] = ()
    at: int | None = None
    """When to start, in Unix time. A cluster that cannot promise that starts it no earlier."""
    background: bool = False
    open_ended: bool = False
    """True if the work's length is unknown, so the job should last as long as it may."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to the caller's. They may be secret, so keep them off command lines."""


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
    """The CPUs that the job has been given, if that is known."""
    extensible_until: int | None = None
    """The latest end to which the job can be extended. Set only while nothing waits."""
