"""Runs the commands of tasks, each in a process group of its own."""

import contextlib
import errno
import os
import signal
import threading
import time
from collections.abc import Mapping, Sequence

from ccs.agent.job.shebang import through_shell
from ccs.campaigns.pilot.errors import Failure, Interrupted

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
"""The pilot blocks these signals and polls for them. A handler might run too late: a task that got
the same signal would already be judged, and its half-written result taken as complete."""

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_BY_A_SIGNAL = (-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM, 128 + signal.SIGKILL)
_SIGNAL_LAG_SECONDS = 0.2
_BUSY_PAUSES = (0.01, 0.1, 1, 0)


class Processes:
    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._stopped = False

    @property
    def is_stopped(self) -> bool:
        return self._stopped or not STOP_SIGNALS.isdisjoint(signal.sigpending())

    def stop(self) -> None:
        self._stopped = True
        for group in list(self._groups):
            _kill(group)

    def run(
        self,
        arguments: Sequence[bytes],
        environment: Mapping[bytes, bytes],
        descriptors: tuple[int, int, int],
        seconds: float,
    ) -> int:
        """Return the exit code, or minus a signal. Raise OSError if the command cannot start."""
        try:
            pid = _spawn(arguments, environment, descriptors)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            pid = _spawn(through_shell(arguments), environment, descriptors)
        self._groups.add(pid)
        began, timer = time.monotonic(), None
        if self._stopped:
            _kill(pid)
        if seconds:
            timer = threading.Timer(seconds, _kill, [pid])
            timer.start()
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        if timer:
            timer.cancel()
        _kill(pid)  # Kill leftovers. The pid cannot be reused until it is reaped.
        self._groups.discard(pid)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        is_late = code == -signal.SIGKILL and 0 < seconds <= time.monotonic() - began
        if code in _BY_A_SIGNAL and not (is_late or self.is_stopped):
            time.sleep(_SIGNAL_LAG_SECONDS)  # The same signal may be about to reach the pilot.
        if self.is_stopped:
            raise Interrupted
        if is_late:
            raise Failure("timeout", f"It was killed after {seconds:g} s.")
        return code


def _spawn(
    arguments: Sequence[bytes], environment: Mapping[bytes, bytes], descriptors: Sequence[int]
) -> int:
    pauses = iter(_BUSY_PAUSES)
    while True:
        try:
            return os.posix_spawnp(
                arguments[0],
                list(arguments),
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate(descriptors)],
                setpgroup=0,
                setsigmask=(),
                setsigdef=_IGNORED_BY_PYTHON,
            )
        except OSError as error:
            # Another task that started during a download holds that file open for a moment.
            if error.errno != errno.ETXTBSY or not (pause := next(pauses)):
                raise
            time.sleep(pause)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
