"""Attaches to a step's tasks, so that they behave like children of this process."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH
from typing import Unpack

import ccs
from ccs.client.tasks import Exit, Output, Step, Task
from ccs.display.terminal import in_background, raw_terminal, read_stdin, write_all
from ccs.model.errors import CcsError
from ccs.parsing.command import own_environment
from ccs.parsing.container import ContainerOptions

_OUTAGE_SECONDS = 3600
_FAILING_GRACE_SECONDS = 5
_LONGEST_LINE = 64 * 1024


class AttachedStep:
    """Create this before any thread, since only later threads inherit the blocked signals."""

    def __init__(self, island: str | None, job: str) -> None:
        self._island = island
        self._job = job
        self._step: Step | None = None
        self._on_terminal = False
        signals = (SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH)
        self._signals = {each for each in signals if signal.getsignal(each) is not signal.SIG_IGN}
        signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)
        in_background(self._pass_signals_on)

    @property
    def is_inside(self) -> bool:
        return self._job == os.environ.get("CCS_JOB_ID") and not self._island

    def run(
        self,
        command: Sequence[str],
        tasks: Sequence[Task],
        *,
        label: bool = False,
        fail_fast: bool = False,
        terminal: bool = False,
        torch: bool = True,
        mpi: bool = False,
        **container: Unpack[ContainerOptions],
    ) -> list[Exit]:
        """Run the tasks, and return the failures in the order in which they came."""
        own = {os.fsdecode(name): os.fsdecode(value) for name, value in own_environment().items()}
        env, chdir = (own, ".") if self.is_inside else (None, None)
        size = os.get_terminal_size() if terminal else None
        printer, failures = _Printer(len(tasks) if label else 0), []
        with (
            ccs.Client(self._island, timeout=_OUTAGE_SECONDS, patient=True) as client,
            client.tasks.launch(
                self._job,
                command,
                tasks,
                env=env,
                chdir=chdir,
                terminal=size,
                inherit=self.is_inside,
                torch=torch,
                mpi=mpi,
                **container,
            ) as step,
            raw_terminal() if terminal else contextlib.nullcontext(),
        ):
            self._step, self._on_terminal = step, terminal
            if any(task.stdin for task in tasks):
                in_background(lambda: step.write(read_stdin()))
            for event in step:
                if isinstance(event, Output):
                    printer.add(event)
                elif event.code:
                    failures.append(event)
                    if fail_fast and len(failures) == 1:
                        in_background(lambda: _end(step))
        printer.flush()
        return failures

    def _pass_signals_on(self) -> None:
        interrupted = -1.0
        while got := signal.sigwaitinfo(self._signals):
            number = got.si_signo
            if number == SIGWINCH:
                if self._step and self._on_terminal:
                    with contextlib.suppress(CcsError, OSError):
                        self._step.resize(os.get_terminal_size())
            elif self._step is None:
                if number not in (SIGUSR1, SIGUSR2):
                    os._exit(128 + number)  # Tasks that have started end when we exit.
            elif number == SIGINT and time.monotonic() < interrupted + 1:
                os._exit(128 + number)
            elif not (self.is_inside and _is_shepherd(got.si_pid)):  # The tasks got it too.
                interrupted = time.monotonic() if number == SIGINT else interrupted
                in_background(self._step.signal, number)


class _Printer:
    """Prints tasks' output. With labels it writes whole lines, so two tasks never mix."""

    def __init__(self, labelled_tasks: int) -> None:
        self._width = len(str(labelled_tasks - 1)) if labelled_tasks else 0
        self._partial: dict[tuple[int, bool], bytes] = {}

    def add(self, output: Output) -> None:
        if not self._width:
            write_all(2 if output.stderr else 1, output.data)
            return
        source = output.task, output.stderr
        *lines, rest = (self._partial.pop(source, b"") + output.data).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._partial[source] = rest
        self._label(*source, lines)

    def flush(self) -> None:
        for source, rest in sorted(self._partial.items()):
            self._label(*source, [rest])

    def _label(self, task: int, stderr: bool, lines: list[bytes]) -> None:
        text = b"".join(b"%*d: %s\n" % (self._width, task, line) for line in lines)
        write_all(2 if stderr else 1, text)


def _end(step: Step) -> None:
    step.signal(SIGTERM)
    time.sleep(_FAILING_GRACE_SECONDS)
    step.signal(SIGKILL)


def _is_shepherd(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/comm").read_bytes() == b"ccs-shepherd\n"
    except OSError:
        return False
