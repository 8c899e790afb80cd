"""Starts a command as its user and in its cgroup, or says in a shell's terms why it cannot.

Any call on a user's file can hang, and a user can see to it that it does. So for another user, all
such calls are made by a child that has become that user, and that its parent does not wait for.
The agent's own user could as well stop the shepherd, and gets the cheaper way: no fork.
"""

import contextlib
import errno
import fcntl
import os
import signal
import termios
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple, NoReturn

from ccs.agent import processes
from ccs.agent.cgroup import Cgroup
from ccs.agent.files import Ends, enter, open_ends
from ccs.agent.job import CannotStart, Program, shown
from ccs.agent.users import User

_BY_SHELL = [b"/bin/sh", b"-c", b'exec "$0" "$@"']
_LONGEST_REPORT = 2**16


class Child:
    def __init__(self, pid: int, report: int | None = None) -> None:
        self.pid = pid
        self.report = report
        """Turns readable when the program has begun, or cannot. None after that."""
        self.failure: CannotStart | None = None
        self.status: int | None = None
        """Its exit code, or minus the signal that ended it."""

    def read_report(self) -> None:
        if self.report is not None:
            if said := os.read(self.report, _LONGEST_REPORT):
                self.failure = CannotStart(os.fsdecode(said[1:]), said[0])
            os.close(self.report)
            self.report = None


class Launcher(NamedTuple):
    user: User | None
    cgroup: Cgroup

    def start(self, program: Program, ends: Ends) -> Child:
        """A failure is raised, or comes in the child's report. The caller closes the `ends`."""
        with _explaining():
            if self.user or ends.terminal is not None or not self.cgroup.is_safe_to_visit:
                return self._fork(program, ends)
            return self._spawn(program, ends)

    def _spawn(self, program: Program, ends: Ends) -> Child:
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
            return Child(_run(program, partial(_posix_spawn, streams)))

    def _fork(self, program: Program, ends: Ends) -> Child:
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

    def _become(self, program: Program, ends: Ends, report: int) -> NoReturn:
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
                for number in processes.IGNORED_BY_PYTHON:
                    signal.signal(number, signal.SIG_DFL)
                _run(program, os.execve)
        except CannotStart as failure:
            os.write(report, bytes([failure.exit_code]) + os.fsencode(str(failure)))
        finally:
            os._exit(126)


def exit_of(status: int) -> tuple[int, str]:
    """The exit code of a `Child.status`, and what more there is to say."""
    if status >= 0:
        return status, ""
    return 128 - status, f"it got signal {-status} ({signal.strsignal(-status)})"


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise CannotStart(f"it cannot be started: {error}") from error


def _pin(cpus: Collection[int]) -> None:
    if cpus:
        with contextlib.suppress(OSError):  # They were taken from us; any others will do.
            os.sched_setaffinity(0, cpus)


def _posix_spawn(
    streams: list[int], file: bytes, arguments: list[bytes], environment: dict[bytes, bytes]
) -> int:
    moves = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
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
    # A shell knows what to do, or to say, if there is no #! line.
    return execute(_BY_SHELL[0], [*_BY_SHELL, *arguments], environment)


def _find(name: bytes, path: bytes) -> bytes:
    """As a shell does: the first that can be run, or else the first that is there."""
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
