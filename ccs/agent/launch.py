"""Starts a job's command, or says in a shell's terms why that cannot be done."""

import contextlib
import errno
import fcntl
import os
import termios
from collections.abc import Iterator
from subprocess import Popen

from ccs.agent.job import CannotStart, Job, shown
from ccs.agent.spool import AttemptDirectory
from ccs.agent.wiring import Wiring


def launch(job: Job, directory: AttemptDirectory, stdin: int | None) -> tuple[Wiring, Popen[bytes]]:
    try:
        _enter(job.directory)
        if job.cpus:
            with contextlib.suppress(OSError):  # They were taken from us; any others will do.
                os.sched_setaffinity(0, job.cpus)
        with _umask(job.umask):
            wiring = Wiring(job, stdin)
            directory.mark_started()  # After the output was emptied, which readers rely on.
            command = _spawn(job, job.arguments, wiring)
    except (OSError, ValueError) as error:
        raise CannotStart(f"it cannot be started: {error}") from error
    wiring.close_job_ends()
    return wiring, command


def _enter(directory: bytes) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise CannotStart(
            f"the directory {shown(directory)} cannot be entered ({str(error.strerror).lower()}); "
            "name another with --chdir",
            127 if error.errno == errno.ENOENT else 126,
        ) from error


@contextlib.contextmanager
def _umask(mask: int | None) -> Iterator[None]:
    """The job's own mask is for its files only: the spool must stay readable."""
    ours = None if mask is None else os.umask(mask)
    try:
        yield
    finally:
        if ours is not None:
            os.umask(ours)


def _spawn(job: Job, arguments: list[bytes], wiring: Wiring) -> Popen[bytes]:
    if not arguments:
        raise CannotStart("it has no command", 127)
    stdin, stdout, stderr = wiring.job_ends
    try:
        return Popen(
            arguments,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=job.environment,
            start_new_session=True,  # So that the job's `kill 0` spares its shepherd.
            preexec_fn=None if wiring.terminal is None else _take_terminal,
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # No #! line. A shell knows what to do, or to say.
            return _spawn(job, [b"/bin/sh", b"-c", b'exec "$0" "$@"', *arguments], wiring)
        failure = _explain(error, arguments[0], job)
        if not wiring.pumps:  # A batch job: its output is where people look first.
            with contextlib.suppress(OSError):
                os.write(stderr, f"ccs: {failure}\n".encode())
        raise failure from error


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _explain(error: OSError, program: bytes, job: Job) -> CannotStart:
    name = shown(program)
    path = job.environment.get(b"PATH", os.defpath.encode())
    places = [b""] if b"/" in program else path.split(b":")
    if not any(os.path.exists(os.path.join(place, program)) for place in places):
        hint = f"; to run the file here, write ./{name}" if os.path.isfile(program) else ""
        if not hint and b" " in program:
            hint = "; no shell reads it, unless you write sh -c '...'"
        return CannotStart(f"{name}: command not found{hint}", 127)
    if error.errno == errno.ENOENT:
        return CannotStart(
            f"{name}: its interpreter is missing; check its #! line and its line ends", 127
        )
    return CannotStart(f"{name} cannot be run: {str(error.strerror).lower()}")
