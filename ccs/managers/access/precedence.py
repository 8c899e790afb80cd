"""People wait for this manager's answers, so it goes before jobs, and before its own chores."""

import contextlib
import os
import sys
from pathlib import Path

_NICENESS = -15
_SWITCH_SECONDS = 0.0005
"""How long the ledger's thread may keep a call from the interpreter. The default is 5 ms."""


def go_first() -> None:
    """Only root gets a core sooner. Later threads inherit that, and so would any child."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
        # Where Linux schedules each session as a group, a process's own counts only within that.
        if os.getsid(0) == os.getpid():
            Path("/proc/self/autogroup").write_text(str(_NICENESS))
