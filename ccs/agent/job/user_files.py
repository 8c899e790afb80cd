"""Opens the files that a user has named. The caller must have that user's rights, and may hang."""

import errno
import os
import stat
from contextlib import ExitStack
from typing import NamedTuple

from ccs.agent.job.output_owner import Owner, claim, own_file
from ccs.agent.job.spec import CannotStart, shown


class StreamTargets(NamedTuple):
    """A process's streams: each a descriptor, or the name of a file of its user's."""

    stdin: int | bytes
    stdout: int | bytes
    stderr: int | bytes
    append: bool = False
    owner: Owner | None = None
    terminal: int | None = None
    """A terminal replaces all three streams. Output files are still created and emptied."""
    pmi: int | None = None
    """A task's socket to its PMI server, which it gets under the number in its PMI_FD."""

    @property
    def descriptors(self) -> set[int]:
        ends = self.stdin, self.stdout, self.stderr, self.terminal, self.pmi
        return {end for end in ends if isinstance(end, int)}


def enter(directory: bytes) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise CannotStart(
            f"the directory {shown(directory)} cannot be entered ({str(error.strerror).lower()}); "
            "name another with --chdir",
            127 if error.errno == errno.ENOENT else 126,
        ) from error


def open_ends(ends: StreamTargets, closer: ExitStack) -> list[int]:
    """Open stdin, stdout and stderr, and register the newly opened descriptors with `closer`."""

    def opened(end: int | bytes, option: str = "") -> int:
        if isinstance(end, int):
            return end
        file = _open_own(end, ends, option) if option else _open_input(end)
        closer.callback(os.close, file)
        return file

    stdout = opened(ends.stdout, "--output")
    stderr = stdout if ends.stderr == ends.stdout else opened(ends.stderr, "--error")
    return [opened(ends.stdin), stdout, stderr] if ends.terminal is None else [ends.terminal] * 3


def _open_own(path: bytes, ends: StreamTargets, option: str) -> int:
    _make_directory_of(path, option)
    if (owner := ends.owner) is None:
        return open_output(path, ends.append, option)
    while True:
        name = own_file(path, owner.label)
        file = open_output(name, name not in owner.emptied, option)
        if name != path or claim(file, path, owner):
            return file
        os.close(file)


def _make_directory_of(path: bytes, option: str) -> None:
    """Create the directory, since users cannot make one like `logs/%j` before the id is known."""
    try:
        if not os.path.lexists(directory := os.path.dirname(path) or b"."):
            os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise CannotStart(
            f"the directory of {shown(path)} cannot be made ({str(error.strerror).lower()}); "
            f"name another with {option}"
        ) from error


def open_output(path: bytes, append: bool, option: str = "--output") -> int:
    if _is_our_log(path):
        raise CannotStart(
            f"the output {shown(path)} leads to the agent's log; name another with {option}"
        )
    # Without O_NONBLOCK, a FIFO that nobody reads would hold the launch up for ever.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
    try:
        file = os.open(path, flags if append else flags | os.O_TRUNC, 0o666)
        if _is_in_proc(os.fstat(file)):
            os.close(file)
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        cause = {
            errno.ENOENT: "its directory does not exist",
            errno.ENXIO: "nothing reads from it",
        }.get(error.errno or 0, str(error.strerror).lower())
        raise CannotStart(
            f"the output {shown(path)} cannot be written ({cause}); name another with {option}"
        ) from error
    os.set_blocking(file, True)
    return file


def open_to_read(path: bytes, *, plain: bool = False) -> int | None:
    """Open a file for reading. With `plain`, return None unless it is a regular file.

    A link through /proc/self reaches this process's open files, and bypasses the directories that
    would keep the user out. So the file must also be reachable by its real name.
    """
    handle = os.open(path, os.O_PATH)  # Merely opening a FIFO or a device has effects.
    try:
        found, link = os.fstat(handle), f"/proc/self/fd/{handle}"
        if plain and not stat.S_ISREG(found.st_mode):
            return None
        if _is_in_proc(found) or not os.path.samestat(found, os.stat(os.readlink(link))):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        file = os.open(link, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    finally:
        os.close(handle)
    os.set_blocking(file, True)
    return file


def _open_input(path: bytes) -> int:
    try:
        file = open_to_read(path)
    except OSError as error:
        cause = str(error.strerror).lower()
        raise CannotStart(f"the input {shown(path)} cannot be read ({cause})") from error
    assert file is not None
    return file


def _is_in_proc(file: os.stat_result) -> bool:
    """In /proc, a process may open its own entries, whichever user it is acting as."""
    return file.st_dev == os.stat("/proc").st_dev


def _is_our_log(path: bytes) -> bool:
    """Detect a link to /dev/stderr, which the check at submit cannot see."""
    try:
        found = os.stat(path)
        return stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.fstat(2))
    except OSError:
        return False
