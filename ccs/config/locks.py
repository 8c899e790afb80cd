"""The daemons' locks. Each keeps a second daemon out, and tells others the pid of the first.

These are POSIX record locks, because the kernel names their holder, and asking disturbs nobody.
A pid file would go stale. The price: a holder must never open its own lock file a second time,
since closing that would drop the lock.
"""

import fcntl
import os
import struct

from ccs.config.home import Home

_FLOCK = struct.Struct("hhqqi4x")  # Linux's struct flock: type, whence, start, length, pid.


class Lock:
    def __init__(self, home: Home, name: str) -> None:
        self._path = home.runtime / f"{name}.lock"
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)

    def take(self) -> bool:
        """Hold the lock until this process ends. Return False if another process has it."""
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        # systemd-tmpfiles leaves a directory alone while someone holds a flock on it.
        fcntl.flock(os.open(self._path.parent, os.O_RDONLY), fcntl.LOCK_SH)
        return True

    def beat(self) -> None:
        """Show that the holder does not hang."""
        os.utime(self._file)

    @property
    def is_deleted(self) -> bool:
        return not self._path.exists() or not os.path.samestat(
            self._path.stat(), os.fstat(self._file)
        )


class StartMutex:
    """Lets one caller at a time start or stop the island, be it a process or a thread."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._file: int | None = None

    def take(self, *, wait: bool = True) -> bool:
        self._file = os.open(self._home.runtime / "start.mutex", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            self.release()
        return self._file is not None

    def release(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def __enter__(self) -> None:
        self.take()

    def __exit__(self, *_: object) -> None:
        self.release()


def holder(home: Home, name: str) -> int | None:
    """The pid of that daemon, if it runs."""
    try:
        with (home.runtime / f"{name}.lock").open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, *_, pid = _FLOCK.unpack(answer)
    return int(pid) if kind != fcntl.F_UNLCK and pid > 0 else None


def last_beat(home: Home, name: str) -> int | None:
    """A value that changes with each `beat` of that daemon."""
    try:
        return (home.runtime / f"{name}.lock").stat().st_mtime_ns
    except FileNotFoundError:
        return None


def holders(home: Home, but: str = "") -> dict[str, int]:
    """Return the running daemons' pids by name. A daemon must pass its own name as `but`."""
    names = sorted(lock.stem for lock in home.runtime.glob("*.lock"))
    return {name: pid for name in names if name != but and (pid := holder(home, name))}
