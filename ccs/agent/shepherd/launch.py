"""Starts a command as its user and in its cgroup, or reports the failure as a shell would.

Any call on a user's file can hang, and a user can cause that on purpose. So for another user, a
child that has become that user makes all such calls, and the parent does not wait for it. The
agent's own user could stop the shepherd anyway, and gets the cheaper `posix_spawn`.
"""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import termios
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

from ccs.agent.job.shebang import through_shell
from ccs.agent.job.spec import CannotStart, Program, shown
from ccs.agent.job.user_files import StreamTargets, enter, open_ends
from ccs.agent.job.users import User
from ccs.agent.linux import processes
from ccs.agent.linux.cgroup import Cgroup
from ccs.agent.linux.rlimits import Rlimit, changes
from ccs.agent.shepherd.container import supervisor

_LONGEST_REPORT = 2**16


class Child:
    def __init__(self, pid: int, report: int | None = None) -> None:
        self.pid = pid
        self.report = report
        """A pipe that turns readable when the program starts or fails to. None once read."""
        self.failure: CannotStart | None = None
        self.status: int | None = None
        """The child's exit code, or minus the signal that ended it."""

    def read_report(self) -> None:
        if self.report is not None:
            if said := os.read(self.report, _LONGEST_REPORT):
                self.failure = CannotStart(os.fsdecode(said[1:]), said[0])
            os.close(self.report)
            self.report = None


class Launcher(NamedTuple):
    user: User | None
    cgroup: Cgroup
    rlimits: Sequence[Rlimit] = ()

    def start(self, program: Program, ends: StreamTargets) -> Child:
        """Start a program. Failure is raised or is in `Child.report`. The caller closes `ends`."""
        with _explaining():
            is_plain = not self.user and ends.terminal is None and not changes(self.rlimits)
            if program.container or not (is_plain and self.cgroup.is_safe_to_visit):
                return self._fork(program, ends)
            return self._spawn(program, ends)

    def _spawn(self, program: Program, ends: StreamTargets) -> Child:
        with contextlib.ExitStack() as undo:
            undo.callback(os.chdir, "/")
            if program.umask is not None:
                undo.callback(os.umask, os.umask(program.umask))
            enter(program.directory)
            streams = open_ends(ends, undo)
            if program.cpus:
                undo.callback(_pin, os.sched_getaffinity(0))
            if self.cgroup:
                undo.callback(self.cgroup.leave)
                self.cgroup.join()
            _pin(program.cpus)
            numbered = dict(enumerate(streams))
            if ends.pmi is not None:
                os.set_inheritable(ends.pmi, True)  # It may have the right number already.
                numbered[_pmi_number(program)] = ends.pmi
            return Child(_run(program, partial(_posix_spawn, numbered)))

    def _fork(self, program: Program, ends: StreamTargets) -> Child:
        if user := self.user:
            known = {b"HOME": user.home, b"USER": user.name, b"LOGNAME": user.name}
            defaults = {name: os.fsencode(value) for name, value in known.items()}
            program = program._replace(environment=defaults | program.environment)
        ours, theirs = os.pipe()
        try:
            if (pid := processes.fork()) == 0:
                self._become(program, ends, theirs)
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return Child(pid, ours)

    def _become(self, program: Program, ends: StreamTargets, report: int) -> NoReturn:
        try:
            with _explaining():
                processes.close_all_but(report, *ends.descriptors)
                self.cgroup.join()
                _pin(program.cpus)
                os.setsid()  # So that the job's `kill 0` spares its shepherd.
                if ends.terminal is not None:
                    fcntl.ioctl(ends.terminal, termios.TIOCSCTTY, 0)
                if program.umask is not None:
                    os.umask(program.umask)
                if self.user:
                    self.user.become()
                enter(program.directory)
                for number, stream in enumerate(open_ends(ends, contextlib.ExitStack())):
                    os.dup2(stream, number)
                if ends.pmi is not None:
                    if report == (number := _pmi_number(program)):
                        report = os.dup(report)
                    os.set_inheritable(os.dup2(ends.pmi, number), True)
                for number in processes.IGNORED_BY_PYTHON:
                    signal.signal(number, signal.SIG_DFL)
                for number, limits in changes(self.rlimits).items():  # Last, as they limit us too.
                    resource.setrlimit(number, limits)
                if program.container:
                    os._exit(supervisor.run(program, program.container, partial(os.close, report)))
                _run(program, os.execve)
        except CannotStart as failure:
            os.write(report, bytes([failure.exit_code]) + os.fsencode(str(failure)))
        finally:
            os._exit(126)


def exit_of(status: int) -> tuple[int, str]:
    """Return the exit code for a `Child.status`, and a reason if a signal ended the child."""
    if status >= 0:
        return status, ""
    return 128 - status, f"it got signal {-status} ({signal.strsignal(-status)})"


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise CannotStart(f"it cannot be started: {error}") from error


def _pmi_number(program: Program) -> int:
    return int(program.environment[b"PMI_FD"])


def _pin(cpus: Collection[int]) -> None:
    if cpus:
        with contextlib.suppress(OSError):  # If these CPUs were taken from us, any others will do.
            os.sched_setaffinity(0, cpus)


def _posix_spawn(
    streams: dict[int, int], file: bytes, arguments: list[bytes], environment: dict[bytes, bytes]
) -> int:
    moves = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in streams.items()]
    command, ignored = (file, arguments, environment), processes.IGNORED_BY_PYTHON
    try:
        return os.posix_spawn(*command, file_actions=moves, setsigdef=ignored, setsid=True)
    except NotImplementedError:  # This Python was built for a glibc before 2.26.
        return os.posix_spawn(*command, file_actions=moves, setsigdef=ignored, setpgroup=0)


def _run(program: Program, execute: Callable[[bytes, list[bytes], dict[bytes, bytes]], int]) -> int:
    arguments, environment = program.arguments, program.environment
    if not arguments:
        raise CannotStart("it has no command", 127)
    file = _find(arguments[0], environment.get(b"PATH", os.defpath.encode()))
    try:
        return execute(file, arguments, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise _explain(error, arguments[0], file) from error
    arguments = through_shell(arguments)
    return execute(arguments[0], arguments, environment)


def _find(name: bytes, path: bytes) -> bytes:
    """Search PATH as a shell does: take the first executable file, or else the first match."""
    if b"/" in name:
        return name
    files = [b"%s/%s" % (place or b".", name) for place in path.split(b":")]
    for file in files:
        if os.access(file, os.X_OK) and os.path.isfile(file):
            return file
    if first := next(filter(os.path.exists, files), None):
        return first
    raise _not_found(name)


def _explain(error: OSError, name: bytes, file: bytes) -> CannotStart:
    if error.errno != errno.EACCES and not os.path.exists(file):
        return _not_found(name)
    if error.errno == errno.ENOENT:
        return CannotStart(
            f"{shown(name)}: its interpreter is missing; check its #! line and its line ends", 127
        )
    return CannotStart(f"{shown(name)} cannot be run: {str(error.strerror).lower()}")


def _not_found(name: bytes) -> CannotStart:
    hint = f"; to run the file here, write ./{shown(name)}" if os.path.isfile(name) else ""
    if not hint and b" " in name:
        hint = "; no shell reads it, unless you write sh -c '...'"
    return CannotStart(f"{shown(name)}: command not found{hint}", 127)
