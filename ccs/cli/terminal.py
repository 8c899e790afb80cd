"""Our own stdin, on its way to a job or a task."""

import contextlib
import os
import sys
import termios
import tty
from collections.abc import Iterator

from ccs.cli.choice import is_ours


def read_stdin() -> Iterator[bytes]:
    if sys.stdin is None or (os.isatty(0) and not is_ours(0)):
        return  # Reading a terminal from the background would suspend us.
    with contextlib.suppress(OSError):
        while data := os.read(0, 64 * 1024):
            yield data


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # It may have hung up.
            termios.tcsetattr(0, termios.TCSADRAIN, before)
