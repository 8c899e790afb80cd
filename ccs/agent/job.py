"""What a shepherd is to run.

These are pickled into the spool, and an upgrade must read them. So they keep their names and the
order of their fields, and a new field comes last and has a default. A `Step` goes the other way, to
an old shepherd, and can gain no field unless the attempt's version is looked at.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ccs.agent.cgroup import Hierarchy, Limits


class Program(NamedTuple):
    """One process to start: a job's command, or a task."""

    arguments: list[bytes]
    directory: bytes
    environment: dict[bytes, bytes]
    umask: int | None = None
    cpus: Sequence[int] = ()
    """Empty for no pinning."""


class Streams(NamedTuple):
    stdout: bytes
    append: bool
    stderr: bytes | None = None
    """None sends it to `stdout`."""
    stdin: bytes | None = None
    kept: frozenset[bytes] = frozenset()
    """Those of the files that are the agent's, and not the user's."""
    terminal: tuple[int, int] | None = None
    """Rows and columns."""


class Hook(NamedTuple):
    """A script of the site's, which runs as the agent's user."""

    name: str
    text: bytes
    limit: int
    environment: dict[bytes, bytes]
    log: bytes


class Job(NamedTuple):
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
    limits: Limits = Limits()
    prolog: Hook | None = None
    epilog: Hook | None = None


class Task(NamedTuple):
    rank: int
    program: Program
    is_fed: bool


class Step(NamedTuple):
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
