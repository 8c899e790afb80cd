"""Removes what shepherds have left outside the spool, who were killed together with their agent."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from ccs.agent import handouts
from ccs.agent.cgroup import Hierarchy
from ccs.agent.hierarchies import PREFIX

_SETTLED_SECONDS = 60


def sweep_cgroups(hierarchies: Iterable[Hierarchy]) -> None:
    """Only empty ones."""
    for hierarchy in hierarchies:
        _sweep(hierarchy.parent, os.rmdir)


def sweep_handouts() -> None:
    _sweep(handouts.PUBLIC, handouts.remove_tree)


def _sweep(parent: str, remove: Callable[[str], None]) -> None:
    """A shepherd has locked what is its own, or is about to."""
    with contextlib.suppress(OSError):
        for path in list(map(str, Path(parent).glob(f"{PREFIX}*"))):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, directory := os.open(path, os.O_RDONLY))
                if os.fstat(directory).st_mtime < time.time() - _SETTLED_SECONDS:
                    fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(path)
