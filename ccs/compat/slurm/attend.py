"""`srun` stays with its tasks: it passes on input, output and signals until all have ended."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType

import ccs
from ccs.client.results import Record
from ccs.client.tasks import Exit, Task
from ccs.client.terminal import raw_terminal, read_stdin
from ccs.compat.slurm.arguments import Given, read
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.notation import parse_duration
from ccs.compat.slurm.streams import Streams
from ccs.model.errors import CcsError
from ccs.model.limits import MAX_DURATION

_CHUNK_BYTES = 64 * 1024


def attend(
    client: "ccs.Client",
    job: Record,
    command: Sequence[str],
    tasks: Sequence[Task],
    env: Mapping[str, str],
    given: Given,
) -> int:
    """The highest exit status of a task."""
    streams = Streams(given, [{**env, **task.env} for task in tasks])
    name = given.get("input", "all")
    is_file = name.lower() not in ("all", "none") and not name.isdecimal()
    source = _pieces(os.open(name, os.O_RDONLY)) if is_file else read_stdin()
    terminal = shutil.get_terminal_size() if "pty" in given and os.isatty(0) else None
    directory, limit = os.path.abspath(given.get("chdir", ".")), read(given, "time", parse_duration)
    impatient = given.get("kill-on-bad-exit", os.environ.get("SLURM_KILL_BAD_EXIT", "0")) != "0"
    failures: list[Exit] = []
    with (
        client.tasks.launch(
            job, command, tasks, env=env, chdir=directory, terminal=terminal
        ) as step,
        raw_terminal() if terminal else contextlib.nullcontext(),
    ):
        _pass_on_signals(step.signal)
        if terminal:
            resize = lambda: step.resize(shutil.get_terminal_size())  # noqa: E731
            signal.signal(signal.SIGWINCH, lambda number, frame: _spawn(resize))
        if limit:
            signal.signal(signal.SIGALRM, lambda *_: _spawn(lambda: step.signal(signal.SIGTERM)))
            signal.alarm(min(limit, MAX_DURATION))
        if any(task.stdin for task in tasks):
            _spawn(lambda: step.write(source))
        for news in step:
            if not isinstance(news, Exit):
                streams.write(news.task, news.stderr, news.data)
                continue
            streams.finish(news.task)
            if news.code != 0:
                failures.append(news)
                if impatient:
                    break
    for failure in sorted(failures, key=lambda failure: failure.task):
        cause = failure.reason or f"Exited with exit code {failure.code}"
        notice(f"error: {tasks[failure.task].node}: task {failure.task}: {cause}")
    return max((failure.code or 1 for failure in failures), default=0)


def _pass_on_signals(send: Callable[[int], object]) -> None:
    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)  # A second Ctrl-C kills the tasks.
        _spawn(lambda: send(number))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        # Inside the job, a warning reaches the tasks without us, if they have a handler for it.
        is_warning = number in (signal.SIGUSR1, signal.SIGUSR2) and "CCS_NODE" in os.environ
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.SIG_IGN if is_warning else handle)


def _spawn(work: Callable[[], object]) -> None:
    def guarded() -> None:
        with contextlib.suppress(CcsError, OSError):  # The step may end at any moment.
            work()

    threading.Thread(target=guarded, daemon=True).start()


def _pieces(file: int) -> Iterator[bytes]:
    return iter(lambda: os.read(file, _CHUNK_BYTES), b"")
