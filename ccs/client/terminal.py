"""Our own stdin and stdout, on their way to and from a job or a task."""

import contextlib
import os
import select
import sys
import termios
import tty
from collections.abc import Iterator


def read_stdin() -> Iterator[bytes]:
    if sys.stdin is None:
        return
    with contextlib.suppress(OSError):  # It is no terminal, or not the one that controls us.
        if os.tcgetpgrp(0) != os.getpgrp():
            return  # Reading a terminal from the background would suspend us.
    with contextlib.suppress(OSError):
        while data := os.read(0, 64 * 1024):
            yield data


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
        with contextlib.suppress(termios.error):  # It may have hung up.
            termios.tcsetattr(0, termios.TCSADRAIN, before)
