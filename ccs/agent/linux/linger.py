"""Keeps logind from deleting a job's shared memory when the job's user logs out.

After a user's last logout, logind removes all that user's files in /dev/shm, semaphores and SysV
objects, unless the user *lingers*. It looks for a file with the user's name at that moment, so a
root shepherd only has to keep that file there. `loginctl enable-linger` would also start the user's
own systemd for each job, and a private /dev/shm would hide data that was put there for the job.

The shepherds of one user share a lock on the file, and the last one removes it. A file that they
have made has a special time. `loginctl enable-linger` renews the time, and so the file then stays.
"""

import contextlib
import fcntl
import os

from ccs.agent.linux import systemd
from ccs.agent.spool import File

_DIRECTORY = "/var/lib/systemd/linger"
_TEMPORARY_MTIME = 1


class Linger:
    """One attempt's share in its user's lingering. `None` stands for the agent's own user."""

    def __init__(self, user: str | None) -> None:
        self._file = _file_of(user) if user and systemd.is_running() else None
        self._lock: int | None = None

    def hold(self, uid: int) -> None:
        """Let the user linger until `release`. If that cannot be done, the job runs anyway."""
        with contextlib.suppress(OSError):
            while self._file and not self._try_to_hold(self._file, uid):
                self._unlock()

    def release(self) -> None:
        """End the lingering unless another job needs it. This also clears up after a crash."""
        self._unlock()
        if not self._file:
            return
        with contextlib.suppress(OSError), open(self._file, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = os.fstat(file.fileno())
            if found.st_nlink and found.st_mtime == _TEMPORARY_MTIME:
                os.unlink(self._file)

    def _try_to_hold(self, file: str, uid: int) -> bool:
        """Return False if another shepherd has removed the file meanwhile."""
        try:
            self._lock = os.open(file, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            try:
                self._lock = os.open(file, os.O_RDONLY)
            except FileNotFoundError:
                return os.path.islink(file)
            if os.fstat(self._lock).st_mode & 0o077:  # It is logind's, and any user could lock it.
                return True
        else:
            if _is_being_logged_out(uid):  # The file comes too late to stop that, but this does.
                systemd.call("loginctl", "enable-linger", str(uid))
            os.utime(self._lock, (_TEMPORARY_MTIME, _TEMPORARY_MTIME))
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        return os.fstat(self._lock).st_nlink > 0

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def lingers(user: str) -> bool:
    """Whether the user lingers for good, and not only while a job runs."""
    try:
        return os.stat(_file_of(user)).st_mtime != _TEMPORARY_MTIME
    except OSError:
        return False


def _is_being_logged_out(uid: int) -> bool:
    try:
        return b"\nSTOPPING=yes" in File(f"/run/systemd/users/{uid}").read()
    except OSError:
        return False


def _file_of(user: str) -> str:
    """Escape the name as logind does, which matters for one like `DOMAIN\\ada`."""
    return f"{_DIRECTORY}/{''.join(map(_escaped, os.fsencode(user)))}"


def _escaped(byte: int) -> str:
    if byte in b"\\\"'":
        return f"\\{byte:c}"
    return chr(byte) if 32 <= byte < 127 and byte != ord("/") else f"\\{byte:03o}"
