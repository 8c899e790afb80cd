"""What a job runs, and what it takes along from the process that submits it."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ccs.config.text import unix_script
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_SCRIPT_BYTES

StrPath: TypeAlias = str | os.PathLike[str]

_KEPT_WHEN_CLEAN = (b"HOME", b"USER", b"LOGNAME", b"SHELL", b"TERM", b"LANG", b"TZ")
_CLEAN_PATH = b"/usr/local/bin:/usr/bin:/bin"


def read_script(path: StrPath) -> bytes:
    try:
        with open(path, "rb") as file:
            script = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read the script {path}: {error.strerror}.") from None
    return plain_script(script, path)


def plain_script(script: bytes, path: StrPath) -> bytes:
    """Return a script's text as a job would run it, or refuse a file that is no script."""
    too_large = len(script) > MAX_SCRIPT_BYTES
    try:
        script = unix_script(script)
    except InvalidInput as error:
        if not too_large:
            raise InvalidInput(f"{path}: {error}") from None
    if b"\0" in script.partition(b"\n")[0]:
        raise InvalidInput(f"{path} is not a script. Give a program as a command: -- {path}")
    if too_large:
        raise InvalidInput(
            f"{path} is over 1 MiB. Give it as a command, to run in place: -- {path}"
        )
    if not script.strip():
        raise InvalidInput(f"The script {path} is empty.")
    return script


def arguments(command: Sequence[StrPath]) -> list[bytes]:
    if isinstance(command, str):
        raise InvalidInput(f"Give the command as a list, such as ['sh', '-c', {command!r}].")
    return [os.fsencode(word) for word in command]


def file(path: StrPath | None) -> bytes:
    return os.fsencode(os.path.expanduser(path or ""))


def directory(chdir: StrPath | None) -> bytes:
    try:
        return os.fsencode(os.path.abspath(os.path.expanduser(chdir or ".")))
    except FileNotFoundError:
        raise InvalidInput("The current directory is gone. Leave it, or give --chdir.") from None


def environment(
    extra: Mapping[str, str], *, clean: bool, inherit: bool = True, without: Sequence[bytes] = ()
) -> list[bytes]:
    variables = {
        name: it for name, it in own_environment().items() if inherit and name not in without
    }
    if clean or not inherit:
        variables = {name: variables[name] for name in _KEPT_WHEN_CLEAN if name in variables}
        variables[b"PATH"] = _CLEAN_PATH
    variables |= {os.fsencode(name): os.fsencode(value) for name, value in extra.items()}
    return [b"%s=%s" % pair for pair in variables.items()]


def own_environment() -> dict[bytes, bytes]:
    """Return our environment, without the LC_CTYPE that Python sets for itself in the C locale."""
    variables = dict(os.environb)
    if variables.get(b"LC_CTYPE") == b"C.UTF-8":
        with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
            if found := re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", file.read()):
                variables[b"LC_CTYPE"] = found[1]
            else:
                del variables[b"LC_CTYPE"]
    return variables


def umask() -> int | None:
    """Read the umask from /proc. `os.umask` must set it too, which another thread could notice."""
    try:
        with open("/proc/self/status", "rb", buffering=0) as status:
            found = re.search(rb"Umask:\s*(\d+)", status.read(256))
    except OSError:
        return None
    return int(found[1], 8) if found else None
