"""Relays this process's stdin and stdout to and from a job or a task."""

import contextlib
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator

from ccs.model.errors import CcsError


def read_stdin() -> Iterator[bytes]:
    if sys.stdin is None:
        return
    with contextlib.suppress(OSError):  # Stdin may not be our controlling terminal.
        if os.tcgetpgrp(0) != os.getpgrp():
            return  # Reading a terminal from the background would suspend us.
    with contextlib.suppress(OSError):
        yield from read_pieces(0)


def read_pieces(descriptor: int) -> Iterator[bytes]:
    return iter(lambda: os.read(descriptor, 64 * 1024), b"")


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def in_background(work: Callable[..., object], *arguments: object) -> None:
    """Pass input or a signal on to tasks, in a thread. Their stream reports any failure."""

    def guarded() -> None:
        with contextlib.suppress(CcsError, OSError, ValueError):  # They may end at any moment.
            work(*arguments)

    threading.Thread(target=guarded, daemon=True).start()
