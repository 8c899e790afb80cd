"""Keeps some emptied directories for the next attempts, since new files cost more than a short job.

A kept directory has its control FIFO, and may have a `spare`, a `nodes` file and a `result`.
"""

import contextlib
import itertools
import os
import shutil
import stat

from ccs.agent.spool import RESULT_BYTES, AttemptDirectory

_MOST = 128


class DirectoryPool:
    def __init__(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        self._path = path
        self._places = (f"{path}/{number}" for number in itertools.count())
        self._kept: list[str] = []
        self._highest_id = 0
        """No kept `result` has ever held the result of a job with a higher id."""

    def make(self, directory: AttemptDirectory, id: int) -> None:
        if self._kept:
            with contextlib.suppress(FileNotFoundError):  # The spool was wiped.
                os.rename(self._kept.pop(), directory.path)
                # A power cut may bring an old result back, which must not pass for this job's.
                if id <= self._highest_id and directory.result.exists():
                    os.unlink(directory.result)
                return
        os.mkdir(directory.path)
        os.mkfifo(directory.control, 0o600)

    def repair(self) -> None:
        os.makedirs(self._path, exist_ok=True)

    def take_back(self, directory: AttemptDirectory, id: int) -> None:
        self._highest_id = max(self._highest_id, id)
        with contextlib.suppress(OSError):  # For example, `unlink` fails on a directory of steps.
            if len(self._kept) < _MOST and stat.S_ISFIFO(os.lstat(directory.control).st_mode):
                for name in set(os.listdir(directory.path)) - {"control", "spare"}:
                    if not _is_reusable(name, path := f"{directory.path}/{name}"):
                        os.unlink(path)
                os.rename(directory.path, place := next(self._places))
                self._kept.append(place)
                return
        directory.remove()


def _is_reusable(name: str, path: str) -> bool:
    """A job can reach these files, so it may have replaced, linked, locked or lengthened them."""
    if name not in ("nodes", "result"):
        return False
    found = os.lstat(path)
    is_plain = stat.S_ISREG(found.st_mode) and found.st_nlink == 1
    return is_plain and found.st_mode & 0o600 == 0o600 and found.st_size <= RESULT_BYTES
