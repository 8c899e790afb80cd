"""Connects a job's stdin, stdout and stderr."""

import contextlib
import errno
import os
import select
import signal
import termios

from ccs.agent.job.output_owner import own_file
from ccs.agent.job.spec import Streams
from ccs.agent.job.user_files import StreamTargets, open_output
from ccs.agent.job.users import User, acting_as
from ccs.agent.linux import processes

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
        """Once this is set, an empty source ends the copy, and these bytes are written last."""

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


class Stdio:
    """A job's streams. A batch job writes straight to its file, as does an attached job whose user
    named one. Other attached jobs get pipes or a terminal.

    Handing the job the spool's files would be simpler, but `> /dev/stderr` would then truncate its
    output, and opening /dev/stdin would hang after the end of input.
    """

    def __init__(self) -> None:
        self._terminal: int | None = None
        self._input: Pump | None = None
        self._outputs: list[Pump] = []
        self._user: User | None = None
        self._label = b""
        self._terminal_log: bytes | None = None
        self._batch_errors: int | bytes | None = None

    def connect(self, streams: Streams, fed: int | None, user: User | None) -> StreamTargets:
        """Return the job's ends of the streams. Its user must own them to open /dev/stdout."""
        self._user, append, owner = user, streams.append, streams.owner
        self._label = owner.label if owner else b""

        def file(path: bytes) -> int | bytes:
            return open_output(path, append) if path in streams.kept else path

        stdout = file(streams.stdout)
        stderr = file(streams.stderr) if streams.stderr else stdout
        if fed is None:
            self._batch_errors = os.dup(stderr) if isinstance(stderr, int) else stderr
            stdin = streams.stdin or os.open(os.devnull, os.O_RDONLY)
            return StreamTargets(stdin, stdout, stderr, append, owner)
        with acting_as(user):
            if streams.terminal:
                self._terminal, inner = open_terminal(streams.terminal)
                self._input = Pump(fed, os.dup(self._terminal))
                if isinstance(stdout, int):
                    self._pump(os.dup(self._terminal), stdout)
                else:
                    self._terminal_log = stdout
                stdout = self._terminal_log or inner
                return StreamTargets(inner, stdout, stderr, append, owner, terminal=inner)
            stdin = streams.stdin or b""
            if not stdin:
                stdin, outer = os.pipe()
                self._input = Pump(fed, outer)
            stdout, stderr = self._through_pipe(stdout), self._through_pipe(stderr)
            return StreamTargets(stdin, stdout, stderr, append, owner)

    @property
    def pumps(self) -> list[Pump]:
        return [pump for pump in (self._input, *self._outputs) if pump and not pump.closed]

    def on_launched(self) -> None:
        """Start copying the terminal to its log, now that the launch has emptied the files."""
        if self._terminal is not None and self._terminal_log:
            _copy_to_users_file(self._terminal, self._terminal_log, self._label, self._user)

    def say(self, text: str) -> None:
        """Write a note to a batch job's stderr. This may fork a child, which the caller reaps."""
        line = f"ccs: {text}\n".encode(errors="replace")
        with contextlib.suppress(OSError):
            if isinstance(self._batch_errors, int):
                os.write(self._batch_errors, line)
            elif self._batch_errors:
                source, sink = os.pipe()
                os.write(sink, line)
                os.close(sink)
                _copy_to_users_file(source, self._batch_errors, self._label, self._user)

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

    def _through_pipe(self, file: int | bytes) -> int | bytes:
        if isinstance(file, bytes):
            return file
        outer, inner = os.pipe()
        self._pump(outer, file)
        return inner

    def _pump(self, source: int, file: int) -> None:
        self._outputs.append((_ToSharedSpool if self._user else Pump)(source, file))


def open_terminal(size: tuple[int, int]) -> tuple[int, int]:
    """Open a terminal, and return our end and the job's end."""
    outer, inner = os.openpty()
    resize(outer, size)
    return outer, inner


def resize(terminal: int, size: tuple[int, int]) -> None:
    with contextlib.suppress(OverflowError, termios.error):
        termios.tcsetwinsize(terminal, size)


def _copy_to_users_file(source: int, path: bytes, label: bytes, user: User | None) -> None:
    """Copy in a child, since the file may hang. The child ends with its source, or by SIGKILL."""
    with contextlib.suppress(OSError):
        if processes.fork() == 0:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                processes.close_all_but(source)
                if user:
                    user.become()
                path = own_file(path, label)
                os.stat(path)  # Only the launch may create the file, with the job's umask.
                with open(open_output(path, append=True), "wb") as file:
                    while select.select([source], [], [])[0] and (data := os.read(source, _CHUNK)):
                        file.write(data)
                        file.flush()
            finally:
                os._exit(0)
