"""Whose process is at the other end of a connection on loopback."""

import ipaddress
import os
import struct
import sys
from typing import Any

_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


def is_own(peer: tuple[Any, ...] | None, here: tuple[Any, ...]) -> bool:
    """Whether it is this user's, or root's. Only Linux can tell; elsewhere the key must do."""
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
