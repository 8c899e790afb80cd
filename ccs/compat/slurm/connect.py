"""Connects Slurm's commands to an island."""

import os
from typing import Any

import ccs
from ccs.compat.slurm.console import notice
from ccs.model.errors import InvalidInput
from ccs.model.time import HOUR
from ccs.parsing.slurm.getopt import Given


def connect(given: Given, *, start: bool = False) -> "ccs.Client":
    """Open a client. With `start`, start a personal island if need be, as `ccs submit` does."""
    client = _client(given)
    if start and client.ensure_island():
        notice("started a personal island on this machine. `ccs down` stops it.")
    return client


def connect_for_long(given: Given, *, start: bool) -> "ccs.Client":
    """Open a client that waits out restarts. With `start`, the island must first answer now."""
    if start:
        with connect(given, start=True) as client:
            client.island()
    return _client(given, timeout=HOUR, patient=True)


def _client(given: Given, **patience: Any) -> "ccs.Client":
    """Connect to the island that --clusters names: a configured one, or the default's own name."""
    name = given.get("clusters") or os.environ.get("SLURM_CLUSTERS", "")
    if name in ("", "all"):
        return ccs.Client(**patience)
    if "," in name:
        raise InvalidInput("--clusters cannot be honoured with several names. Give one island.")
    try:
        return ccs.Client(name, **patience)
    except InvalidInput:
        client = ccs.Client(**patience)
        if client.island().name != name:
            raise
        return client
