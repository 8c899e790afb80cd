"""The transports to an app's socket. None is unencrypted on a network, or open to others."""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ccs.client.client import Client
from ccs.client.tasks import Output, Step, Task
from ccs.model.errors import CcsError
from ccs.sessions import streams
from ccs.sessions.registration import Registration
from ccs.sessions.streams import Stream


@dataclass(frozen=True, slots=True)
class Transport:
    registration: Registration
    connect: Callable[[], Awaitable[Stream]]


def is_here(found: Registration) -> bool:
    """Whether the socket is here and ours. After a session, anybody can reuse its path."""
    try:
        return os.lstat(os.path.dirname(found.socket)).st_uid == os.geteuid()
    except OSError:
        return False


def directly(found: Registration) -> Transport:
    async def connect() -> Stream:
        if not is_here(found):
            raise ConnectionRefusedError
        return await asyncio.open_unix_connection(found.socket)

    return Transport(found, connect)


def by_tls(found: Registration, identity: str) -> Transport:
    context = streams.tls(identity, server=False)
    return Transport(found, lambda: asyncio.open_connection(found.host, found.port, ssl=context))


def by_relay(found: Registration, client: Client, job: str, node: str) -> Transport:
    """Each connection is a task in the job, whose input and output the island carries."""
    program = Path(__file__).with_name("relay.py").read_text()
    command = [found.python, "-IS", "-c", program, found.socket]

    def relay(end: socket.socket) -> None:
        tasks = [Task(node, stdin=True)]
        with end, contextlib.suppress(CcsError, OSError):
            try:
                with client.tasks.launch(job, command, tasks, chdir="/") as step:
                    threading.Thread(target=_feed, args=(step, end), daemon=True).start()
                    for event in step:
                        if isinstance(event, Output) and not event.stderr:
                            end.sendall(event.data)
            finally:
                end.shutdown(socket.SHUT_RDWR)  # Closing would not wake the other thread.

    async def connect() -> Stream:
        near, far = socket.socketpair()
        threading.Thread(target=relay, args=(far,), daemon=True).start()
        return await asyncio.open_connection(sock=near)

    return Transport(found, connect)


def _feed(step: Step, end: socket.socket) -> None:
    def pieces() -> Iterator[bytes]:
        with contextlib.suppress(OSError):
            yield from iter(lambda: end.recv(streams.PIECE), b"")

    with contextlib.suppress(CcsError):
        step.write(pieces())
