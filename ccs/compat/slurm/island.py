"""The island that a command talks to."""

import os
from typing import Any

import ccs
from ccs.compat.slurm.arguments import Given
from ccs.compat.slurm.console import notice
from ccs.model.errors import InvalidInput
from ccs.model.time import HOUR


def connect(given: Given, *, start: bool = False) -> "ccs.Client":
    """With `start`, a personal island is started if need be, as by `ccs submit`."""
    client = _client(given)
    if start and client.ensure_island():
        notice("started a personal island on this machine. `ccs down` stops it.")
    return client


def connect_for_long(given: Given, *, start: bool) -> "ccs.Client":
    """For work that goes on while the island restarts. To `start` any, it must answer now."""
    if start:
        with connect(given, start=True) as client:
            client.island()
    return _client(given, timeout=HOUR, patient=True)


def _client(given: Given, **patience: Any) -> "ccs.Client":
    """--clusters names an island of the client's config, or else the usual one by its own name."""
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
