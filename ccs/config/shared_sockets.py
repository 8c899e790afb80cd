"""The sockets at which a host's users find a shared island, and its owner's agents.

They are in Linux's abstract namespace, with random names. So nobody can take one's place first,
none is left behind, and the kernel tells whose it is.
"""

import contextlib
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Final

ISLAND: Final = "island"
NODE: Final = "node"
_UCRED = struct.Struct("iII")


def new_address(kind: str) -> str:
    return f"\0ccs-{kind}-{os.urandom(12).hex()}"


def peer_uid(link: socket.socket) -> int:
    _pid, uid, _gid = _UCRED.unpack(
        link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    )
    return int(uid)


def addresses(kind: str) -> set[str]:
    try:
        table = Path("/proc/net/unix").read_bytes()
    except OSError:
        return set()
    names = re.findall(rb" @(ccs-%s-[0-9a-f]{24})$" % kind.encode(), table, re.MULTILINE)
    return {f"\0{name.decode()}" for name in names}


def connect(address: str) -> tuple[socket.socket, int] | None:
    """Return a socket that does not block, and the listener's uid. No listener can delay this."""
    link = socket.socket(socket.AF_UNIX)
    link.setblocking(False)
    try:
        link.connect(address)
    except OSError:
        link.close()
        return None
    return link, peer_uid(link)


def islands() -> Iterator[tuple[socket.socket, str]]:
    """Connect to each shared island in turn, and name its owner."""
    import pwd  # The SDK also runs where this module is missing.

    for link, uid in filter(None, map(connect, addresses(ISLAND))):
        with link:
            owner = None
            with contextlib.suppress(KeyError):
                owner = pwd.getpwuid(uid).pw_name
            if owner:
                yield link, owner


def owners() -> list[str]:
    return sorted({owner for _, owner in islands()}) if addresses(ISLAND) else []
