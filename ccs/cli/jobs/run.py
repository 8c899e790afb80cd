"""`run`: a job that behaves like the command itself."""

import contextlib
import os
import queue
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from signal import Signals
from typing import Any

import click

import ccs
from ccs.cli.common import request_command
from ccs.cli.common.counteroffer import is_attended
from ccs.cli.common.job_script import job_options, warn
from ccs.cli.common.offer_commands import offering
from ccs.cli.common.options import island_and_json
from ccs.cli.common.output import Styled, notice, print_json, printable
from ccs.cli.jobs.submit import connect, facts
from ccs.cli.views.logs_wait import copy_output
from ccs.client.results import Event, Record
from ccs.display import wording
from ccs.display.terminal import raw_terminal, read_stdin
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable
from ccs.model.states import State
from ccs.parsing import flags

_TIMED_OUT, _NEVER_RAN = 124, 125
_TERMINATED = 128 + Signals.SIGTERM
_CTRL_C = b"\x03"


@click.command(
    cls=request_command.JobCommand,
    params=[*flags.ATTACHED],
    context_settings={"allow_interspersed_args": False},
)
@click.argument("words", nargs=-1, type=click.Path(), metavar="-- COMMAND...")
@click.option("-q", "--quiet", is_flag=True, help="Do not say when it starts.")
@island_and_json
def run(
    words: tuple[str, ...], quiet: bool, island: str | None, as_json: bool, **values: Any
) -> int:
    """Run a command on the island, as if it ran here.

    Output is live, stdin is passed on, and the exit status is the command's: or 124 at the time
    limit, and 125 if ccs fails. After a hang-up the job goes on, and `ccs logs -f` finds it.

    Ctrl-C cancels the job. Once you have typed into it, as into a shell, Ctrl-C goes to the job
    instead, and three within a second cancel it.

    \b
    Examples:
      ccs run --time 1m -- hostname
      ccs run --gpus 1 --time 2h -- bash
      sort data | ccs run --mem 32G -- ./analyse > result
    """
    options = job_options(("--", *words) if _is_bare_command(words) else words, values, island)
    if "array" in options:
        raise InvalidInput("`ccs run` runs one job. For the script's --array, use `ccs submit`.")
    on_terminal = not as_json and is_attended()
    with connect(island) as client, offering(client, options):
        # From here on signals are queued, so that none can leave a job behind.
        attached_job = _AttachedJob(island, on_terminal, stdout=2 if as_json else 1)
        terminal = shutil.get_terminal_size() if on_terminal else None
        try:
            job = client.submit(**options, attached=True, terminal=terminal)
        except CcsError:
            attached_job.abandon()
            raise
    warn(*job.warnings)
    if not quiet:
        told = "; ".join(f"{label} {text}" for label, text in facts(job).items())
        notice(Styled(f"ccs: job {job.id} {told}", dim=True))
    try:
        record, status = attached_job.follow(job)
    except Unreachable as error:
        error.add_note(f"Job {job.id} may go on: `ccs logs -f {job.id}` finds it again.")
        raise
    if as_json:
        print_json(wording.as_document(record))
    return status


def _is_bare_command(words: Sequence[str]) -> bool:
    """Whether the words are a command without `--`, as in `ccs run ls -l`, and not a script."""
    if not words or words[0] == "--":
        return False
    if os.path.isfile(words[0]) and os.access(words[0], os.R_OK):
        with open(words[0], "rb") as file:
            start = file.read(256)
        if start.startswith(b"#!") or (b"\0" not in start and not shutil.which(words[0])):
            return False
    return "--" not in words or shutil.which(words[0]) is not None


class _AttachedJob:
    """Follows a job until it ends. Threads and signals only queue events, and one loop acts."""

    def __init__(self, island: str | None, on_terminal: bool, stdout: int) -> None:
        self._client = ccs.Client(island, patient=True)
        self._island = island
        self._on_terminal = on_terminal
        self._stdout = stdout
        self._was_fed = self._is_partly_fed = False
        self._events: queue.SimpleQueue[Record | Event | Signals | Exception] = queue.SimpleQueue()
        self._former_handlers = {
            number: signal.signal(number, lambda number, _: self._events.put(Signals(number)))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH)
            if signal.getsignal(number) is not signal.SIG_IGN
        }

    def abandon(self) -> None:
        """Restore the signal handlers after a failed submit, so that signals act at once again."""
        for number, handler in self._former_handlers.items():
            signal.signal(number, handler)
        self._client.close()

    def follow(self, job: Record) -> tuple[Record, int]:
        """Follow the job, and return its last known record and our exit status."""
        cancelled_by: Signals | None = None
        self._spawn(self._watch, job)
        self._spawn(self._listen, job)
        with contextlib.ExitStack() as terminal:
            while True:
                match self._next_event():
                    case Record(state=State.RUNNING):
                        if self._on_terminal and not cancelled_by:
                            terminal.enter_context(raw_terminal())
                            self._events.put(Signals.SIGWINCH)  # The size may have changed by now.
                        self._spawn(self._feed, job)
                    case Record(attempt=attempt) as ended if attempt > 1 and self._was_fed:
                        return self._give_up_without_input(ended)
                    case Record() as ended:
                        terminal.close()
                        return ended, 128 + cancelled_by if cancelled_by else _status(ended)
                    case Event(what="requeued") if self._was_fed:
                        return self._give_up_without_input(job)
                    case Event(what="requeued") as event:
                        terminal.close()
                        self._on_terminal = False  # Only the first attempt has a terminal.
                        self._tell(replace(event, text=f"{event.text} It will get no input."))
                    case Event(what="stopping"):
                        self._spawn(self._watch_shutdown, job)
                    case Event() as event:
                        self._tell(event)
                    case Signals.SIGWINCH:
                        if self._on_terminal:
                            self._spawn(self._resize, job)
                    case Signals.SIGHUP if not cancelled_by and self._is_partly_fed:
                        # The job would take partial input as complete, and give a wrong result.
                        return self._client.cancel(job), 128 + Signals.SIGHUP
                    case Signals.SIGHUP if not cancelled_by:
                        self._end_input(job)
                        return job, 128 + Signals.SIGHUP
                    case Signals() as number if cancelled_by:
                        return job, 128 + number
                    case Signals() as number:
                        terminal.close()
                        job, cancelled_by = self._client.cancel(job), number
                        notice(f"ccs: cancelled job {job.id}.")
                    case Refused() as unreadable:
                        terminal.close()
                        notice(f"ccs: {unreadable}")
                    case BrokenPipeError():
                        return self._client.cancel(job), 128 + Signals.SIGPIPE
                    case Exception() as error:
                        raise error

    def _next_event(self) -> Record | Event | Signals | Exception:
        """A signal that another thread has received does not wake this one, so wait in slices."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self._events.get(timeout=0.2)

    def _give_up_without_input(self, job: Record) -> tuple[Record, int]:
        """Cancel the job, since a new attempt would read no input and give a wrong result."""
        self._client.withdraw(job)
        notice(f"ccs: job {job.id} had to start over, but its input is used up. Run it again.")
        return self._client.get(job), _NEVER_RAN

    def _spawn(self, work: Callable[[Record], None], job: Record) -> None:
        def guarded() -> None:
            try:
                work(job)
            except Exception as error:
                self._events.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def _watch(self, job: Record) -> None:
        job = self._client.wait(job, start=True)
        if job.state is State.RUNNING:
            self._events.put(job)
        unreadable = None
        if job.start:
            try:
                copy_output(self._client, job, follow=True, stdout=self._stdout)
            except Refused as error:  # Unreadable output does not make the job a failure.
                unreadable = error
        job = self._client.wait(job)
        if unreadable and not (job.reason and job.reason in str(unreadable)):  # `_status` says it.
            self._events.put(unreadable)
        self._events.put(job)

    def _listen(self, job: Record) -> None:
        warned = False
        with contextlib.suppress(CcsError):  # `_watch` reports an island that is gone.
            for event in self._client.events(job, after=0):
                if event.what in ("warned", "shortened"):
                    self._events.put(event)
                    warned = True
                elif event.what == "extended" and (warned or event.cause == "asked"):
                    self._events.put(event)
                    warned = False
                elif event.what == "requeued" or event.cause == "cancel":
                    self._events.put(event)

    def _watch_shutdown(self, job: Record) -> None:
        """Report a cancelled job's end ourselves if the island stops, as in `ccs down --kill`."""
        with contextlib.suppress(Unreachable), ccs.Client(self._island) as impatient:
            while not impatient.get(job).state.is_final:
                time.sleep(0.2)
            return
        reason = "the island was stopped"
        self._events.put(replace(job, state=State.CANCELLED, reason=reason, exit_code=_TERMINATED))

    def _tell(self, event: Event) -> None:
        # A raw terminal does not return the carriage by itself.
        edge = "\r" if self._on_terminal else ""
        text = printable(wording.with_local_times(event.text))
        print(f"{edge}ccs: job {event.request_id}: {text}{edge}", file=sys.stderr, flush=True)

    def _feed(self, job: Record) -> None:
        # The job may end at any moment, and `_watch` reports an island that is gone.
        with contextlib.suppress(CcsError, EOFError):
            self._client.write_input(job, self._keys() if self._on_terminal else self._data())
            self._is_partly_fed = False

    def _data(self) -> Iterator[bytes]:
        for piece in read_stdin():
            self._was_fed = self._is_partly_fed = True
            yield piece

    def _end_input(self, job: Record) -> None:
        """Close the job's stdin. A terminal stays open, since closing it would end a shell."""
        if not self._on_terminal:
            with contextlib.suppress(CcsError):
                self._client.write_input(job, ())

    def _resize(self, job: Record) -> None:
        with contextlib.suppress(CcsError, OSError):
            self._client.resize_terminal(job, os.get_terminal_size(1))

    def _keys(self) -> Iterator[bytes]:
        typed = False
        presses: list[float] = []
        for keys in read_stdin():
            typed = typed or bool(keys.strip(_CTRL_C + b"\r\n"))
            now = time.monotonic()
            presses = [at for at in presses if at > now - 1] + [now] * keys.count(_CTRL_C)
            if len(presses) >= (3 if typed else 1):
                self._events.put(Signals.SIGINT)
                break
            yield keys
        raise EOFError  # Our terminal has only hung up, so leave the job's open.


def _status(job: Record) -> int:
    if job.state is State.COMPLETED:
        return 0
    # A command that merely exits with an error has said so itself.
    if (
        job.state is not State.FAILED
        or job.failure == "memory"
        or not 0 < (job.exit_code or 0) < 126
    ):
        notice(f"ccs: {wording.standing(job)}")
    return _TIMED_OUT if job.state is State.TIMEOUT else job.exit_code or _NEVER_RAN
