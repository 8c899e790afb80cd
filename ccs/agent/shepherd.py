"""One process for each attempt on each of its nodes, which sees it through.

    prolog -> wait for the other nodes -> the command and its tasks -> all gone -> epilog

It stays the agent's user, outside the job's cgroup, so the job can neither end nor starve it.
"""

import contextlib
import math
import os
import signal
import time

from ccs.agent import processes, usher
from ccs.agent.cgroup import Cgroup
from ccs.agent.countdown import (
    KILL_AGAIN_SECONDS,
    LEFTOVER_GRACE_SECONDS,
    LEFTOVER_LINGER_SECONDS,
    Countdown,
)
from ccs.agent.handouts import Handouts
from ccs.agent.hooks import run_hook
from ccs.agent.job import CannotStart, Job, Program, Streams
from ccs.agent.launch import Child, Launcher, exit_of
from ccs.agent.meter import Meter
from ccs.agent.spool import AttemptDirectory, File, Result
from ccs.agent.users import look_up
from ccs.agent.waking import Waker, reap
from ccs.agent.wiring import Wiring

_LAST_WORDS_SECONDS = 3
"""For ushers to tell how their tasks have ended, and for a message to reach the job's output."""
_UNKILLABLE_SECONDS = 120
_UNKILLABLE = "a job's processes cannot be killed"
_STALLED = "it never began: its directory, its files or its program did not open in time"
_ASK_FOR_MORE = "ask for more with --mem"
_LEASE_SECONDS = 5


def herd(directory: AttemptDirectory, waker: Waker, control: int, stdin: int | None = None) -> bool:
    """Says whether this process is fit for another attempt. A site's script may have changed it."""
    job: Job = directory.load_job()
    cgroup = Cgroup(job.hierarchies, job.label, job.limits)
    handouts = Handouts(directory, job.label, job.user)
    if directory.started.exists():
        result = _clear_up(directory, cgroup)
    else:
        try:
            directory.mark(directory.started)
        except OSError as error:
            directory.save_result(Result.of_failed_setup(job.node, error))
            return False
        if job.prolog and (problem := run_hook(job.prolog, File(f"{directory.path}/prolog"))):
            result = Result(None, reason=f"on {job.node}, {problem}", unfit=problem, barred=True)
        else:
            result = _Shepherd(job, directory, waker, control, cgroup, handouts).run(stdin)
    result = result._replace(ended=int(time.time()))
    cgroup.remove()
    handouts.remove()
    if job.epilog:
        directory.announce(directory.over)
        code = b"" if result.exit_code is None else b"%d" % result.exit_code
        job.epilog.environment[b"CCS_EXIT_CODE"] = code
        problem = run_hook(job.epilog, File(f"{directory.path}/epilog"))
        result = result._replace(unfit=result.unfit or problem)
    directory.save_result(result)
    is_fit = not (job.prolog or job.epilog) and processes.resign()
    os.close(control)
    return is_fit


def _clear_up(directory: AttemptDirectory, cgroup: Cgroup) -> Result:
    """After an earlier shepherd of this attempt."""
    gone = processes.exterminate(directory.path, cgroup.kill, _UNKILLABLE_SECONDS)
    return Result.of_loss()._replace(unfit="" if gone else _UNKILLABLE)


class _Shepherd:
    def __init__(
        self,
        job: Job,
        directory: AttemptDirectory,
        waker: Waker,
        control: int,
        cgroup: Cgroup,
        handouts: Handouts,
    ) -> None:
        self._job = job
        self._directory = directory
        self._waker = waker
        self._control = control
        self._cgroup = cgroup
        self._handouts = handouts
        self._launcher = Launcher(None, cgroup)
        self._nodes = directory.load_nodes()
        self._wiring = Wiring()
        self._meter = Meter(cgroup, self._processes)
        self._command: Child | None = None
        self._ushers: dict[int, AttemptDirectory] = {}
        self._put_off: list[list[str]] | None = []
        """Commands that must wait for the launch. None after that."""

        self._countdown = Countdown(job.limit, job.grace, job.gone_by)
        self._held, self._leased = job.hold, job.leased
        self._killed_at = math.inf
        self._timed_out = self._stalled = self._cut_off = self._stopped = False

    def run(self, stdin: int | None) -> Result:
        processes.become_shepherd(self._directory.path)
        try:
            if refusal := self._move_in():
                return refusal
            if not self._await_others():
                return self._result()
            if self._job.command:
                self._launch(*self._job.command, stdin)
        except CannotStart as error:
            return self._failed(error)
        self._countdown.begin()  # The job's clock starts with its process.
        self._note_launch()
        is_gone = self._see_through()
        self._wiring.flush()
        failure = self._command and self._command.failure
        result = self._failed(failure) if failure else self._measured(self._result())
        return result if is_gone else result._replace(unfit=_UNKILLABLE)

    def _see_through(self) -> bool:
        """Says whether all its processes are gone."""
        while (is_busy := self._reap()) or not self._command:
            pause = min(self._check_lease(), self._enforce(), self._meter.sample())
            if self._countdown.is_ending and not is_busy:
                break
            if time.monotonic() > self._killed_at + _UNKILLABLE_SECONDS:
                return False
            self._wait(pause)
        return True

    def _move_in(self) -> Result | None:
        node = self._job.node
        if self._job.user:
            with processes.calling_libraries():
                self._launcher = Launcher(look_up(self._job.user, node), self._cgroup)
        try:
            self._cgroup.create()
            self._handouts.create(self._launcher.user)
        except OSError as error:
            return Result.of_failed_setup(node, error)
        return None

    def _await_others(self) -> bool:
        """Says whether to begin. An order to stop may have come during the prolog."""
        if self._held:
            self._directory.announce(self._directory.ready)
        if self._job.prolog:
            self._wait(0)
        while (pause := self._check_lease()) and not self._countdown.is_ending:
            if self._countdown.is_stopped or not self._held:
                return not self._countdown.is_stopped
            self._wait(pause)
        return False

    def _launch(self, program: Program, streams: Streams, stdin: int | None) -> None:
        try:
            ends = self._wiring.connect(streams, stdin, self._launcher.user)
        except OSError as error:
            raise CannotStart(f"it cannot be started: {error}") from error
        self._command = self._launcher.start(program, ends)
        for end in ends.descriptors:
            os.close(end)

    def _note_launch(self) -> None:
        if self._put_off is None or (self._command and self._command.report is not None):
            return
        self._wiring.on_launched()
        self._directory.announce(self._directory.launched, ring=not self._command)
        put_off, self._put_off = self._put_off, None
        for words in put_off:
            self._obey(words)

    def _result(self) -> Result:
        if self._cut_off:
            return Result.of_loss("its node lost touch with the head")
        if self._command is None or self._command.status is None:
            return Result(None, self._timed_out, stopped=self._stopped)
        code, reason = exit_of(self._command.status)
        if self._countdown.is_ending:
            reason = _STALLED if self._stalled else ""
        return Result(code, self._timed_out, reason, stopped=self._stopped)

    def _failed(self, failure: CannotStart) -> Result:
        self._say(str(failure))
        return Result(failure.exit_code, reason=str(failure), failure="launch")

    def _measured(self, result: Result) -> Result:
        cpu_time_ms, peak_mib = self._meter.cpu_time_ms(), self._meter.peak_memory_mib()
        if self._cgroup.killed_for_memory:
            node, limit_mib = self._job.node, self._job.limits.memory_mib
            why = f"{node} ran out of memory, and the kernel killed one of the job's processes"
            if self._cgroup.has_hit_memory_limit:
                why = f"it ran out of its {limit_mib} MiB of memory on {node}; {_ASK_FOR_MORE}"
                peak_mib = limit_mib
            result = result._replace(failure="memory", reason=why)
            self._say(why)
        return result._replace(cpu_time_ms=cpu_time_ms, peak_memory_mib=peak_mib)

    def _say(self, text: str) -> None:
        self._wiring.say(text)
        give_up = time.monotonic() + _LAST_WORDS_SECONDS
        while self._reap():
            if (left := give_up - time.monotonic()) <= 0:
                processes.send(processes.descendants(), signal.SIGKILL)
                return
            self._waker.wait(left, self._control)

    def _processes(self) -> list[int]:
        return [pid for pid in processes.descendants() if pid not in self._ushers]

    def _reap(self) -> bool:
        """Collect the dead, and say whether any process is left."""
        try:
            for pid, status in reap():
                if step := self._ushers.pop(pid, None):
                    step.ring()
                elif (command := self._command) and command.pid == pid and command.status is None:
                    command.status = status
                    command.read_report()
                    self._note_launch()
                    self._countdown.stop(LEFTOVER_LINGER_SECONDS, LEFTOVER_GRACE_SECONDS)
        except ChildProcessError:
            return False
        return True

    def _check_lease(self) -> float:
        """Says how long it is to the next look."""
        if not self._leased or self._cut_off:
            return math.inf
        if (left := self._directory.lease_left()) <= 0:
            self._cut_off = True
            self._countdown.kill()
        return min(max(left, 0), _LEASE_SECONDS)

    def _enforce(self) -> float:
        """Send the signals that are due, and say how long it is to the next."""
        now, countdown = time.monotonic(), self._countdown
        if not countdown.is_ending:
            if now < countdown.term_at:
                return countdown.term_at - now
            has_ended = self._command and self._command.status is not None
            self._timed_out = countdown.ends_by_limit and not has_ended
            self._stalled = self._timed_out and self._put_off is not None
            countdown.on_terminated()
            for step in self._ushers.values():
                step.tell("ending")
            processes.send(self._processes(), signal.SIGTERM, signal.SIGCONT)
        if now < countdown.kill_at:
            return countdown.kill_at - now
        self._killed_at = min(self._killed_at, now)
        if self._ushers and now < self._killed_at + _LAST_WORDS_SECONDS:
            processes.send(self._processes(), signal.SIGKILL)
        else:
            self._cgroup.kill()
            processes.send(processes.descendants(), signal.SIGKILL)
        return KILL_AGAIN_SECONDS

    def _wait(self, seconds: float) -> None:
        pumps = self._wiring.pumps
        sources = [pump.source for pump in pumps if not pump.pending]
        sinks = [pump.sink for pump in pumps if pump.pending]
        if (command := self._command) and command.report is not None:
            sources.append(command.report)
        commands, ready = self._waker.wait(seconds, self._control, sources, sinks)
        if command and command.report in ready:
            command.read_report()
            self._note_launch()
        for words in commands:
            self._obey(words)
        for pump in pumps:
            pump.run()
            while pump.last_words is not None and pump.run():
                pass

    def _obey(self, words: list[str]) -> None:
        match words:
            case ["go"]:
                self._held = False
            case ["stop"]:
                self._stopped |= not self._command or self._command.status is None
                self._countdown.stop(after=0, grace=math.inf)
            case ["kill"]:
                self._countdown.kill()
            case ["update", limit, grace, gone_by, *more]:
                self._countdown.revise(int(limit), int(grace), int(gone_by))
                self._leased = "leased" in more
                before, self._nodes = self._nodes, self._directory.load_nodes()
                if self._nodes != before:
                    with contextlib.suppress(OSError):
                        self._handouts.renew_nodes(self._launcher.user)
                    self._hint(signal.SIGUSR2)
            case _ if self._put_off is not None:
                self._put_off.append(words)
            case ["signal", number]:
                processes.send(self._processes(), int(number))
            case ["hint", number]:
                self._hint(int(number))
            case ["eof"]:
                self._wiring.end_input()
            case ["resize", rows, columns]:
                self._wiring.resize(int(rows), int(columns))
            case ["step", key]:
                step = self._directory.step(key)
                if pid := usher.start(step, self._launcher, self._countdown.grace):
                    self._ushers[pid] = step

    def _hint(self, number: int) -> None:
        """Most signals kill a process that does not listen for them."""
        processes.send(processes.catching(self._processes(), number), number)
