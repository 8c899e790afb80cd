"""Starts a user's own daemons, in another process, since the SDK imports nothing of them."""

import os
import sys

from ccs.config.home import Home
from ccs.model.errors import CcsError


def autostart(home: Home, owner: str | None = None) -> bool:
    """Start a personal island, or the user's agent on the one that `owner` shares. True if new."""
    import pickle
    from subprocess import DEVNULL, PIPE, Popen  # Too slow to load for every call.

    command = [
        sys.executable,
        "-P",
        "-m",
        "ccs.admin.autostart",
        str(home.path),
        *filter(None, [owner]),
    ]
    # `subprocess.run` would kill the process at Ctrl-C, before it has stopped what it began.
    with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as process:
        output, errors = process.communicate()
    if not output:
        what = "Your agent" if owner else "The island"
        raise CcsError(f"{what} could not be started.\n{os.fsdecode(errors)}".strip())
    answer = pickle.loads(output)
    if isinstance(answer, Exception):
        raise answer
    return bool(answer)
