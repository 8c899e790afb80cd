"""The notices that Slurm's commands print beside their results."""

import contextlib
import os
import sys
from collections.abc import Iterator

_held: list[list[str]] = []


def printable(text: str) -> str:
    """Mask control characters, so that a job's name cannot steer a terminal or forge a row."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else "?" for char in text)


def notice(text: str) -> None:
    if _held:
        _held[-1].append(text)
        return
    sys.stdout.flush()
    print(f"{os.path.basename(sys.argv[0])}: {printable(text)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def held_notices() -> Iterator[list[str]]:
    """Collect notices in a list, and print those that are still in it at the end."""
    _held.append([])
    try:
        yield _held[-1]
    finally:
        for text in _held.pop():
            notice(text)


def is_read_as_one() -> bool:
    """Whether stdout and stderr go to one pipe or file, whose reader cannot tell them apart."""
    try:
        return os.path.sameopenfile(1, 2) and not os.isatty(1)
    except OSError:
        return False
