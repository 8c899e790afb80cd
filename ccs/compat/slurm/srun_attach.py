"""Attaches `srun` to its tasks, and passes on input, output and signals until all have ended."""

import contextlib
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import ccs
from ccs.client.results import Record
from ccs.client.tasks import Exit, Task
from ccs.compat.slurm import mpi
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.step_output import Streams, file_name
from ccs.compat.slurm.step_tasks import is_read_by_each
from ccs.display.terminal import in_background, raw_terminal, read_pieces, read_stdin
from ccs.model.limits import MAX_DURATION
from ccs.parsing.slurm.getopt import Given, read
from ccs.parsing.slurm.notation import parse_duration, parse_number

_KILL_WAIT_SECONDS = 30  # Slurm's own default.


def attend(
    client: "ccs.Client",
    job: Record,
    command: Sequence[str],
    tasks: Sequence[Task],
    env: Mapping[str, str],
    given: Given,
    launch: Mapping[str, Any],
) -> int:
    """Run the tasks and return the highest exit status, which is never 0 after a timeout."""
    streams = Streams(job, given, [{**env, **task.env} for task in tasks])
    name = given.get("input", "all")
    is_file = not (name.lower() in ("all", "none") or name.isdecimal() or is_read_by_each(name))
    path = os.path.join(given.get("chdir", ""), file_name(name, env))
    source = read_pieces(os.open(path, os.O_RDONLY)) if is_file else read_stdin()
    terminal = shutil.get_terminal_size() if "pty" in given and os.isatty(0) else None
    directory, limit = os.path.abspath(given.get("chdir", ".")), read(given, "time", parse_duration)
    stops_at_failure = read(given, "kill-on-bad-exit", lambda it: parse_number(it or "1", least=0))
    wait = read(given, "wait", lambda text: parse_number(text, least=0))
    failures: list[Exit] = []
    timed_out = threading.Event()
    with (
        client.tasks.launch(
            job,
            command,
            tasks,
            env=env,
            chdir=directory,
            terminal=terminal,
            inherit=True,
            torch=False,
            mpi=mpi.chosen(given) != "none",
            **launch,
        ) as step,
        raw_terminal() if terminal else contextlib.nullcontext(),
    ):
        _pass_on_signals(step.signal)
        if terminal:
            resize = lambda: step.resize(shutil.get_terminal_size())  # noqa: E731
            signal.signal(signal.SIGWINCH, lambda number, frame: in_background(resize))
        if limit:

            def stop(number: int, frame: FrameType | None) -> None:
                in_background(step.signal, signal.SIGKILL if timed_out.is_set() else signal.SIGTERM)
                timed_out.set()
                signal.alarm(_KILL_WAIT_SECONDS)

            signal.signal(signal.SIGALRM, stop)
            signal.alarm(min(limit, MAX_DURATION))
        if any(task.stdin for task in tasks):
            in_background(step.write, source)
        for event in step:
            if not isinstance(event, Exit):
                streams.write(event.task, event.stderr, event.data)
                continue
            streams.finish(event.task)
            if wait and len(tasks) > 1:
                in_background(_kill_after, wait, step.signal)
                wait = None
            if event.code != 0:
                failures.append(event)
                if stops_at_failure:
                    break
    for failure in sorted(failures, key=lambda failure: failure.task):
        cause = failure.reason or f"Exited with exit code {failure.code}"
        notice(f"error: {tasks[failure.task].node}: task {failure.task}: {cause}")
    if timed_out.is_set():
        notice("error: The step was stopped at its time limit.")
    return max((failure.code or 1 for failure in failures), default=int(timed_out.is_set()))


def _kill_after(seconds: int, send: Callable[[int], object]) -> None:
    time.sleep(seconds)
    notice(f"First task exited {seconds}s ago")
    send(signal.SIGKILL)


def _pass_on_signals(send: Callable[[int], object]) -> None:
    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)  # A second Ctrl-C kills the tasks.
        in_background(send, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        # Inside the job, a warning reaches the tasks without us, if they have a handler for it.
        is_warning = number in (signal.SIGUSR1, signal.SIGUSR2) and "CCS_NODE" in os.environ
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.SIG_IGN if is_warning else handle)
