"""What a shepherd is to run.

`spec_file.py` stores these in the spool, by the names of their fields. An upgrade happens under
running jobs, so a field keeps its name, and a new field has a default.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ccs.agent.job.output_owner import Owner
from ccs.agent.linux.cgroup import Hierarchy, Limits
from ccs.agent.linux.rlimits import Rlimit


class Mount(NamedTuple):
    source: bytes
    destination: bytes
    is_read_only: bool = False


class Container(NamedTuple):
    """See `Container` in request.proto."""

    image: bytes
    state: str
    """The directory for the state of the attempt's runtimes."""
    job_files: bytes
    """The directory with the job's script, node file and scratch directory."""
    search_path: bytes
    """Where to look for a runtime."""
    mounts: list[Mount]
    directory: bytes
    variables: list[bytes]
    no_home: bool
    wrapper: list[bytes]


class Program(NamedTuple):
    """One process to start: a job's command, or a task."""

    arguments: list[bytes]
    directory: bytes
    environment: dict[bytes, bytes]
    umask: int | None = None
    cpus: Sequence[int] = ()
    """The CPUs to pin the process to. Empty for no pinning."""
    container: Container | None = None


class Streams(NamedTuple):
    stdout: bytes
    append: bool
    stderr: bytes | None = None
    """None sends stderr to the file of `stdout`."""
    stdin: bytes | None = None
    kept: frozenset[bytes] = frozenset()
    """The files above that belong to the agent, and not to the user."""
    terminal: tuple[int, int] | None = None
    """The terminal's rows and columns, if the job has a terminal."""
    owner: Owner | None = None
    """Without an owner, `append` alone decides what becomes of an existing file."""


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
    """A name that is unique on this host, for the cgroup and the user's job directory."""
    hierarchies: tuple[Hierarchy, ...] = ()
    limits: Limits = Limits()
    prolog: Hook | None = None
    epilog: Hook | None = None
    rlimits: Sequence[Rlimit] = ()
    resize_signal: int = 0


class Task(NamedTuple):
    rank: int
    program: Program
    is_fed: bool


class MpiWorld(NamedTuple):
    """See `MpiWorld` in tasks.proto."""

    name: str
    nodes: list[str]
    places: list[int]
    place: int
    """This node's place in `nodes`."""
    scratch: str
    """The job's scratch directory, which only its user can enter."""


class Step(NamedTuple):
    """One node's part of what `ccs exec` has asked for."""

    tasks: list[Task]
    terminal: tuple[int, int] | None
    rlimits: Sequence[Rlimit] = ()
    memory_mib: int = 0
    warning: str = ""
    """A line for the first task's stderr."""
    mpi: MpiWorld | None = None


class CannotStart(Exception):
    """A failed launch. The exit code is a shell's: 127 if something is missing, else 126."""

    def __init__(self, reason: str, exit_code: int = 126) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


def shown(name: bytes) -> str:
    """A name for a message, which must be valid UTF-8 and short."""
    return name[:500].decode(errors="backslashreplace").replace("\r", "\\r")
