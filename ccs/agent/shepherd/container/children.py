"""A supervisor's child processes: the short ones that prepare an image, and then the runtime."""

import contextlib
import os
import signal
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ccs.agent.job.spec import CannotStart, shown
from ccs.agent.linux import processes
from ccs.agent.shepherd.container import signals
from ccs.agent.spool import File

_STOPPING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_POLL_SECONDS = 0.02
_RUNTIME_SECONDS = 3
"""After a signal, how long a runtime may go on while nothing runs in its container."""


class Stopped(Exception):
    """A signal came before the program had begun."""

    def __init__(self, number: int) -> None:
        self.number = number


class Invocation(NamedTuple):
    arguments: Sequence[bytes]
    environment: Mapping[bytes, bytes]


class Answer(NamedTuple):
    is_ok: bool
    output: bytes
    complaint: str
    """The last line on stderr."""


def adopt() -> None:
    """Make this process a supervisor. It takes signals only when it waits for them."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    processes.adopt_orphans(signals.SUPERVISOR)


def ask(invocation: Invocation, directory: str) -> Answer:
    """Run a program without the job's streams. Its output goes through files in `directory`."""
    out, err = File(f"{directory}/stdout"), File(f"{directory}/stderr")
    writing = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    streams = (os.devnull, os.O_RDONLY), (out, writing), (err, writing)
    opens = [(os.POSIX_SPAWN_OPEN, number, *it, 0o600) for number, it in enumerate(streams)]
    pid = start(invocation, opens)
    while (status := _reap(pid)) is None:
        if (number := signal.sigwait({signal.SIGCHLD, *_STOPPING})) in _STOPPING:
            raise Stopped(number)
    return Answer(status == 0, out.read().strip(), shown(err.read().strip().rpartition(b"\n")[2]))


def start(invocation: Invocation, opens: Sequence[tuple[object, ...]] = ()) -> int:
    arguments, environment = invocation
    os.environb[b"PATH"] = environment[b"PATH"]  # `posix_spawnp` searches our own PATH.
    try:
        return os.posix_spawnp(
            arguments[0], list(arguments), environment, file_actions=list(opens), setsigmask=()
        )
    except OSError as error:
        raise CannotStart(
            f"{shown(arguments[0])} cannot be run: {str(error.strerror).lower()}"
        ) from error


def wait_for_runtime(pid: int) -> int:
    """Return the runtime's exit code, or minus the signal that ended it.

    The shepherd signals the container's processes itself. If the program is not among them, it has
    either just ended of that signal, or has yet to begin and then must not go on.
    """
    missed, give_up = 0, 0.0
    while (status := _reap(pid)) is None:
        if not missed:
            number = signal.sigwait({signal.SIGCHLD, *_STOPPING})
            if number in _STOPPING and not _program():
                missed, give_up = number, time.monotonic() + _RUNTIME_SECONDS
        elif _program() or (time.monotonic() > give_up and not contained()):
            raise Stopped(missed)
        else:
            time.sleep(_POLL_SECONDS)
    return status


def contained() -> list[int]:
    return [pid for pid in processes.descendants() if signals.is_contained(pid)]


def _program() -> list[int]:
    """A runtime has processes in the container too at first, but those lack the job's variables."""
    found = []
    for pid in contained():
        with contextlib.suppress(OSError):
            if b"\0CCS_JOB_ID=" in b"\0" + File(f"/proc/{pid}/environ").read():
                found.append(pid)
    return found


def kill_all(*, spare_container: bool) -> None:
    """Kill what is left, such as Podman's pause process."""
    while left := [
        pid
        for pid in processes.descendants()
        if _is_alive(pid) and not (spare_container and signals.is_contained(pid))
    ]:
        processes.send(left, signal.SIGKILL)
        signal.sigtimedwait({signal.SIGCHLD}, _POLL_SECONDS)
        _reap(0)
    _reap(0)


def _is_alive(pid: int) -> bool:
    """A dead process has no mounts. It must not count, since its parent may never reap it."""
    try:
        return bool(File(f"/proc/{pid}/mountinfo").read())
    except OSError:
        return False


def _reap(wanted: int) -> int | None:
    """Reap all dead children, and return the status of `wanted` if it is among them."""
    found = None
    with contextlib.suppress(ChildProcessError):
        while (dead := os.waitpid(-1, os.WNOHANG))[0]:
            if dead[0] == wanted:
                found = os.waitstatus_to_exitcode(dead[1])
    return found
