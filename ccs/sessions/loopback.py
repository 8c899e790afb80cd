"""Listens on loopback, which all users of the host can reach, and admits only our own user."""

import errno
import ipaddress
import os
import socket
import struct
import sys
from typing import Any

ADDRESSES = ("127.0.0.1", "::1")

_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


def listen(port: int) -> list[socket.socket]:
    """Listen on both loopback addresses. For `localhost`, browsers and `ssh -L` try ::1 first, and
    another user who listened there would be handed the keys."""
    ipv4, ipv6 = ADDRESSES
    while True:
        first = socket.create_server((ipv4, port))
        try:
            address = (ipv6, first.getsockname()[1])
            return [first, socket.create_server(address, family=socket.AF_INET6)]
        except OSError as error:
            if error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                return [first]
            first.close()
            if port or error.errno != errno.EADDRINUSE:
                raise


def is_own(peer: tuple[Any, ...] | None, here: tuple[Any, ...]) -> bool:
    """Whether the peer is our user or root. Only Linux can tell; elsewhere the key must do."""
    if sys.platform != "linux":
        return True
    if peer is None:
        return False
    ends = set(zip(_spellings(peer), _spellings(here), strict=True))
    for table in filter(os.path.exists, _TABLES):
        with open(table) as rows:
            for row in map(str.split, rows):
                if (row[1], row[2]) in ends and row[9] != "0":  # A closed socket shows as root's.
                    return int(row[7]) in (0, os.geteuid())
    return False


def _spellings(address: tuple[Any, ...]) -> list[str]:
    packed = ipaddress.ip_address(address[0]).packed
    return [
        "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", each)) + f":{address[1]:04X}"
        for each in ([packed, _IPV4_IN_IPV6 + packed] if len(packed) == 4 else [packed])
    ]
