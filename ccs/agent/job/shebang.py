"""Finds the interpreter of a script from its first line."""

import os
from collections.abc import Sequence


def interpreter(script: bytes) -> list[bytes]:
    """Parse the #! line as the kernel would, since the kernel refuses a noexec spool."""
    line = script.lstrip().partition(b"\n")[0]
    return (line.startswith(b"#!") and line[2:].strip().split(maxsplit=1)) or [default_shell()]


def through_shell(arguments: Sequence[bytes]) -> list[bytes]:
    """Wrap a file that the kernel cannot run in a shell, which runs it or explains why not."""
    return [default_shell(), b"-c", b'exec "$0" "$@"', *arguments]


def default_shell() -> bytes:
    """Prefer bash, which runs sh scripts too. In dash, `[[ ]]` would take the wrong branch."""
    places = [*os.defpath.split(":"), *os.get_exec_path()]
    files = (os.fsencode(f"{place}/bash") for place in places if os.path.isabs(place))
    return next((file for file in files if os.access(file, os.X_OK)), b"/bin/sh")
