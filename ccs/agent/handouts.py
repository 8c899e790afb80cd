"""The files that a job is given: its script, its node file, and a directory for scratch.

The agent's own user finds them in the spool. Another user cannot enter that, and gets copies in a
directory that only root can write to. Nothing is ever read back from there.
"""

import contextlib
import fcntl
import os

from ccs.agent.spool import AttemptDirectory, File
from ccs.agent.users import User

PUBLIC = "/var/spool/ccs"


def place_of(directory: AttemptDirectory, label: str, user: str | None) -> AttemptDirectory:
    """`user` is None for the agent's own."""
    return directory if user is None else AttemptDirectory(f"{PUBLIC}/{label}")


class Handouts:
    def __init__(self, directory: AttemptDirectory, label: str, user: str | None) -> None:
        self._private = directory
        self._place = place_of(directory, label, user)

    def create(self, user: User | None) -> None:
        if user:
            os.makedirs(PUBLIC, exist_ok=True)
            os.chmod(PUBLIC, 0o711)
            remove_tree(self._place.path)
            os.mkdir(self._place.path, 0o700)
            fcntl.flock(os.open(self._place.path, os.O_RDONLY), fcntl.LOCK_SH)  # Against sweeping.
            os.chmod(self._place.path, 0o711)
            if self._private.script.exists():
                self._copy(self._private.script, self._place.script, user, 0o500)
            self.renew_nodes(user)
        os.mkdir(self._place.scratch, 0o700)
        if user:
            os.chown(self._place.scratch, user.uid, user.gid)

    def renew_nodes(self, user: User | None) -> None:
        if user:
            self._copy(self._private.nodes, self._place.nodes, user, 0o400)

    def remove(self) -> None:
        """Only when no process of the job is left."""
        remove_tree(self._place.scratch if self._place is self._private else self._place.path)

    def _copy(self, file: File, to: File, user: User, mode: int) -> None:
        draft = self._place.draft
        draft.write(file.read(), 0)
        os.chown(draft, user.uid, user.gid)
        os.chmod(draft, mode)
        os.rename(draft, to)


def remove_tree(path: str) -> None:
    """`rm` follows no link, copes with any depth, and spares mounts. Mostly it is not needed."""
    try:
        if (place := AttemptDirectory(path)).parent == PUBLIC:
            if place.script.exists():
                os.unlink(place.script)
            os.unlink(place.nodes)
            os.rmdir(place.scratch)
        os.rmdir(path)
    except OSError:
        if os.path.exists(path):
            import subprocess

            with contextlib.suppress(OSError):
                subprocess.run(["rm", "-rf", "--one-file-system", path], env={"PATH": os.defpath})
