"""Where an island keeps its state, logs and sockets."""

from __future__ import annotations

import errno
import os
import stat
import time
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ccs.config.snapshot import from_json, to_json
from ccs.model.errors import CcsError

if TYPE_CHECKING:
    from ccs.model.machine import Island

SYSTEM_HOME = Path("/var/lib/ccs")
_SYSTEM_CONFIG = Path("/etc/ccs")
_SYSTEM_RUNTIME = Path("/run/ccs")

_RESERVE_BYTES, _START_BYTES = 4 * 2**20, 256 * 2**10

_NETWORK_FILESYSTEMS = frozenset(
    {"9p", "afs", "beegfs", "ceph", "cifs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2"}
    | {"panfs", "smb3", "virtiofs", "wekafs", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.sshfs"}
)


class Home:
    """An island's directory. Its data lies in subdirectories that only its owner can enter."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.state = self.path / "state"
        self.spool = self.path / "spool"
        self.logs = self.path / "logs"
        self.database = self.state / "planning.sqlite"
        self.snapshot = self.state / "island.json"
        self.config_link = self.state / "config.toml"
        self.lease = self.state / "lease"
        self.campaigns_wanted = self.state / "campaigns.wanted"

        # Only the hosts of a cluster have these.
        self.keys = self.state / "keys"
        self.cluster_config = self.state / "charter.json"
        self.view_file = self.state / "view.json"
        self.newest_epoch = self.state / "epoch"
        self.is_system = self.path == Path(os.path.realpath(SYSTEM_HOME))
        self.settings = _SYSTEM_CONFIG if self.is_system else self.path
        self.client_config = self.settings / "client.toml"
        self.public_authority = self.settings / "ca.pem"
        self.config_file = self.settings / "island.toml"

        # A colleague's key lies beside the homes, so that hosts which share $HOME have the same.
        self.seal = self.path.parent / "seal.d"
        self.default_link = self.path.parent / f"{_host()}.shared"

    @classmethod
    def locate(cls) -> Home:
        """Use CCS_HOME, the system's home, or one for each host, since hosts may share $HOME."""
        if named := os.environ.get("CCS_HOME"):
            return cls(named)
        if os.access(SYSTEM_HOME / "state" / "view.json", os.W_OK):
            return cls(SYSTEM_HOME)
        own = cls(_homes() / _host())
        return cls(own.default_link) if own.default_link.exists() else own

    @classmethod
    def for_colleague_of(cls, owner: str) -> Home:
        """Return the home of this user's own agent, on the island that `owner` shares here."""
        return cls(_homes() / f"{_host()}.shared-by-{owner}")

    @classmethod
    def for_a_cluster(cls) -> Home:
        """Return the home for a cluster's host. Root sets a host up for all its users."""
        is_for_all = os.geteuid() == 0 and not os.environ.get("CCS_HOME")
        return cls(SYSTEM_HOME) if is_for_all else cls.locate()

    def prepare(self) -> None:
        """Make the directories, and claim them for this host."""
        if self.is_system:
            make_public(self.path)
        for directory in (self.state, self.spool, self.logs):
            make_private(directory)
        claim = self.state / "host"
        if not claim.exists():
            write_atomically(claim, _host())
        if (owner := claim.read_text().strip()) != _host():
            raise CcsError(
                f"{self.path} holds the island of the host {owner}, and this is {_host()}. "
                f"Work on {owner}, or set CCS_HOME to another directory. "
                f"If the island has moved here for good, delete {claim}."
            )

    def make_room(self) -> None:
        """Keep a reserve on the disk. If the disk is full, give up enough of it for a start.

        Only trying tells whether there is room, since a quota does not show in the free space.
        """
        with suppress(OSError), (self.state / "reserve").open("ab") as reserve:
            size = reserve.tell()
            try:
                os.posix_fallocate(reserve.fileno(), size, _START_BYTES)
            except OSError:
                size = max(size - _START_BYTES, 0)
            else:
                with suppress(OSError):  # The room that is left goes to the island first.
                    os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES + _START_BYTES)
                    size = _RESERVE_BYTES
            reserve.truncate(size)

    @property
    def runtime(self) -> Path:
        """The directory of sockets and locks.

        A user's runtime directory is always below /tmp. The home may be on NFS or too long for a
        socket, TMPDIR differs between logins, and XDG_RUNTIME_DIR and /dev/shm go at logout.
        """
        if self.is_system:
            return make_private(make_public(_SYSTEM_RUNTIME) / "daemons")
        path = os.fsencode(self.path)
        digest = f"{zlib.crc32(path):08x}{zlib.crc32(path[::-1]):08x}"  # hashlib is slow to load.
        return make_private(make_private(Path(f"/tmp/ccs-{os.geteuid()}")) / digest)

    @property
    def identity_socket(self) -> Path:
        """The socket at which this host vouches for its users."""
        runtime = self.runtime
        return (runtime.parent if self.is_system else runtime) / "identity.sock"

    @property
    def contact(self) -> Path:
        return self.runtime / "contact"

    @property
    def agent_problem_file(self) -> Path:
        return self.runtime / "agent-problem"

    def agent_problem(self) -> str | None:
        """Say why a colleague's agent cannot serve its shared island, if it has told."""
        with suppress(FileNotFoundError):
            return self.agent_problem_file.read_text()
        return None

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
        return filesystem_of(self.state, os.fsdecode(mounts)) in _NETWORK_FILESYSTEMS

    def island(self) -> Island:
        """Return the config as it was last loaded, with the hosts that have joined."""
        is_head = self.snapshot.exists() or not self.view_file.exists()
        return _load(self.snapshot, "`ccs restart` writes it anew.") if is_head else self.view()

    def save_island(self, island: Island) -> None:
        write_atomically(self.snapshot, to_json(island))

    def view(self) -> Island:
        """Return the island as the head last described it to this host, without other nodes."""
        return _load(self.view_file, "`ccs agent join` writes it anew.")

    def epoch(self) -> int:
        """Return the epoch of this head's lease, or 0 if the island uses no lease."""
        return self._term()[0]

    def term_is_over(self) -> bool:
        """Whether another head may have taken over."""
        return boot_time() > self._term()[1]

    def save_term(self, epoch: int, until: float) -> None:
        write_atomically(self.runtime / "term", f"{epoch} {until}", durable=False)

    def forget_term(self) -> None:
        (self.runtime / "term").unlink(missing_ok=True)

    def _term(self) -> tuple[int, float]:
        try:
            epoch, until = (self.runtime / "term").read_text().split()
        except FileNotFoundError:
            return 0, float("inf")
        return int(epoch), float(until)


def boot_time() -> float:
    """Read the clock of leases, which cannot be set and runs while the host is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def write_atomically(
    path: Path, text: str | bytes, mode: int | None = None, *, durable: bool = True
) -> None:
    """Replace a file in one step. Without a `mode`, the umask decides its permissions."""
    data = text if isinstance(text, bytes) else text.encode()
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666), "wb"
        ) as file:
            if mode:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(path)
        if durable:
            sync(path.parent)
    except OSError as error:
        draft.unlink(missing_ok=True)
        with suppress(OSError):  # A start saves the same files again, perhaps on a full disk.
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and path.read_bytes() == data:
                return
        raise CcsError(f"{path} cannot be written: {error.strerror}.") from error


def sync(path: Path) -> None:
    """A file's contents, or a directory's names, are on disk when this returns."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_public(directory: Path) -> Path:
    """Create a directory that all users can enter, whatever the umask is."""
    try:
        if not directory.exists():
            directory.mkdir(parents=True, exist_ok=True)
            directory.chmod(0o755)
    except OSError as error:
        raise CcsError(f"The directory {directory} cannot be made: {error.strerror}.") from error
    return directory


def _load(file: Path, remedy: str) -> Island:
    from ccs.model.machine import Island  # Most CLI calls never need it.

    try:
        return from_json(Island, file.read_bytes())
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise CcsError(f"{file} cannot be read ({error}). {remedy}") from error


def filesystem_of(path: Path, mounts: str) -> str:
    """Return the file system type of the deepest, and then latest, mount above `path`."""
    types = {}
    for line in mounts.splitlines():
        _, point, kind, *_ = line.split(" ")
        types[Path(point.replace(r"\040", " "))] = kind
    return next((types[point] for point in (path, *path.parents) if point in types), "")


def _homes() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else "~/.local/state", "ccs")


def _host() -> str:
    return os.uname().nodename


def make_private(directory: Path) -> Path:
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
