"""Acting as a job's user. `None` stands for the agent's own user, which needs no switch."""

import contextlib
import os
import pwd
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ccs.agent.job.spec import CannotStart
from ccs.agent.linux.syscalls import libc, syscall
from ccs.config.current_user import own_name

# From linux/keyctl.h.
_JOIN_NEW_SESSION, _LINK, _SESSION_KEYRING, _USER_KEYRING = 1, 8, -3, -4
_PR_SET_DUMPABLE = 4


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    def become(self) -> None:
        """Switch to this user for good, and leave the agent's keyring, which may be a login's."""
        with contextlib.suppress(OSError):  # Keyrings are shut off, for the job too.
            syscall("keyctl", _JOIN_NEW_SESSION, 0)  # Do it as root: a user's quota is 200 keys.
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)
        libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # Until an exec, this memory is root's.
        with contextlib.suppress(OSError):
            syscall("keyctl", _LINK, _USER_KEYRING, _SESSION_KEYRING)


def look_up(name: str | None, node: str) -> User | None:
    """Find a job's user. The call may block on a directory server."""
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
    """Take the user's rights in place of root's, in this thread alone.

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


def _set_groups(gid: int, groups: list[int]) -> None:
    syscall("setgroups", len(groups), struct.pack(f"{len(groups)}I", *groups))
    syscall("setresgid", -1, gid, -1)
