"""The files that a job is given: its script, its node file, and a scratch directory.

The agent's own user finds them in the spool. Other users cannot enter the spool, and get copies in
a directory that only root can write to. The agent never reads those copies back.
"""

import contextlib
import errno
import fcntl
import os
import stat

from ccs.agent.job import container_state
from ccs.agent.job.users import User
from ccs.agent.spool import AttemptDirectory, File

PUBLIC = "/var/spool/ccs"


def place_of(directory: AttemptDirectory, label: str, user: str | None) -> AttemptDirectory:
    """Return the directory of a job's files. `user` is None for the agent's own user."""
    return directory if user is None else AttemptDirectory(f"{PUBLIC}/{label}")


def save_script(directory: AttemptDirectory, place: AttemptDirectory, script: bytes) -> File:
    """Save the script, and return the path at which the job finds it."""
    if place is not directory:
        directory.script.write(script, 0o700)
        return place.script
    os.mkdir(directory.copy, 0o700)
    file = AttemptDirectory(directory.copy).script
    file.write(script, 0o700)  # Executable, for scripts that call "$0".
    return file


class JobFiles:
    def __init__(self, directory: AttemptDirectory, label: str, user: str | None) -> None:
        self._private = directory
        self._place = place_of(directory, label, user)

    def create(self, user: User | None) -> None:
        if user:
            os.makedirs(PUBLIC, exist_ok=True)
            os.chmod(PUBLIC, 0o711)
            remove_tree(self._place.path)
            os.mkdir(self._place.path, 0o700)
            fcntl.flock(os.open(self._place.path, os.O_RDONLY), fcntl.LOCK_SH)  # Cleanup skips it.
            os.chmod(self._place.path, 0o711)
            if self._private.script.exists():
                self._copy(self._private.script, self._place.script, user, 0o500)
            self.renew_nodes(user)
        if user or not self._private.spare.exists():
            os.mkdir(self._place.scratch, 0o700)
        else:
            os.rename(self._private.spare, self._place.scratch)
        if user:
            os.chown(self._place.scratch, user.uid, user.gid)

    def renew_nodes(self, user: User | None) -> None:
        if user:
            self._copy(self._private.nodes, self._place.nodes, user, 0o400)

    def rescue(self, directory: bytes) -> bytes | None:
        """Save the files that the script wrote beside its copy under `directory`; return the path.

        After `cd "$(dirname "$0")"`, those are the job's results. Other users cannot write there.
        """
        copy = self._private.copy
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(AttemptDirectory(copy).script)
            os.rmdir(copy)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                import shutil
                import tempfile

                id = self._private.name.partition(".")[0]
                target = tempfile.mkdtemp(prefix=f"ccs-{id}-files-", dir=os.fsdecode(directory))
                shutil.copytree(copy, target, symlinks=True, dirs_exist_ok=True)
                return os.fsencode(target)
        return None

    def remove(self) -> None:
        """Delete the job's files. The caller makes sure that no process of the job is left."""
        if of_containers := container_state.release(self._private):
            remove_tree(of_containers)
        if self._place is not self._private:
            return remove_tree(self._place.path)
        scratch = self._private.scratch
        with contextlib.suppress(OSError):
            if _is_as_new(scratch):  # Freeing a directory's block costs more than a short job.
                return os.rename(scratch, self._private.spare)
        return remove_tree(scratch)

    def _copy(self, file: File, to: File, user: User, mode: int) -> None:
        draft = self._place.draft
        draft.write(file.read(), 0)
        os.chown(draft, user.uid, user.gid)
        os.chmod(draft, mode)
        os.rename(draft, to)


def _is_as_new(scratch: str) -> bool:
    """Whether a job has left no file, mode, group or access list that the next job would find."""
    found = os.lstat(scratch)
    is_private = found.st_mode == stat.S_IFDIR | 0o700
    is_ours = (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid())
    return is_private and is_ours and not (os.listdir(scratch) or os.listxattr(scratch))


def remove_tree(path: str) -> None:
    """Try `rmdir`, then `rm`, which follows no link, copes with any depth, and spares mounts."""
    try:
        if (place := AttemptDirectory(path)).parent == PUBLIC:
            if place.script.exists():
                os.unlink(place.script)
            os.unlink(place.nodes)
            os.rmdir(place.scratch)
        os.rmdir(path)
    except OSError:
        if os.path.exists(path):
            _run("rm", "-rf", "--one-file-system", path)
        if os.geteuid() and os.path.isdir(path) and not os.path.islink(path):
            _run("chmod", "-R", "u+rwX", path)  # Images have directories that nobody may write to.
            _run("rm", "-rf", "--one-file-system", path)


def _run(*command: str) -> None:
    """A container's supervisor calls this too, and may be unable to import `subprocess`."""
    quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)] if os.geteuid() else []
    with contextlib.suppress(OSError):
        arguments, environment = ["env", *command], {"PATH": os.defpath}
        os.waitpid(os.posix_spawn("/usr/bin/env", arguments, environment, file_actions=quiet), 0)
