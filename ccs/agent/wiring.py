"""Connects a job's stdin, stdout and stderr."""

import contextlib
import errno
import os
import stat
import termios

from ccs.agent.job import CannotStart, Streams, shown
from ccs.agent.users import User, acting_as, is_in_proc, open_to_read

_CHUNK = 64 * 1024
_LOOK_AT_DISK_BYTES = 2**20
_LEAST_FREE_BYTES = 256 * 2**20
_DISK_IS_FULL = b"\nccs: the node has no room to keep more of this; name a file with --output\n"
CONTROL_D = b"\x04"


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
                self.pending = self.pending[self._write(self.pending) :]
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

    def _write(self, data: bytes) -> int:
        return os.write(self.sink, data)


class _ToUsersFile(Pump):
    """The kernel asks again at each write who is writing: root would be above the user's quota."""

    def __init__(self, source: int, sink: int, user: User) -> None:
        super().__init__(source, sink)
        self._user = user

    def _write(self, data: bytes) -> int:
        with acting_as(self._user):
            return super()._write(data)


class _ToSharedSpool(Pump):
    """One user's output must leave room for the node to run the others' jobs."""

    _unchecked = 0

    def _write(self, data: bytes) -> int:
        if self._unchecked >= _LOOK_AT_DISK_BYTES:
            self._unchecked, disk = 0, os.fstatvfs(self.sink)
            if disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES:
                super()._write(_DISK_IS_FULL)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._unchecked += len(data)
        return super()._write(data)


class Wiring:
    """A batch job writes straight to its file. An attached one gets pipes or a terminal.

    Handing it the spool's files would be simpler, but `> /dev/stderr` would then truncate what it
    has written, and opening /dev/stdin would hang after the end of input.
    """

    def __init__(self) -> None:
        self._terminal: int | None = None
        self._input: Pump | None = None
        self._outputs: list[Pump] = []
        self._batch_errors: int | None = None
        self._user: User | None = None
        self._kept: set[int] = set()

    def connect(self, streams: Streams, fed: int | None, user: User | None) -> tuple[int, int, int]:
        """The job's own ends. They are its user's, or it could not open /dev/stdout."""
        self._user = user

        def open_output(path: bytes, option: str) -> int:
            with acting_as(None if path in streams.kept else user):
                file = _open_output(path, streams.append, option)
            if path in streams.kept:
                self._kept.add(file)
            return file

        stdout = open_output(streams.stdout, "--output")
        stderr = open_output(streams.stderr, "--error") if streams.stderr else stdout
        with acting_as(user):
            if fed is None:
                self._batch_errors = os.dup(stderr)
                return _open_input(streams.stdin), stdout, stderr
            if streams.terminal:
                self._terminal, inner = open_terminal(streams.terminal)
                self._input = Pump(fed, os.dup(self._terminal))
                self._pump(os.dup(self._terminal), stdout)
                return inner, inner, inner
            if streams.stdin:
                inner = _open_input(streams.stdin)
            else:
                inner, outer = os.pipe()
                self._input = Pump(fed, outer)
            out = self._pipe_to(stdout)
            return inner, out, out if stderr == stdout else self._pipe_to(stderr)

    @property
    def pumps(self) -> list[Pump]:
        return [pump for pump in (self._input, *self._outputs) if pump and not pump.closed]

    def say(self, text: str) -> None:
        """In a batch job's output, where people look first."""
        if self._batch_errors is not None:
            with contextlib.suppress(OSError), acting_as(self._user):
                os.set_blocking(self._batch_errors, False)
                os.write(self._batch_errors, f"ccs: {text}\n".encode(errors="replace"))

    def end_input(self) -> None:
        if self._input and self._input.last_words is None:
            self._input.last_words = b"" if self._terminal is None else CONTROL_D

    def resize(self, rows: int, columns: int) -> None:
        if self._terminal is not None:
            resize(self._terminal, (rows, columns))

    def flush(self) -> None:
        for pump in self._outputs:
            while pump.run():
                pass

    def _pipe_to(self, file: int) -> int:
        outer, inner = os.pipe()
        self._pump(outer, file)
        return inner

    def _pump(self, source: int, file: int) -> None:
        if self._user is None:
            self._outputs.append(Pump(source, file))
        elif file in self._kept:
            self._outputs.append(_ToSharedSpool(source, file))
        else:
            self._outputs.append(_ToUsersFile(source, file, self._user))


def open_terminal(size: tuple[int, int]) -> tuple[int, int]:
    """Our end, and the job's."""
    outer, inner = os.openpty()
    resize(outer, size)
    return outer, inner


def resize(terminal: int, size: tuple[int, int]) -> None:
    with contextlib.suppress(OverflowError, termios.error):
        termios.tcsetwinsize(terminal, size)


def _open_input(path: bytes | None) -> int:
    if path is None:
        return os.open(os.devnull, os.O_RDONLY)
    try:
        file = open_to_read(path)
    except OSError as error:
        cause = str(error.strerror).lower()
        raise CannotStart(f"the input {shown(path)} cannot be read ({cause})") from error
    assert file is not None
    return file


def _open_output(path: bytes, append: bool, option: str) -> int:
    if _is_our_log(path):
        raise CannotStart(
            f"the output {shown(path)} leads to the agent's log; name another with {option}"
        )
    # Without O_NONBLOCK, a FIFO that nobody reads would hold the shepherd here for ever.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    try:
        file = os.open(path, flags if append else flags | os.O_TRUNC, 0o666)
        if is_in_proc(os.fstat(file)):
            os.close(file)
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        cause = {
            errno.ENOENT: "its directory does not exist",
            errno.ENXIO: "nothing reads from it",
        }.get(error.errno or 0, str(error.strerror).lower())
        raise CannotStart(
            f"the output {shown(path)} cannot be written ({cause}); name another with {option}"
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
