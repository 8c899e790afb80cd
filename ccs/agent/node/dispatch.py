"""The agent's end of the fork server. Attempts go out in batches, which share one sync."""

import asyncio
import os
import socket
import subprocess
import sys

from ccs.agent.shepherd.forkserver import SYNC, give_up
from ccs.agent.spool import AttemptDirectory
from ccs.entry import FORK_SERVER

_MOST_AT_ONCE = 16
_QUEUE_BYTES = 16 * 1024
"""The queue is short, since descriptors in transit count against `ulimit -n`."""


class Dispatcher:
    def __init__(self, attempts: str) -> None:
        self._attempts = attempts
        self._batch: list[tuple[AttemptDirectory, list[int]]] = []
        self._open()

    def dispatch(self, directory: AttemptDirectory, stdin: str | None = None) -> None:
        """Queue an attempt. It is attended at once, as its control FIFO is open in transit."""
        fifos = [os.open(directory.control, os.O_RDWR)]
        try:
            fifos += [os.open(stdin, os.O_RDWR)] if stdin else []
        except OSError:
            os.close(fifos[0])
            raise
        if not self._batch:
            asyncio.get_running_loop().call_soon(self._flush)
        self._batch.append((directory, fifos))
        if len(self._batch) == _MOST_AT_ONCE:
            self._flush()

    def close(self) -> None:
        self._batch.clear()
        self._stop()

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        for place, (directory, fifos) in enumerate(batch):
            try:
                self._send(directory.name.encode(), fifos, is_first=place == 0)
            except OSError as error:
                give_up(directory, error)
            for fifo in fifos:
                os.close(fifo)

    def _send(self, name: bytes, fifos: list[int], is_first: bool) -> None:
        try:
            if is_first:
                self._socket.send(SYNC)
            socket.send_fds(self._socket, [name], fifos)
        except ConnectionError:  # The fork server was killed.
            self._stop()
            self._open()
            socket.send_fds(self._socket, [name], fifos)

    def _open(self) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _QUEUE_BYTES)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", FORK_SERVER, self._attempts],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def _stop(self) -> None:
        self._socket.close()
        self._process.wait()
