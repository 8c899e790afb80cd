"""Starts a command as its user and in its cgroup, or says in a shell's terms why it cannot."""

import codecs
import contextlib
import errno
import fcntl
import os
import signal
import termios
from collections.abc import Iterator
from dataclasses import dataclass
from subprocess import Popen, SubprocessError

from ccs.agent.cgroup import Cgroup
from ccs.agent.job import CannotStart, Program, shown
from ccs.agent.users import User, acting_as


@dataclass(frozen=True, slots=True)
class Launcher:
    user: User | None
    cgroup: Cgroup

    @contextlib.contextmanager
    def setting_of(self, program: Program) -> Iterator[None]:
        """Take its directory and its umask, neither of which is safe for the shepherd to keep."""
        ours = None if program.umask is None else os.umask(program.umask)
        try:
            with acting_as(self.user):
                _enter(program.directory)
            yield
        except (OSError, ValueError, SubprocessError) as error:
            raise CannotStart(f"it cannot be started: {error}") from error
        finally:
            os.chdir("/")
            if ours is not None:
                os.umask(ours)

    def spawn(self, program: Program, ends: tuple[int, int, int], terminal: bool) -> Popen[bytes]:
        """Only within `setting_of`."""
        if not program.arguments:
            raise CannotStart("it has no command", 127)
        # A shell knows what to do, or to say, if there is no #! line.
        by_shell = [b"/bin/sh", b"-c", b'exec "$0" "$@"']
        for prefix in ([], by_shell):
            try:
                return self._spawn([*prefix, *program.arguments], program, ends, terminal)
            except OSError as error:
                failure = error
                if error.errno != errno.ENOEXEC:
                    break
        with acting_as(self.user):
            raise _explain(failure, program)

    def _spawn(
        self, arguments: list[bytes], program: Program, ends: tuple[int, int, int], terminal: bool
    ) -> Popen[bytes]:
        def settle_in() -> None:
            self.cgroup.join()
            _pin(program.cpus)
            if terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            if self.user:
                self.user.become()

        environment = program.environment
        if user := self.user:
            known = {b"HOME": user.home, b"USER": user.name, b"LOGNAME": user.name}
            environment = {name: os.fsencode(value) for name, value in known.items()} | environment
        # With nothing to do in the child, Python need not copy this process.
        is_plain = not (self.user or self.cgroup or terminal)
        if is_plain:
            _pin(program.cpus)
        return Popen(
            arguments,
            stdin=ends[0],
            stdout=ends[1],
            stderr=ends[2],
            env=environment,
            start_new_session=True,  # So that the job's `kill 0` spares its shepherd.
            preexec_fn=None if is_plain else settle_in,
        )


def exit_of(status: int) -> tuple[int, str]:
    """The exit code of a `returncode`, and what more there is to say."""
    if status >= 0:
        return status, ""
    return 128 - status, f"it got signal {-status} ({signal.strsignal(-status)})"


def as_unix_text(script: bytes) -> bytes:
    script = script.removeprefix(codecs.BOM_UTF8)
    written_on_windows = script.partition(b"\n")[0].endswith(b"\r")
    return script.replace(b"\r\n", b"\n") if written_on_windows else script


def interpreter(script: bytes) -> list[bytes]:
    """Read the #! line as the kernel would. Left to the kernel, it fails on a noexec spool."""
    line = script.partition(b"\n")[0]
    return (line.startswith(b"#!") and line[2:].strip().split(maxsplit=1)) or [b"/bin/sh"]


def _pin(cpus: list[int]) -> None:
    if cpus:
        with contextlib.suppress(OSError):  # They were taken from us; any others will do.
            os.sched_setaffinity(0, cpus)


def _enter(directory: bytes) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise CannotStart(
            f"the directory {shown(directory)} cannot be entered ({str(error.strerror).lower()}); "
            "name another with --chdir",
            127 if error.errno == errno.ENOENT else 126,
        ) from error


def _explain(error: OSError, program: Program) -> CannotStart:
    file = program.arguments[0]
    name = shown(file)
    path = program.environment.get(b"PATH", os.defpath.encode())
    places = [b""] if b"/" in file else path.split(b":")
    is_hidden = b"/" in file and error.errno == errno.EACCES
    if not is_hidden and not any(os.path.exists(os.path.join(place, file)) for place in places):
        hint = f"; to run the file here, write ./{name}" if os.path.isfile(file) else ""
        if not hint and b" " in file:
            hint = "; no shell reads it, unless you write sh -c '...'"
        return CannotStart(f"{name}: command not found{hint}", 127)
    if error.errno == errno.ENOENT:
        return CannotStart(
            f"{name}: its interpreter is missing; check its #! line and its line ends", 127
        )
    return CannotStart(f"{name} cannot be run: {str(error.strerror).lower()}")
