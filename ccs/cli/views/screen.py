"""Redraws a full-screen view until the user quits it."""

import contextlib
import io
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from typing import TypeVar

_T = TypeVar("_T")

_ENTER, _LEAVE = "\x1b[?1049h", "\x1b[?1049l"
_CLEAR = "\x1b[H\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_PAUSE_FACTOR = 4
"""A view that is slow to fetch is fetched less often, so that it leaves the island alone."""


def can_redraw() -> bool:
    return sys.stdout.isatty() and os.getenv("TERM") != "dumb"


def keep_drawing(fetch: Callable[[], _T], draw: Callable[[_T], None], seconds: float) -> None:
    """Go on until `q` or Ctrl-C. Any other key redraws at once."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=False)  # A frame in one write does not flicker.
    found, took = fetch(), 0.0  # An error at the start must stay on the usual screen.
    with contextlib.suppress(KeyboardInterrupt), _own_screen() as keyboard:
        while True:
            sys.stdout.write(_CLEAR + _NO_WRAP)
            draw(found)
            print(_WRAP, end="", flush=True)
            pause = max(seconds, _PAUSE_FACTOR * took)
            if select.select(keyboard, [], [], pause)[0]:
                keys = os.read(keyboard[0], 1024)
                if not keys or b"q" in keys.lower():
                    return
            began = time.monotonic()
            found = fetch()
            took = min(time.monotonic() - began, seconds)


@contextlib.contextmanager
def _own_screen() -> Iterator[list[int]]:
    """Yield the descriptors from which keys come. A command in the background gets none."""
    before = None
    with contextlib.suppress(OSError, termios.error):
        if os.tcgetpgrp(0) == os.getpgrp():
            before = termios.tcgetattr(0)
            tty.setcbreak(0)
    print(_ENTER, end="")
    try:
        yield [0] if before else []
    finally:
        with contextlib.suppress(OSError, termios.error):  # The terminal may have hung up.
            print(_WRAP + _LEAVE, end="", flush=True)
            if before:
                termios.tcsetattr(0, termios.TCSADRAIN, before)
