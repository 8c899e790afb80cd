"""Forks the shepherds, and ends with its agent.

Starting Python for each job would cost 30 ms, and the agent cannot fork, since gRPC has threads.
Even a fork costs more than a short job, so a shepherd that is done stays for a moment as a spare,
and is given the next attempt.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from ccs.agent import processes
from ccs.agent.shepherd import herd
from ccs.agent.spool import AttemptDirectory, Result

_MOST_SPARES = 64
_SPARE_SECONDS = 1


class ForkServer:
    """The agent's end."""

    def __init__(self, attempts: Path) -> None:
        self._attempts = attempts
        self._open()

    def fork(self, directory: AttemptDirectory, fifos: list[int]) -> None:
        """A descriptor in transit keeps its FIFO open, so the attempt is never unattended."""
        message = [directory.path.name.encode()]
        try:
            socket.send_fds(self._socket, message, fifos)
        except ConnectionError:  # Someone killed it.
            self.close()
            self._open()
            socket.send_fds(self._socket, message, fifos)

    def close(self) -> None:
        self._socket.close()
        self._process.wait()

    def _open(self) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # A short queue, since descriptors in transit count against `ulimit -n`.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16 * 1024)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ccs.agent.forkserver", self._attempts],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )


def serve(attempts: Path) -> None:
    _restore_signals()
    os.chdir("/")
    gc.freeze()  # Or a collection in a shepherd would copy every page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Nobody waits for a shepherd.
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    spares = _Spares()
    while True:
        spares.gather_until_readable(agent)
        name, fifos, _, _ = socket.recv_fds(agent, 512, 2)
        if not name:
            return
        try:
            if not spares.hand_over(name, fifos) and os.fork() == 0:
                _be_shepherd(attempts, name, fifos, spares.door)
        except OSError as error:
            reason = f"its node cannot start another process: {str(error.strerror).lower()}"
            directory = AttemptDirectory(attempts / name.decode())
            directory.save_result(Result(126, reason=reason, failure="launch"))
        for fifo in fifos:
            os.close(fifo)


class _Spares:
    """Each sends a socket through the `door`, and ends when that is closed."""

    def __init__(self) -> None:
        self._arrivals, self.door = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._lines: list[socket.socket] = []

    def gather_until_readable(self, agent: socket.socket) -> None:
        while True:
            patience = _SPARE_SECONDS if self._lines else None
            ready = select.select([self._arrivals, agent], [], [], patience)[0]
            if self._arrivals in ready:
                lines = socket.recv_fds(self._arrivals, 1, 1)[1]
                self._lines += (socket.socket(fileno=line) for line in lines)
            elif ready:
                return
            while len(self._lines) > (_MOST_SPARES if ready else 0):
                self._lines.pop(0).close()

    def hand_over(self, name: bytes, fifos: list[int]) -> bool:
        while self._lines:
            with self._lines.pop() as line, contextlib.suppress(OSError):  # Someone killed it.
                socket.send_fds(line, [name], fifos)
                return True
        return False


def _restore_signals() -> None:
    """What `nohup` and its like made us ignore or block must not reach the jobs."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    python_ignores = {signal.SIGPIPE, signal.SIGXFSZ}  # Popen restores these.
    for number in signal.valid_signals() - python_ignores:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _be_shepherd(attempts: Path, name: bytes, fifos: list[int], door: socket.socket) -> NoReturn:
    try:
        os.setsid()
        processes.close_all_but(door.fileno(), *fifos)
        cpus = os.sched_getaffinity(0)
        while name and herd(AttemptDirectory(attempts / name.decode()), *fifos):
            processes.close_all_but(door.fileno(), *processes.of_libraries)
            os.chdir("/")
            os.sched_setaffinity(0, cpus)
            name, fifos = _wait_as_spare(door)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _wait_as_spare(door: socket.socket) -> tuple[bytes, list[int]]:
    """The name is empty if there is no more work."""
    with contextlib.suppress(OSError):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                socket.send_fds(door, [b"."], [theirs.fileno()])
            return socket.recv_fds(ours, 512, 2)[:2]
    return b"", []


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
