"""Which attempts a node has been given, and whether its spool still has all of them.

The machine manager repeats an order that an agent does not know. That is safe only with a
*complete* spool: one that has every attempt which was begun here and may be ordered again. A spool
that is new or wiped is not complete. Nor is one from an earlier boot, which may come from a
diskless node's image. It becomes complete when the machine manager says so, after the island has
recorded the missing attempts as lost.

    boot     Names the boot in which the spool is complete.
    given/   Has a name for each directory in `attempts`, so that one which is deleted is missed.
"""

import contextlib
import os
import re
import signal
from collections.abc import Collection, Iterator
from pathlib import Path

from ccs.agent.linux import processes
from ccs.agent.spool import AttemptDirectory, File
from ccs.entry import FORK_SERVER

_BOOT_ID = File("/proc/sys/kernel/random/boot_id")


class Inventory:
    def __init__(self, spool: Path) -> None:
        self.attempts, self._given = str(spool / "attempts"), str(spool / "given")
        self._boot, self._this_boot = File(spool / "boot"), _BOOT_ID.read()
        if not os.path.isdir(self.attempts):
            _unlink(self._boot)
        os.makedirs(self.attempts, exist_ok=True)
        with contextlib.suppress(OSError):  # The disk is full. `repair` tries again.
            os.mkdir(self._given)
        self.is_complete = self._says_complete()
        """This stays true through a wipe, since the agent remembers what it has been given."""

    def left_behind(self) -> list[AttemptDirectory]:
        """Return the attempts that earlier agents may have begun. Others are removed and resent."""
        present = _names(self.attempts)
        begun = list(map(self._directory, (_names(self._given) | self._end_orphans()) - present))
        for directory in map(self._directory, present):
            if not directory.attempt:
                continue
            # The order matters: once a directory is unattended, nothing can start it.
            if directory.is_attended() or directory.started.exists():
                begun.append(directory)
            elif not self.is_complete:  # A power cut may have taken its `started`.
                with contextlib.suppress(OSError):
                    directory.mark(directory.started)
                begun.append(directory)
            else:
                self.remove(directory)
                directory.remove()
        return begun

    def add(self, directory: AttemptDirectory) -> None:
        directory.mark(File(f"{self._given}/{directory.name}"))

    def remove(self, directory: AttemptDirectory) -> None:
        _unlink(f"{self._given}/{directory.name}")

    def repair(self, running: Collection[str], finished: Collection[str]) -> None:
        """Restore what a wipe has removed. The arguments name the attempts that the agent has."""
        if set(running) - _names(self.attempts):
            self._end_orphans()
        os.makedirs(self.attempts, exist_ok=True)
        os.makedirs(self._given, exist_ok=True)
        for name in {*running, *finished} - _names(self._given):
            self.add(self._directory(name))
        if self.is_complete and not self._says_complete():
            self._boot.write(self._this_boot)

    def _says_complete(self) -> bool:
        return self._boot.exists() and self._boot.read() == self._this_boot

    def _directory(self, name: str) -> AttemptDirectory:
        return AttemptDirectory(f"{self.attempts}/{name}")

    def _end_orphans(self) -> set[str]:
        """Kill the shepherds whose directory is gone, and return the names of their attempts.

        No order reaches such a shepherd, so its job could neither be cancelled nor be kept from
        running beside its next attempt. The agent then ends the job, as after any shepherd's death.
        """
        deleted = re.compile(rf"{re.escape(self.attempts)}/([^/]+)/control \(deleted\)")
        names = set()
        for pid, file in _files_of_shepherds(self.attempts):
            if found := deleted.fullmatch(file):
                processes.send([pid], signal.SIGKILL)
                names.add(found[1])
        return names


def _files_of_shepherds(attempts: str) -> Iterator[tuple[int, str]]:
    """Yield the shepherds' open files. A shepherd has its fork server's command line."""
    command = os.fsencode(f"\0{FORK_SERVER}\0{attempts}\0")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It is gone, or someone else's.
            if File(f"/proc/{pid}/cmdline").read().endswith(command):
                for descriptor in os.listdir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(OSError):
                        yield int(pid), os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _names(directory: str) -> set[str]:
    try:
        return set(os.listdir(directory))
    except FileNotFoundError:
        return set()


def _unlink(file: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(file)
