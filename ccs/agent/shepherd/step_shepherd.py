"""The step shepherd: one process for each step on each node, which runs the step's tasks.

The job shepherd forks it, so the tasks are the job's processes like any others. It adopts their
orphans, and so can end one step and spare the rest. It is in the job's cgroup, since the job
decides how many step shepherds there are.
"""

import contextlib
import math
import os
import resource
import signal
import sys
import time

from ccs.agent.job import spec_file
from ccs.agent.job.spec import CannotStart, Step, Task
from ccs.agent.job.user_files import StreamTargets
from ccs.agent.job.users import acting_as
from ccs.agent.linux import processes, rlimits
from ccs.agent.linux.cgroup import Cgroup, Limits
from ccs.agent.shepherd.container import signals
from ccs.agent.shepherd.event_wait import EventWaiter, reap
from ccs.agent.shepherd.kill_timer import (
    KILL_AGAIN_SECONDS,
    LEFTOVER_GRACE_SECONDS,
    LEFTOVER_LINGER_SECONDS,
)
from ccs.agent.shepherd.launch import Child, Launcher, exit_of
from ccs.agent.shepherd.mpi.service import MpiService
from ccs.agent.shepherd.stdio import CONTROL_D, open_terminal, resize
from ccs.agent.shepherd.step_memory import MemoryLimit
from ccs.agent.shepherd.step_transcript import MOST_DATA, Kind, Transcript
from ccs.agent.spool import AttemptDirectory

_MOST_GRACE_SECONDS = 5


def start(step: AttemptDirectory, launcher: Launcher, grace: int) -> int | None:
    """Fork a step shepherd and return its pid, or None if the step has had one or forking fails."""
    if step.started.exists():
        return None
    pid = None
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        fifos = [
            stack.enter_context(open(f, "r+b", 0)).fileno() for f in (step.control, step.stdin)
        ]
        step.started.write(b"")
        if (pid := processes.fork()) == 0:
            try:
                processes.close_all_but(*fifos)
                launcher.cgroup.join()
                _StepShepherd(step, launcher, grace, *fifos).run()
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
                processes.send(processes.descendants(), signal.SIGKILL)
            finally:
                os._exit(0)
    step.ring()
    return pid


class _StepShepherd:
    def __init__(
        self, step: AttemptDirectory, launcher: Launcher, grace: int, control: int, stdin: int
    ) -> None:
        self._directory = step
        self._step = spec_file.load(step, Step)
        self._cgroup = launcher.cgroup
        # The tasks inherit our cgroup, but not the room for open files that we make for ourselves.
        files = resource.RLIMIT_NOFILE, *rlimits.current(resource.RLIMIT_NOFILE)
        self._launcher = Launcher(
            launcher.user, Cgroup((), "", Limits()), [files, *launcher.rlimits, *self._step.rlimits]
        )
        self._grace = min(grace, _MOST_GRACE_SECONDS)
        self._control = control
        self._event_waiter = EventWaiter()
        self._transcript = Transcript(step.transcript)
        self._mpi: MpiService | None = None
        self._running: dict[int, tuple[int, Child]] = {}
        self._outputs: dict[int, tuple[int, Kind]] = {}
        self._terminal: int | None = None
        os.set_blocking(stdin, False)
        self._stdin: int | None = stdin
        self._input_has_ended = False
        self._inputs: dict[int, bytes] = {}
        """For each task that reads stdin, the rest of the last chunk that it has yet to take."""
        self._term_at = self._kill_at = math.inf
        self._job_is_ending = False
        self._memory_limit = MemoryLimit(self._step.memory_mib)

    def run(self) -> None:
        processes.adopt_orphans(b"ccs-usher")
        step = self._step
        os.unlink(self._directory.job)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        needed = 5 * len(step.tasks) + 32
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, needed), hard), hard))
        if step.warning:
            self._transcript.add(step.tasks[0].rank, Kind.STDERR, step.warning.encode())
        for task in step.tasks:
            try:
                if step.mpi and not self._mpi:
                    user = self._launcher.user
                    self._mpi = MpiService(step.mpi, user, self._directory, self._transcript)
                self._launch(task, None if task.rank else step.terminal)
            except CannotStart as error:
                self._tell_exit(task.rank, error.exit_code, str(error))
            except OSError as error:
                self._tell_exit(task.rank, 126, f"it cannot be started: {error}")
        while self._reap():
            self._wait(min(self._enforce(), self._memory_limit.enforce()))
        for output in list(self._outputs):
            self._drain(output)

    def _launch(self, task: Task, terminal: tuple[int, int] | None) -> None:
        with contextlib.ExitStack() as theirs:
            with acting_as(self._launcher.user):  # Otherwise the task could not open /dev/stdout.
                if terminal:
                    self._terminal, inner = open_terminal(terminal)
                    ends = StreamTargets(inner, inner, inner, terminal=inner)
                    feed = os.dup(self._terminal)
                    outputs = {os.dup(self._terminal): Kind.STDOUT}
                else:
                    (stdin, feed), (out, stdout), (err, stderr) = (os.pipe() for _ in range(3))
                    ends = StreamTargets(stdin, stdout, stderr)
                    outputs = {out: Kind.STDOUT, err: Kind.STDERR}
            program = task.program
            if self._mpi:
                program, pmi = self._mpi.admit(task.rank, program)
                ends = ends._replace(pmi=pmi)
            for end in ends.descriptors:
                theirs.callback(os.close, end)
            for ours in (feed, *outputs):
                os.set_blocking(ours, False)
            self._outputs |= {output: (task.rank, kind) for output, kind in outputs.items()}
            if task.is_fed:
                self._inputs[feed] = b""
            else:
                os.close(feed)
            child = self._launcher.start(program, ends)
        self._running[child.pid] = task.rank, child

    def _reap(self) -> bool:
        try:
            for pid, status in reap():
                if pid in self._running:
                    rank, child = self._running.pop(pid)
                    child.read_report()
                    if self._mpi:  # A task's abort must come before its exit.
                        self._mpi.catch_up(rank)
                    for output in [o for o, (its, _) in self._outputs.items() if its == rank]:
                        self._drain(output)
                    if failure := child.failure:
                        self._tell_exit(rank, failure.exit_code, str(failure))
                    elif not status and self._was_stopped():
                        self._tell_exit(rank, 128 + signal.SIGTERM, "it was stopped before its end")
                    else:
                        self._tell_exit(rank, *exit_of(status))
                    if not self._running:
                        if self._mpi:
                            self._mpi.close()
                        self._wait(0)  # The job's own grace may have begun.
                        if not self._job_is_ending:
                            self._stop(LEFTOVER_LINGER_SECONDS, LEFTOVER_GRACE_SECONDS)
        except ChildProcessError:
            return False
        return True

    def _was_stopped(self) -> bool:
        self._wait(0)  # The job shepherd says that the job is ending before it sends SIGTERM.
        return self._job_is_ending or self._kill_at < math.inf

    def _tell_exit(self, rank: int, code: int, reason: str) -> None:
        if code == 128 + signal.SIGKILL and self._cgroup.killed_for_memory:
            reason = "the job ran out of memory"
        elif code == 128 + signal.SIGKILL and self._memory_limit.was_exceeded:
            reason = f"the step used more than its {self._step.memory_mib} MiB of memory"
        self._transcript.add(rank, Kind.EXIT, bytes([code]) + reason.encode(errors="replace"))
        self._directory.ring()

    def _stop(self, after: float, grace: float) -> None:
        if self._kill_at == math.inf:
            self._term_at = time.monotonic() + after
            self._kill_at = self._term_at + grace

    def _enforce(self) -> float:
        now = time.monotonic()
        if now >= self._term_at:
            self._term_at = math.inf
            hang_up = [] if self._terminal is None else [signal.SIGHUP]  # A shell ignores SIGTERM.
            signals.send(processes.descendants(), *hang_up, signal.SIGTERM, signal.SIGCONT)
        if now < self._kill_at:
            return min(self._term_at, self._kill_at) - now
        processes.send(processes.descendants(), signal.SIGKILL)
        return KILL_AGAIN_SECONDS

    def _wait(self, seconds: float) -> None:
        sources = [] if self._transcript.is_full else list(self._outputs)
        sinks = [feed for feed, pending in self._inputs.items() if pending]
        if self._stdin is not None and not sinks:
            sources.append(self._stdin)
        if self._mpi:
            sources += self._mpi.sources
            sinks += self._mpi.sinks
        commands, ready = self._event_waiter.wait(seconds, self._control, sources, sinks)
        if self._mpi:
            self._mpi.serve(ready)
        for words in commands:
            self._obey(words)
        if [output for output in ready.intersection(self._outputs) if self._copy(output)]:
            self._directory.ring()
        while self._feed():
            pass

    def _copy(self, output: int) -> bool:
        try:
            data = os.read(output, MOST_DATA)
        except BlockingIOError:
            return False
        except OSError:  # A terminal raises this once nobody has it open.
            data = b""
        if data:
            self._transcript.add(*self._outputs[output], data)
        else:
            del self._outputs[output]
            os.close(output)
        return bool(data)

    def _drain(self, output: int) -> None:
        """Copy the remaining output, up to a bound, since a leftover process may write forever."""
        for _ in range(64):
            if not self._copy(output):
                return

    def _feed(self) -> bool:
        """Feed all tasks the same input, at the slowest one's pace. True if more can be done."""
        for feed, pending in list(self._inputs.items()):
            try:
                self._inputs[feed] = pending and pending[os.write(feed, pending) :]
            except BlockingIOError:
                pass
            except OSError:  # The task has closed its stdin, or ended.
                del self._inputs[feed]
                os.close(feed)
        if any(self._inputs.values()):
            return False
        if self._stdin is None:
            while self._inputs:
                os.close(self._inputs.popitem()[0])
            return False
        try:
            data = os.read(self._stdin, MOST_DATA) if self._inputs else b""
        except BlockingIOError:
            if not self._input_has_ended:
                return False
            data = b""
        if not data:
            os.close(self._stdin)
            self._stdin, data = None, b"" if self._terminal is None else CONTROL_D
        self._inputs = dict.fromkeys(self._inputs, data)
        return True

    def _obey(self, words: list[str]) -> None:
        match words:
            case ["read", offset]:
                self._transcript.on_read(int(offset))
            case ["signal", number]:
                signals.send(processes.descendants(), int(number))
            case ["stop"]:
                self._stop(0, self._grace)
            case ["ending"]:
                self._job_is_ending = True
            case ["eof"]:
                self._input_has_ended = True
            case ["resize", rows, columns] if self._terminal is not None:
                resize(self._terminal, (int(rows), int(columns)))
