"""Connects a job's stdin, stdout and stderr."""

import contextlib
import errno
import os
import stat
import termios

from ccs.agent.job import CannotStart, Job, shown

_CHUNK = 64 * 1024
_CONTROL_D = b"\x04"


class Pump:
    """Copies from one descriptor to another without ever blocking, and closes both at the end."""

    def __init__(self, source: int, sink: int) -> None:
        self.source, self.sink = source, sink
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        self.pending = b""
        self.closed = False
        self.last_words: bytes | None = None
        """Once set, an empty source is the end, and these bytes follow it."""

    def run(self) -> bool:
        """Move some bytes, if that is possible now."""
        if self.closed:
            return False
        try:
            self.pending = self.pending or self._read()
            if self.pending:
                self.pending = self.pending[os.write(self.sink, self.pending) :]
                return True
        except BlockingIOError:
            return False
        except OSError:  # The job closed its end, or the disk is full.
            pass
        os.close(self.source)
        os.close(self.sink)
        self.closed = True
        return False

    def _read(self) -> bytes:
        try:
            return os.read(self.source, _CHUNK)
        except BlockingIOError:
            if self.last_words is None:
                raise
            words, self.last_words = self.last_words, b""
            return words


class Wiring:
    """A batch job writes straight to its file. An attached one gets pipes or a terminal.

    Handing it the spool's files would be simpler, but `> /dev/stderr` would then truncate what it
    has written, and opening /dev/stdin would hang after the end of input.
    """

    def __init__(self, job: Job, stdin: int | None) -> None:
        self.terminal: int | None = None
        self._input: Pump | None = None
        self._outputs: list[Pump] = []
        stdout = _open_output(job.stdout, job.append)
        if stdin is None:
            self.job_ends = os.open(os.devnull, os.O_RDONLY), stdout, stdout
        elif job.terminal:
            self.terminal, inner = os.openpty()
            self.resize(*job.terminal)
            self._input = Pump(stdin, os.dup(self.terminal))
            self._outputs.append(Pump(os.dup(self.terminal), stdout))
            self.job_ends = inner, inner, inner
        else:
            inner, outer = os.pipe()
            self._input = Pump(stdin, outer)
            out = self._pipe_to(stdout)
            err = self._pipe_to(_open_output(job.stderr, job.append)) if job.stderr else out
            self.job_ends = inner, out, err

    @property
    def pumps(self) -> list[Pump]:
        return [pump for pump in (self._input, *self._outputs) if pump and not pump.closed]

    def close_job_ends(self) -> None:
        for end in set(self.job_ends):
            os.close(end)

    def end_input(self) -> None:
        if self._input and self._input.last_words is None:
            self._input.last_words = b"" if self.terminal is None else _CONTROL_D

    def resize(self, rows: int, columns: int) -> None:
        if self.terminal is not None:
            with contextlib.suppress(OverflowError):
                termios.tcsetwinsize(self.terminal, (rows, columns))

    def flush(self) -> None:
        for pump in self._outputs:
            while pump.run():
                pass

    def _pipe_to(self, file: int) -> int:
        outer, inner = os.pipe()
        self._outputs.append(Pump(outer, file))
        return inner


def _open_output(path: bytes, append: bool) -> int:
    if _is_our_log(path):
        raise CannotStart(
            f"the output {shown(path)} leads to the agent's log; name another with --output"
        )
    # Without O_NONBLOCK, a FIFO that nobody reads would hold the shepherd here for ever.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    try:
        file = os.open(path, flags if append else flags | os.O_TRUNC, 0o666)
    except OSError as error:
        cause = {
            errno.ENOENT: "its directory does not exist",
            errno.ENXIO: "nothing reads from it",
        }.get(error.errno or 0, str(error.strerror).lower())
        raise CannotStart(
            f"the output {shown(path)} cannot be written ({cause}); name another with --output"
        ) from error
    os.set_blocking(file, True)
    return file


def _is_our_log(path: bytes) -> bool:
    """A link to /dev/stderr gets past the check at submit."""
    try:
        found = os.stat(path)
        return stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.fstat(2))
    except OSError:
        return False
