"""The fork server, which forks the shepherds and ends with its agent.

Starting Python for each job would cost 30 ms, and the agent cannot fork, since gRPC has threads.
Even a fork costs more than a short job, so a finished shepherd stays for a moment as a spare, and
is given the next attempt.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Iterator
from typing import NoReturn

from ccs.agent.linux import processes
from ccs.agent.shepherd.event_wait import EventWaiter
from ccs.agent.shepherd.job_shepherd import run_attempt
from ccs.agent.spool import AttemptDirectory, File, Result

SYNC = b"/"
"""Sent in place of an attempt's name, to say that the next directories are not synced yet."""
_SPARE_SECONDS = 1
_MOST_SPARES = 32
_SPARE_SOCKET_BYTES = 12 * 1024
"""This buffer queues about `_MOST_SPARES` more spares. Any further spare exits at once."""


def serve(attempts: str) -> None:
    _restore_signals()
    _give_up_protection()
    os.chdir("/")
    gc.freeze()  # Otherwise garbage collection in a shepherd would copy every page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Nobody waits for a shepherd.
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    spares, is_synced = _Spares(), False
    while True:
        spares.wait_until_readable(agent)
        name, fifos = _receive(agent)
        if not name:
            return
        if name == SYNC:
            is_synced = False
            continue
        try:
            if not is_synced:
                _sync(attempts)
                is_synced = True
            if not spares.hand_over(name, fifos) and os.fork() == 0:
                _be_shepherd(attempts, name, fifos, spares.spare_socket)
        except OSError as error:
            give_up(AttemptDirectory(f"{attempts}/{name.decode()}"), error)
        for fifo in fifos:
            os.close(fifo)


def give_up(directory: AttemptDirectory, error: OSError) -> None:
    """Record that an attempt got no shepherd. One that has had a shepherd before stays lost."""
    if directory.started.exists():
        return
    with contextlib.suppress(OSError):  # Without a result, the attempt counts as lost.
        directory.save_result(Result.of_failed_setup("its node", error))


class _Spares:
    """The idle shepherds.

    Each sends a socket through `spare_socket`, and exits when that socket closes.
    """

    def __init__(self) -> None:
        self._arrivals, self.spare_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.spare_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SPARE_SOCKET_BYTES)
        self.spare_socket.setblocking(False)
        self._arrivals.setblocking(False)
        self._waiting: list[int] = []

    def wait_until_readable(self, agent: socket.socket) -> None:
        """Wait for the agent's next message, and dismiss the spares if none comes for a while."""
        while not select.select([agent], [], [], _SPARE_SECONDS)[0]:
            for connection in self._connections():
                connection.close()
            select.select([agent, self._arrivals], [], [])

    def hand_over(self, name: bytes, fifos: list[int]) -> bool:
        for connection in self._connections():
            with connection, contextlib.suppress(OSError):  # The spare was killed.
                socket.send_fds(connection, [name], fifos)
                return True
        return False

    def _connections(self) -> Iterator[socket.socket]:
        """Yield the spares' sockets, newest first, since the CPU still caches that one's memory."""
        with contextlib.suppress(BlockingIOError):
            while len(self._waiting) < _MOST_SPARES:
                self._waiting += _receive(self._arrivals)[1]
        while self._waiting:
            yield socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, self._waiting.pop())


def _receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    """Receive like `socket.recv_fds`, but with close-on-exec, so no job inherits a descriptor."""
    message, extras, _, _ = connection.recvmsg(512, socket.CMSG_LEN(8), socket.MSG_CMSG_CLOEXEC)
    return message, [number for *_, data in extras for number in memoryview(data).cast("i")]


def _sync(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _restore_signals() -> None:
    """Reset the signals that `nohup` or the like ignored or blocked, or jobs would inherit that."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals().difference(processes.IGNORED_BY_PYTHON):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _give_up_protection() -> None:
    """Drop any protection from the OOM killer that the site gave the agent. A job that inherited it
    would hang at its memory limit."""
    score = File("/proc/self/oom_score_adj")
    with contextlib.suppress(OSError):
        if int(score.read()) < 0:
            score.write(b"0", in_place=True)


def _be_shepherd(
    attempts: str, name: bytes, fifos: list[int], spare_socket: socket.socket
) -> NoReturn:
    try:
        os.setsid()
        processes.close_all_but(spare_socket.fileno(), *fifos)
        event_waiter = EventWaiter()
        while name:
            directory = AttemptDirectory(f"{attempts}/{name.decode()}")
            if not run_attempt(directory, event_waiter, *fifos):
                break
            processes.close_all_but(
                spare_socket.fileno(), *event_waiter.pipe, *processes.of_libraries
            )
            name, fifos = _wait_as_spare(spare_socket)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _wait_as_spare(spare_socket: socket.socket) -> tuple[bytes, list[int]]:
    """Wait for the next attempt's name and FIFOs. The name is empty if there is no more work."""
    with contextlib.suppress(OSError):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                socket.send_fds(spare_socket, [b"."], [theirs.fileno()])
            return _receive(ours)
    return b"", []


if __name__ == "__main__":
    serve(sys.argv[1])
