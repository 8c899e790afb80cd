"""Acting as a job's user. `None` stands for the agent's own user, which takes no change."""

import contextlib
import errno
import os
import pwd
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ccs.agent.job import CannotStart
from ccs.agent.syscalls import syscall
from ccs.config.owner import own_name

# From linux/keyctl.h.
_JOIN_NEW_SESSION, _LINK, _SESSION_KEYRING, _USER_KEYRING = 1, 8, -3, -4


@dataclass(frozen=True, slots=True)
class User:
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    def become(self) -> None:
        """For good. A session keyring passes through that, and the agent's may be a login's."""
        with contextlib.suppress(OSError):  # Keyrings are shut off, for the job too.
            syscall("keyctl", _JOIN_NEW_SESSION, 0)  # Still as root: a user's quota is 200 keys.
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)
        with contextlib.suppress(OSError):
            syscall("keyctl", _LINK, _USER_KEYRING, _SESSION_KEYRING)


def look_up(name: str | None, node: str) -> User | None:
    """It may wait for a directory server."""
    if name is None or name == own_name():
        return None
    if os.getuid() != 0:
        raise CannotStart(f"the agent of {node} is not root, and serves only {own_name()}")
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise CannotStart(f"{node} knows no user {name}") from None
    if entry.pw_uid == 0:  # The head may have taken the name for a plain user's.
        raise CannotStart(f"{name} is root on {node}")
    groups = os.getgrouplist(name, entry.pw_gid)
    return User(name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


@contextlib.contextmanager
def acting_as(user: User | None) -> Iterator[None]:
    """Have that user's rights and none of root's, in this thread alone.

    libc's wrappers would change all threads. The real id stays, so the user cannot signal us.
    """
    if user is None:
        yield
        return
    gid, groups = os.getegid(), os.getgroups()
    try:
        _set_groups(user.gid, user.groups)
        syscall("setresuid", -1, user.uid, -1)
        yield
    finally:
        syscall("setresuid", -1, 0, -1)
        _set_groups(gid, groups)


def open_to_read(path: bytes, *, plain: bool = False) -> int | None:
    """Open a file that a user has named. With `plain`, None unless it is a plain file.

    A link through /proc/self leads to what this process has open, past every directory that would
    keep the user out. So the file must also be within reach by its real name.
    """
    handle = os.open(path, os.O_PATH)  # Merely opening a FIFO or a device has effects.
    try:
        found, link = os.fstat(handle), f"/proc/self/fd/{handle}"
        if plain and not stat.S_ISREG(found.st_mode):
            return None
        if is_in_proc(found) or not os.path.samestat(found, os.stat(os.readlink(link))):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        file = os.open(link, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    finally:
        os.close(handle)
    os.set_blocking(file, True)
    return file


def is_in_proc(file: os.stat_result) -> bool:
    """There a process may open what is its own, whoever it is acting as."""
    return file.st_dev == os.stat("/proc/self").st_dev


def _set_groups(gid: int, groups: list[int]) -> None:
    syscall("setgroups", len(groups), struct.pack(f"{len(groups)}I", *groups))
    syscall("setresgid", -1, gid, -1)
