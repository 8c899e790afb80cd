"""What a shepherd is to run."""

from dataclasses import dataclass, field

from ccs.agent.cgroup import Hierarchy, Limits


@dataclass(frozen=True, slots=True)
class Program:
    """One process to start: a job's command, or a task."""

    arguments: list[bytes]
    directory: bytes
    environment: dict[bytes, bytes]
    umask: int | None = None
    cpus: list[int] = field(default_factory=list)
    """Empty for no pinning."""


@dataclass(frozen=True, slots=True)
class Streams:
    stdout: bytes
    append: bool
    stderr: bytes | None = None
    """None sends it to `stdout`."""
    stdin: bytes | None = None
    kept: frozenset[bytes] = frozenset()
    """Those of the files that are the agent's, and not the user's."""
    terminal: tuple[int, int] | None = None
    """Rows and columns."""


@dataclass(frozen=True, slots=True)
class Hook:
    """A script of the site's, which runs as the agent's user."""

    name: str
    text: bytes
    limit: int
    environment: dict[bytes, bytes]
    log: bytes


@dataclass(frozen=True, slots=True)
class Job:
    """One node's part of an attempt."""

    node: str
    command: tuple[Program, Streams] | None
    """None on all nodes but the first, where the shepherd only waits for tasks."""
    limit: int
    grace: int = 0
    gone_by: int = 0
    leased: bool = False
    hold: bool = False
    user: str | None = None
    label: str = ""
    """Unique on this host. It names the cgroup, and the directory that the user can read."""
    hierarchies: tuple[Hierarchy, ...] = ()
    limits: Limits = field(default_factory=Limits)
    prolog: Hook | None = None
    epilog: Hook | None = None


@dataclass(frozen=True, slots=True)
class Task:
    rank: int
    program: Program
    is_fed: bool


@dataclass(frozen=True, slots=True)
class Step:
    """One node's part of what `ccs exec` has asked for."""

    tasks: list[Task]
    terminal: tuple[int, int] | None


class CannotStart(Exception):
    """With a shell's exit codes: 127 if something is missing, and otherwise 126."""

    def __init__(self, reason: str, exit_code: int = 126) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


def shown(name: bytes) -> str:
    """A name for a message, which must be valid UTF-8 and short."""
    return name[:500].decode(errors="backslashreplace").replace("\r", "\\r")
