"""Raises the access manager's CPU priority, since people wait for its answers."""

import contextlib
import os
import sys
from pathlib import Path

_NICENESS = -15
_SWITCH_SECONDS = 0.0005
"""How long the ledger's thread may hold the interpreter while a call waits. The default is 5 ms."""


def go_first() -> None:
    """Lower the nice value, which only root may. Later threads and children inherit it."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
        # With Linux's autogroups, a process's own nice value counts only within its session.
        if os.getsid(0) == os.getpid():
            Path("/proc/self/autogroup").write_text(str(_NICENESS))
