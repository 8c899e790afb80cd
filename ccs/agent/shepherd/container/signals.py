"""Tells the processes in a container from those of its runtime, which must get no signal.

A runtime would pass a signal on, so that the program got it twice. Or it would die of it, and take
the container's output or file system away while the program saves its state.
"""

import contextlib
import signal
from collections.abc import Iterable

from ccs.agent.linux import processes
from ccs.agent.spool import File

SUPERVISOR = b"ccs-container"
"""The name of a supervisor's process."""


def send(pids: Iterable[int], *signals: int) -> None:
    """Like `processes.send`, but runtimes get only SIGKILL. Parents must come first in `pids`."""
    processes.send(pids if signal.SIGKILL in signals else without_runtimes(pids), *signals)


def without_runtimes(pids: Iterable[int]) -> list[int]:
    """Leave out what runs below a supervisor, yet outside its container. Parents come first."""
    kept, supervised = [], set[int]()
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):  # The process is gone.
            name, _, fields = File(f"/proc/{pid}/stat").read().partition(b"(")[2].rpartition(b")")
            if int(fields.split()[1]) in supervised:
                supervised.add(pid)
                if not is_contained(pid):
                    continue
            elif name == SUPERVISOR:
                supervised.add(pid)
        kept.append(pid)
    return kept


def is_contained(pid: int) -> bool:
    """Whether a live process has another root than ours."""
    try:
        return _root_of(pid) != _root_of("self")
    except OSError:
        return False


def _root_of(process: int | str) -> list[bytes]:
    """Return the root's device and path. A `stat` of /proc/PID/root could hang in a user's FUSE."""
    mounts = (
        line.split(b" ", 5) for line in File(f"/proc/{process}/mountinfo").read().splitlines()
    )
    roots = [fields[2:4] for fields in mounts if fields[4:5] == [b"/"]]
    return roots[-1] if roots else []
