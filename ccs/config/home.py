"""Where an island keeps its state, logs and sockets."""

import hashlib
import os
import stat
from functools import cached_property
from pathlib import Path

from ccs.config.snapshot import from_json, to_json
from ccs.model.errors import CcsError
from ccs.model.machine import (
    Island,
)

_NETWORK_FILESYSTEMS = frozenset(
    {"9p", "afs", "beegfs", "ceph", "cifs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2"}
    | {"panfs", "smb3", "virtiofs", "wekafs", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.sshfs"}
)


class Home:
    """An island's directory. What is in it lies in subdirectories that only its owner can enter."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.state = self.path / "state"
        self.spool = self.path / "spool"
        self.logs = self.path / "logs"
        self.database = self.state / "planning.sqlite"
        self.snapshot = self.state / "island.json"
        self.config_link = self.state / "config.toml"
        self.lease = self.state / "lease"

    @classmethod
    def locate(cls) -> "Home":
        """CCS_HOME, or else a directory for each host, since hosts often share a home."""
        if named := os.environ.get("CCS_HOME"):
            return cls(named)
        state = os.environ.get("XDG_STATE_HOME", "")
        return cls(Path(state if os.path.isabs(state) else "~/.local/state", "ccs", _host()))

    def prepare(self) -> None:
        """Make the directories, and claim them for this host."""
        for directory in (self.state, self.spool, self.logs):
            _make_private(directory)
        claim = self.state / "host"
        if not claim.exists():
            write_atomically(claim, _host())
        if (owner := claim.read_text().strip()) != _host():
            raise CcsError(
                f"{self.path} holds the island of the host {owner}, and this is {_host()}. "
                f"Work on {owner}, or set CCS_HOME to another directory. "
                f"If the island has moved here for good, delete {claim}."
            )

    @property
    def runtime(self) -> Path:
        """The directory of sockets and locks.

        It is always below /tmp. The home may be on NFS or too long for a socket's name, TMPDIR
        differs between logins, and XDG_RUNTIME_DIR and /dev/shm are emptied at logout.
        """
        digest = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        return _make_private(_make_private(Path(f"/tmp/ccs-{os.geteuid()}")) / digest)

    def socket(self, name: str) -> Path:
        return self.runtime / f"{name}.sock"

    def address(self, name: str) -> str:
        return f"unix:{self.socket(name)}"

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    @cached_property
    def on_network_filesystem(self) -> bool:
        try:
            mounts = Path("/proc/self/mounts").read_bytes()
        except OSError:
            return False
        return filesystem_of(self.path, os.fsdecode(mounts)) in _NETWORK_FILESYSTEMS

    def island(self) -> Island:
        """The config as it was at the last `up` or `restart`, so that all processes agree."""
        try:
            return from_json(Island, self.snapshot.read_bytes())
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise CcsError(
                f"{self.snapshot} cannot be read ({error}). `ccs restart` writes it anew."
            ) from error

    def save_island(self, island: Island) -> None:
        write_atomically(self.snapshot, to_json(island))


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise CcsError(f"{path} cannot be written: {error.strerror}.") from error


def filesystem_of(path: Path, mounts: str) -> str:
    """The type of the deepest mount above `path`, and of several there the last."""
    types = {}
    for line in mounts.splitlines():
        _, point, kind, *_ = line.split(" ")
        types[Path(point.replace(r"\040", " "))] = kind
    return next((types[point] for point in (path, *path.parents) if point in types), "")


def _host() -> str:
    return os.uname().nodename


def _make_private(directory: Path) -> Path:
    try:
        directory.parent.mkdir(0o700, parents=True, exist_ok=True)
        directory.mkdir(0o700, exist_ok=True)
        found = directory.lstat()
    except OSError as error:
        raise CcsError(
            f"The directory {directory} cannot be made: {error.strerror}. "
            "Clear the way, or set CCS_HOME to a directory that you can write to."
        ) from error
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise CcsError(f"{directory} is a link or belongs to someone else. Have it removed.")
    if found.st_mode & 0o077:
        raise CcsError(f"{directory} is open to other users. Run: chmod 700 {directory}")
    return directory
