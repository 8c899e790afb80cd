"""Where the managers run, how other hosts reach them, and which hosts have joined."""

from dataclasses import dataclass
from enum import IntEnum

from ccs.model.gpu import Gpu
from ccs.model.time import DAY, Instant, Seconds

DEFAULT_PORT = 7410
LOOPBACK = "127.0.0.1"


class Port(IntEnum):
    """The services of a head, each as an offset from the configured port."""

    CLIENTS = 0
    AGENTS = 1
    JOINING = 2


@dataclass(frozen=True, slots=True)
class Member:
    """A host that has joined, and has not been revoked."""

    name: str
    key: str
    """The fingerprint of the host's public key, which outlasts its certificates."""
    joined: Instant
    is_head: bool = False
    address: str | None = None
    """The address of a standby, which the config need not name."""
    cpus: int = 0
    memory_mib: int = 0
    gpus: tuple[Gpu, ...] = ()
    """The CPUs, memory and GPUs that the host detected. A host without CPUs runs no jobs."""

    @property
    def roles(self) -> list[str]:
        return ["head"] * self.is_head + ["node"] * bool(self.cpus) or ["login"]


@dataclass(frozen=True, slots=True)
class Head:
    addresses: tuple[str, ...] = ()
    """The addresses of the head and its standbys. With none, only Unix sockets are served."""
    database: str | None = None
    """The URL of a PostgreSQL database, in place of SQLite."""
    port: int = DEFAULT_PORT
    listen: str | None = None
    certificate_lifetime: Seconds = 30 * DAY
    members: tuple[Member, ...] = ()
    shared_by: str | None = None
    """The owner, if `ccs up --shared` has opened the island to its hosts' other users."""

    def endpoints(self, port: Port = Port.CLIENTS) -> list[str]:
        return [self.endpoint(address, port) for address in self.addresses]

    def endpoint(self, address: str, port: Port) -> str:
        return f"{f'[{address}]' if ':' in address else address}:{self.port + port}"

    def member(self, name: str) -> Member | None:
        return next((member for member in self.members if member.name == name), None)
