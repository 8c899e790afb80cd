"""Removes what shepherds left outside the spool when they were killed together with their agent."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from ccs.agent.job import job_files
from ccs.agent.linux.cgroup import Hierarchy
from ccs.agent.linux.cgroup_setup import PREFIX

_SETTLED_SECONDS = 60


def sweep_cgroups(hierarchies: Iterable[Hierarchy]) -> None:
    """Remove the abandoned cgroups that are empty."""
    for hierarchy in hierarchies:
        _sweep(hierarchy.parent, os.rmdir)


def sweep_job_files() -> None:
    _sweep(job_files.PUBLIC, job_files.remove_tree)


def _sweep(parent: str, remove: Callable[[str], None]) -> None:
    """Remove old, unlocked entries. A live shepherd has locked its entry, or is about to."""
    with contextlib.suppress(OSError):
        for path in list(map(str, Path(parent).glob(f"{PREFIX}*"))):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, directory := os.open(path, os.O_RDONLY))
                if os.fstat(directory).st_mtime < time.time() - _SETTLED_SECONDS:
                    fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(path)
