"""Keeps some emptied directories for the next attempts, since a new one costs a block on disk."""

import contextlib
import itertools
import os
import shutil
import stat

from ccs.agent.spool import AttemptDirectory

_MOST = 64


class Blanks:
    """Each holds nothing but its control FIFO."""

    def __init__(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):  # The disk is full, and none will be kept.
            os.mkdir(path)
        self._places = (f"{path}/{number}" for number in itertools.count())
        self._kept: list[str] = []

    def make(self, directory: AttemptDirectory) -> None:
        if self._kept:
            os.rename(self._kept.pop(), directory.path)
        else:
            os.mkdir(directory.path)
            os.mkfifo(directory.control, 0o600)

    def take_back(self, directory: AttemptDirectory) -> None:
        with contextlib.suppress(OSError):  # Such as for a directory of steps.
            if len(self._kept) < _MOST and stat.S_ISFIFO(os.lstat(directory.control).st_mode):
                for name in set(os.listdir(directory.path)) - {"control"}:
                    os.unlink(f"{directory.path}/{name}")
                os.rename(directory.path, place := next(self._places))
                self._kept.append(place)
                return
        directory.remove()
