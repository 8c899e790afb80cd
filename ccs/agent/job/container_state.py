"""The directory in which container runtimes keep their state during one attempt.

The spool will not do: its paths are too long for Podman, and it may be on NFS, where no overlay can
be written. A link in the spool leads to the directory, so the shepherd can remove it after any end.
"""

import contextlib
import os
import stat

from ccs.agent.job.spec import CannotStart
from ccs.agent.spool import AttemptDirectory

_PREFIX = "/var/tmp/ccs-"


def name_for(attempt: AttemptDirectory) -> str:
    """Return the directory's path. It is random, so that no other user can create it first."""
    with contextlib.suppress(FileExistsError):
        os.symlink(_PREFIX + os.urandom(8).hex(), _link(attempt))
    return os.readlink(_link(attempt))


def create_own(path: str) -> str:
    """As the job's user, create and return a directory for this process in the attempt's."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise CannotStart(f"{path}, which is for the job's containers, is another user's")
    os.mkdir(own := f"{path}/{os.urandom(4).hex()}", 0o700)
    return own


def release(attempt: AttemptDirectory) -> str | None:
    """Remove the link, and return the path that the caller must remove, if there is one."""
    try:
        path = os.readlink(_link(attempt))
        os.unlink(_link(attempt))
    except OSError:
        return None
    return path if path.startswith(_PREFIX) and path[len(_PREFIX) :].isalnum() else None


def _link(attempt: AttemptDirectory) -> str:
    return f"{attempt.path}/containers"
