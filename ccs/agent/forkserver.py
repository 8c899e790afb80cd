"""Forks the shepherds, and ends with its agent.

Starting Python for each job would cost 30 ms, and the agent cannot fork, since gRPC has threads.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from ccs.agent.shepherd import herd
from ccs.agent.spool import AttemptDirectory, Result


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
    while True:
        name, fifos, _, _ = socket.recv_fds(agent, 512, 2)
        if not name:
            return
        directory = AttemptDirectory(attempts / name.decode())
        try:
            if os.fork() == 0:
                agent.close()
                _be_shepherd(directory, fifos)
        except OSError as error:
            reason = f"its node cannot start another process: {str(error.strerror).lower()}"
            directory.save_result(Result(126, reason=reason, failure="launch"))
        for fifo in fifos:
            os.close(fifo)


def _restore_signals() -> None:
    """What `nohup` and its like made us ignore or block must not reach the jobs."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    python_ignores = {signal.SIGPIPE, signal.SIGXFSZ}  # Popen restores these.
    for number in signal.valid_signals() - python_ignores:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _be_shepherd(directory: AttemptDirectory, fifos: list[int]) -> NoReturn:
    try:
        herd(directory, *fifos)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
