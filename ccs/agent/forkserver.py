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
import sys
from collections.abc import Iterator
from typing import NoReturn

from ccs.agent import processes
from ccs.agent.shepherd import herd
from ccs.agent.spool import AttemptDirectory, File, Result
from ccs.agent.waking import Waker

SYNC = b"/"
"""In place of an attempt's name: the directories of those that follow are not on disk yet."""
_SPARE_SECONDS = 1
_MOST_SPARES = 32
_DOOR_BYTES = 12 * 1024
"""Room for about as many again. More end at once."""


def serve(attempts: str) -> None:
    _restore_signals()
    _give_up_protection()
    os.chdir("/")
    gc.freeze()  # Or a collection in a shepherd would copy every page.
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
                _be_shepherd(attempts, name, fifos, spares.door)
        except OSError as error:
            give_up(AttemptDirectory(f"{attempts}/{name.decode()}"), error)
        for fifo in fifos:
            os.close(fifo)


def give_up(directory: AttemptDirectory, error: OSError) -> None:
    with contextlib.suppress(OSError):  # Then it is lost.
        directory.save_result(Result.of_failed_setup("its node", error))


class _Spares:
    """Each sends a socket through the `door`, and ends when that is closed."""

    def __init__(self) -> None:
        self._arrivals, self.door = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.door.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _DOOR_BYTES)
        self.door.setblocking(False)
        self._arrivals.setblocking(False)
        self._waiting: list[int] = []

    def wait_until_readable(self, agent: socket.socket) -> None:
        """Meanwhile, dismiss the spares whenever no work has come for a while."""
        while not select.select([agent], [], [], _SPARE_SECONDS)[0]:
            for line in self._lines():
                line.close()
            select.select([agent, self._arrivals], [], [])

    def hand_over(self, name: bytes, fifos: list[int]) -> bool:
        for line in self._lines():
            with line, contextlib.suppress(OSError):  # Someone killed it.
                socket.send_fds(line, [name], fifos)
                return True
        return False

    def _lines(self) -> Iterator[socket.socket]:
        """The latest first, whose memory the CPU's caches still hold."""
        with contextlib.suppress(BlockingIOError):
            while len(self._waiting) < _MOST_SPARES:
                self._waiting += _receive(self._arrivals)[1]
        while self._waiting:
            yield socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, self._waiting.pop())


def _receive(line: socket.socket) -> tuple[bytes, list[int]]:
    """Unlike `socket.recv_fds`, with descriptors that no job inherits."""
    message, extras, _, _ = line.recvmsg(512, socket.CMSG_LEN(8), socket.MSG_CMSG_CLOEXEC)
    return message, [number for *_, data in extras for number in memoryview(data).cast("i")]


def _sync(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _restore_signals() -> None:
    """What `nohup` and its like made us ignore or block must not reach the jobs."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals().difference(processes.IGNORED_BY_PYTHON):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _give_up_protection() -> None:
    """A site may keep the kernel from killing the agent. A job that inherited that would hang
    at its memory limit."""
    score = File("/proc/self/oom_score_adj")
    with contextlib.suppress(OSError):
        if int(score.read()) < 0:
            score.write(b"0", in_place=True)


def _be_shepherd(attempts: str, name: bytes, fifos: list[int], door: socket.socket) -> NoReturn:
    try:
        os.setsid()
        processes.close_all_but(door.fileno(), *fifos)
        waker = Waker()
        while name and herd(AttemptDirectory(f"{attempts}/{name.decode()}"), waker, *fifos):
            processes.close_all_but(door.fileno(), *waker.pipe, *processes.of_libraries)
            name, fifos = _wait_as_spare(door)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _wait_as_spare(door: socket.socket) -> tuple[bytes, list[int]]:
    """The name is empty if there is no more work."""
    with contextlib.suppress(OSError):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                socket.send_fds(door, [b"."], [theirs.fileno()])
            return _receive(ours)
    return b"", []


if __name__ == "__main__":
    serve(sys.argv[1])
