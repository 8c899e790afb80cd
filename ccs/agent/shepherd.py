"""One process for each attempt, which starts it, keeps its time, and sees all of it gone."""

import math
import os
import pickle
import select
import signal
import time

from ccs.agent import processes
from ccs.agent.job import CannotStart, Job
from ccs.agent.launch import launch
from ccs.agent.spool import AttemptDirectory, Result

# What a command leaves behind gets a moment to end by itself, as the `tee` in `exec > >(tee log)`
# does, and then little grace: the next job is waiting.
_LEFTOVER_LINGER_SECONDS = 0.2
_LEFTOVER_GRACE_SECONDS = 1
_KILL_AGAIN_SECONDS = 0.2


def herd(directory: AttemptDirectory, control: int, stdin: int | None = None) -> None:
    job: Job = pickle.loads(directory.job.read_bytes())
    os.setsid()
    processes.become_shepherd(directory.path)
    try:
        result = _Shepherd(job, directory, control, stdin).run()
    except CannotStart as error:
        result = Result(error.exit_code, reason=str(error))
    directory.save_result(result)
    os.close(control)


class _Shepherd:
    def __init__(
        self, job: Job, directory: AttemptDirectory, control: int, stdin: int | None
    ) -> None:
        self._directory = directory
        self._control = control
        self._nodes = directory.load_nodes()
        self._wakeup = _wake_on_child_exit()
        self._wiring, self._command = launch(job, directory, stdin)

        self._began = time.monotonic()  # The job's clock starts here, however long the launch took.
        self._set_times(job.limit, job.grace, job.gone_by)
        self._stop_at = self._most_grace = math.inf
        self._terminated_at: float | None = None
        self._timed_out = False

    def run(self) -> Result:
        while self._reap():
            self._wait(self._enforce())
        self._wiring.flush()
        status = self._command.returncode
        if status >= 0:
            return Result(status, self._timed_out)
        by_itself = self._terminated_at is None
        reason = f"it got signal {-status} ({signal.strsignal(-status)})" if by_itself else ""
        return Result(128 - status, self._timed_out, reason)

    def _reap(self) -> bool:
        """Collect the dead, and say whether any process is left."""
        try:
            while (dead := os.waitpid(-1, os.WNOHANG))[0]:
                if dead[0] == self._command.pid and self._command.returncode is None:
                    self._command.returncode = os.waitstatus_to_exitcode(dead[1])
                    self._stop(after=_LEFTOVER_LINGER_SECONDS, grace=_LEFTOVER_GRACE_SECONDS)
        except ChildProcessError:
            return False
        return True

    def _set_times(self, limit: int, grace: int, gone_by: int) -> None:
        self._limit_at = self._began + limit
        self._grace = grace
        self._gone_by = time.monotonic() + gone_by - time.time()

    def _stop(self, after: float, grace: float) -> None:
        """Bring SIGTERM forward. A grace that has begun is not cut short."""
        if self._terminated_at is None:
            self._stop_at = min(self._stop_at, time.monotonic() + after)
            self._most_grace = min(self._most_grace, grace)

    def _enforce(self) -> float:
        """Send the signals that are due, and say how long it is to the next."""
        now = time.monotonic()
        if self._terminated_at is None:
            if now < (term_at := min(self._limit_at, self._stop_at)):
                return term_at - now
            self._timed_out = term_at == self._limit_at and self._command.returncode is None
            self._terminated_at = now
            processes.send(processes.descendants(), signal.SIGTERM, signal.SIGCONT)
        kill_at = min(self._terminated_at + min(self._grace, self._most_grace), self._gone_by)
        if now < kill_at:
            return kill_at - now
        processes.send(processes.descendants(), signal.SIGKILL)
        return _KILL_AGAIN_SECONDS

    def _wait(self, seconds: float) -> None:
        pumps = self._wiring.pumps
        sources = [pump.source for pump in pumps if not pump.pending]
        sinks = [pump.sink for pump in pumps if pump.pending]
        # Linux lets a wait run over by a thousandth of its length, so a long one stops short.
        seconds = seconds * 0.99 if seconds > 1 else seconds
        ready, _, _ = select.select([self._control, self._wakeup, *sources], sinks, [], seconds)
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
        if self._control in ready:
            for line in os.read(self._control, 2**20).decode().splitlines():
                self._obey(line)
        for pump in pumps:
            pump.run()
            while pump.last_words is not None and pump.run():
                pass

    def _obey(self, line: str) -> None:
        match line.split():
            case ["stop"]:
                self._stop(after=0, grace=math.inf)
            case ["kill"]:
                self._terminated_at = -math.inf
            case ["signal", number]:
                processes.send(processes.descendants(), int(number))
            case ["hint", number]:
                _hint(int(number))
            case ["update", limit, grace, gone_by]:
                self._set_times(int(limit), int(grace), int(gone_by))
                before, self._nodes = self._nodes, self._directory.load_nodes()
                if self._nodes != before:
                    _hint(signal.SIGUSR2)
            case ["eof"]:
                self._wiring.end_input()
            case ["resize", rows, columns]:
                self._wiring.resize(int(rows), int(columns))


def _hint(number: int) -> None:
    """Most signals kill a process that does not listen for them."""
    processes.send(processes.catching(processes.descendants(), number), number)


def _wake_on_child_exit() -> int:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader
