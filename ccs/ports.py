"""Chooses the rendezvous port of PyTorch's workers."""

import contextlib
import socket

PORTS = range(20000, 30000)  # These lie below Linux's ephemeral ports.
_MOST_TRIES = 100


def free_port(first: int) -> int:
    """Return a port that is free on this host, searching from `first`, or else `first` itself."""
    for step in range(_MOST_TRIES):
        port = PORTS[(first - PORTS.start + step) % len(PORTS)]
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port
    return first
