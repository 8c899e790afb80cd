"""The job shepherd: one process for each attempt on each of its nodes.

prolog -> wait for the other nodes -> the command and its tasks -> all gone -> epilog

It stays the agent's user, outside the job's cgroup, so the job can neither end nor starve it.
"""

import contextlib
import math
import os
import signal
import time

from ccs.agent.job import spec_file
from ccs.agent.job.job_files import JobFiles
from ccs.agent.job.spec import CannotStart, Job, Program, Streams, shown
from ccs.agent.job.users import look_up
from ccs.agent.linux import processes, systemd
from ccs.agent.linux.cgroup import Cgroup
from ccs.agent.linux.linger import Linger
from ccs.agent.shepherd import step_shepherd
from ccs.agent.shepherd.container import signals
from ccs.agent.shepherd.event_wait import EventWaiter, reap
from ccs.agent.shepherd.hooks import run_hook
from ccs.agent.shepherd.kill_timer import (
    KILL_AGAIN_SECONDS,
    LEFTOVER_GRACE_SECONDS,
    LEFTOVER_LINGER_SECONDS,
    KillTimer,
)
from ccs.agent.shepherd.launch import Child, Launcher, exit_of
from ccs.agent.shepherd.stdio import Stdio
from ccs.agent.shepherd.usage_meter import UsageMeter
from ccs.agent.spool import AttemptDirectory, File, Result

_REPORT_SECONDS = 3
"""Time for step shepherds to report their tasks' exits, and for a note to reach the output."""
_UNKILLABLE_SECONDS = 120
_UNKILLABLE = "a job's processes cannot be killed"
_STALLED = "it never began: its directory, its files or its program did not open in time"
_LEFT_SOME = "it left processes behind, which were stopped; `wait` for what starts with &"
_ASK_FOR_MORE = "ask for more with --mem"
_LEASE_SECONDS = 5


def run_attempt(
    directory: AttemptDirectory, event_waiter: EventWaiter, control: int, stdin: int | None = None
) -> bool:
    """Run one attempt. Return whether this process can be reused; a hook may have changed it."""
    job = spec_file.load(directory, Job)
    cgroup = Cgroup(job.hierarchies, job.label, job.limits)
    job_files = JobFiles(directory, job.label, job.user)
    linger = Linger(job.user)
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
            shepherd = _Shepherd(job, directory, event_waiter, control, cgroup, job_files, linger)
            result = shepherd.run(stdin)
    result = result._replace(ended=int(time.time()))
    cgroup.remove()
    job_files.remove()
    linger.release()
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
    """Kill what an earlier shepherd of this attempt has left, and report the attempt as lost."""
    gone = processes.exterminate(directory.path, cgroup.kill, _UNKILLABLE_SECONDS)
    return Result.of_loss()._replace(unfit="" if gone else _UNKILLABLE)


class _Shepherd:
    def __init__(
        self,
        job: Job,
        directory: AttemptDirectory,
        event_waiter: EventWaiter,
        control: int,
        cgroup: Cgroup,
        job_files: JobFiles,
        linger: Linger,
    ) -> None:
        self._job = job
        self._directory = directory
        self._event_waiter = event_waiter
        self._control = control
        self._cgroup = cgroup
        self._job_files = job_files
        self._linger = linger
        self._launcher = Launcher(None, cgroup, job.rlimits)
        self._nodes = directory.load_nodes()
        self._stdio = Stdio()
        self._meter = UsageMeter(cgroup, self._processes)
        self._command: Child | None = None
        self._step_shepherds: dict[int, AttemptDirectory] = {}
        self._deferred: list[list[str]] | None = []
        """The commands that must wait for the launch. None once the job is launched."""

        self._kill_timer = KillTimer(job.limit, job.grace, job.gone_by)
        self._held, self._leased = job.hold, job.leased
        self._killed_at = math.inf
        self._timed_out = self._stalled = self._cut_off = self._stopped = False
        self._has_left_some = False

    def run(self, stdin: int | None) -> Result:
        processes.become_shepherd(self._directory.path)
        try:
            if refusal := self._set_up():
                return refusal
            if not self._await_others():
                return self._result()
            if self._job.command:
                self._launch(*self._job.command, stdin)
        except CannotStart as error:
            return self._failed(error)
        self._kill_timer.begin()  # The job's clock starts with its process.
        self._note_launch()
        is_gone = self._supervise()
        self._stdio.flush()
        failure = self._command and self._command.failure
        result = self._failed(failure) if failure else self._measured(self._result())
        if self._is_ended_by_shutdown(result):
            result = Result.of_loss("its node was shut down")
        if self._job.command and self._directory.copy.exists():
            result = self._with_files_rescued(result, self._job.command[0])
        return result if is_gone else result._replace(unfit=_UNKILLABLE)

    def _supervise(self) -> bool:
        """Supervise the job until it ends, and return whether all its processes are gone."""
        while (is_busy := self._reap()) or not self._command:
            pause = min(self._check_lease(), self._enforce(), self._meter.sample())
            if self._kill_timer.is_ending and not is_busy:
                break
            if time.monotonic() > self._killed_at + _UNKILLABLE_SECONDS:
                return False
            self._wait(pause)
        return True

    def _set_up(self) -> Result | None:
        node = self._job.node
        if self._job.user:
            with processes.calling_libraries():
                self._launcher = self._launcher._replace(user=look_up(self._job.user, node))
        if user := self._launcher.user:
            self._linger.hold(user.uid)
        try:
            self._cgroup.create()
            self._job_files.create(self._launcher.user)
        except OSError as error:
            return Result.of_failed_setup(node, error)
        return None

    def _await_others(self) -> bool:
        """Wait for the other nodes. Return False if a stop came, as it may during the prolog."""
        if self._held:
            self._directory.announce(self._directory.ready)
        if self._job.prolog:
            self._wait(0)
        while (pause := self._check_lease()) and not self._kill_timer.is_ending:
            if self._kill_timer.is_stopped or not self._held:
                return not self._kill_timer.is_stopped
            self._wait(pause)
        return False

    def _launch(self, program: Program, streams: Streams, stdin: int | None) -> None:
        try:
            ends = self._stdio.connect(streams, stdin, self._launcher.user)
        except OSError as error:
            raise CannotStart(f"it cannot be started: {error}") from error
        self._command = self._launcher.start(program, ends)
        for end in ends.descriptors:
            os.close(end)

    def _note_launch(self) -> None:
        if self._deferred is None or (self._command and self._command.report is not None):
            return
        self._stdio.on_launched()
        self._directory.announce(self._directory.launched, ring=not self._command)
        deferred, self._deferred = self._deferred, None
        for words in deferred:
            self._obey(words)

    def _result(self) -> Result:
        if self._cut_off:
            return Result.of_loss("its node lost touch with the head")
        if self._command is None or self._command.status is None:
            return Result(None, self._timed_out, stopped=self._stopped)
        code, reason = exit_of(self._command.status)
        if self._kill_timer.is_ending:
            reason = _STALLED if self._stalled else ""
        if self._has_left_some and not code:
            reason = _LEFT_SOME
        return Result(code, self._timed_out, reason, stopped=self._stopped)

    def _is_ended_by_shutdown(self, result: Result) -> bool:
        """A shutdown sends SIGTERM to the job and to its shepherd, and the job may get it first."""
        has_own_cause = result.stopped or result.timed_out or result.failure
        return bool(result.exit_code) and not has_own_cause and systemd.is_shutting_down()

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

    def _with_files_rescued(self, result: Result, program: Program) -> Result:
        try:
            if not (place := self._job_files.rescue(program.directory)):
                return result
            fate = f"they are now in {shown(place)}"
        except OSError as error:
            fate = f"they could not be kept ({error.strerror or 'copying failed'})"
        why = f'it wrote files beside "$0", which is a copy of the script; {fate}'
        self._say(why)
        return result._replace(failure=result.failure or "misplaced", reason=result.reason or why)

    def _say(self, text: str) -> None:
        self._stdio.say(text)
        give_up = time.monotonic() + _REPORT_SECONDS
        while self._reap():
            if (left := give_up - time.monotonic()) <= 0:
                processes.send(processes.descendants(), signal.SIGKILL)
                return
            self._event_waiter.wait(left, self._control)

    def _processes(self) -> list[int]:
        return [pid for pid in processes.descendants() if pid not in self._step_shepherds]

    def _reap(self) -> bool:
        """Reap dead children, and return whether any process is left."""
        try:
            for pid, status in reap():
                if step := self._step_shepherds.pop(pid, None):
                    step.ring()
                elif (command := self._command) and command.pid == pid and command.status is None:
                    command.status = status
                    command.read_report()
                    self._note_launch()
                    self._kill_timer.stop(LEFTOVER_LINGER_SECONDS, LEFTOVER_GRACE_SECONDS)
        except ChildProcessError:
            return False
        return True

    def _check_lease(self) -> float:
        """Kill the job if the lease has run out. Return the seconds until the next check."""
        if not self._leased or self._cut_off:
            return math.inf
        if (left := self._directory.lease_left()) <= 0:
            self._cut_off = True
            self._kill_timer.kill()
        return min(max(left, 0), _LEASE_SECONDS)

    def _enforce(self) -> float:
        """Send the signals that are due, and return the seconds until the next."""
        now, kill_timer = time.monotonic(), self._kill_timer
        if not kill_timer.is_ending:
            if now < kill_timer.term_at:
                return kill_timer.term_at - now
            has_ended = self._command and self._command.status is not None
            self._timed_out = kill_timer.ends_by_limit and not has_ended
            self._stalled = self._timed_out and self._deferred is not None
            kill_timer.on_terminated()
            for step in self._step_shepherds.values():
                step.tell("ending")
            left = self._processes()
            self._has_left_some = bool(has_ended and left)
            signals.send(left, signal.SIGTERM, signal.SIGCONT)
        if now < kill_timer.kill_at:
            return kill_timer.kill_at - now
        self._killed_at = min(self._killed_at, now)
        if self._step_shepherds and now < self._killed_at + _REPORT_SECONDS:
            processes.send(self._processes(), signal.SIGKILL)
        else:
            self._cgroup.kill()
            processes.send(processes.descendants(), signal.SIGKILL)
        return KILL_AGAIN_SECONDS

    def _wait(self, seconds: float) -> None:
        pumps = self._stdio.pumps
        sources = [pump.source for pump in pumps if not pump.pending]
        sinks = [pump.sink for pump in pumps if pump.pending]
        if (command := self._command) and command.report is not None:
            sources.append(command.report)
        commands, ready = self._event_waiter.wait(seconds, self._control, sources, sinks)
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
                self._kill_timer.stop(after=0, grace=math.inf)
            case ["kill"]:
                self._kill_timer.kill()
            case ["update", limit, grace, gone_by, *more]:
                self._kill_timer.revise(int(limit), int(grace), int(gone_by))
                self._leased = "leased" in more
                before, self._nodes = self._nodes, self._directory.load_nodes()
                if self._nodes != before:
                    with contextlib.suppress(OSError):
                        self._job_files.renew_nodes(self._launcher.user)
                    if self._job.resize_signal:
                        self._hint(self._job.resize_signal)
            case _ if self._deferred is not None:
                self._deferred.append(words)
            case ["signal", number]:
                signals.send(self._processes(), int(number))
            case ["hint", number]:
                self._hint(int(number))
            case ["eof"]:
                self._stdio.end_input()
            case ["resize", rows, columns]:
                self._stdio.resize(int(rows), int(columns))
            case ["step", key]:
                step = self._directory.step(key)
                if pid := step_shepherd.start(step, self._launcher, self._kill_timer.grace):
                    self._step_shepherds[pid] = step

    def _hint(self, number: int) -> None:
        """Signal only the processes that have a handler, since most signals kill the others."""
        programs = signals.without_runtimes(self._processes())
        processes.send(processes.catching(programs, number), number)
