"""A job that counts as ended, although nodes that are cut off may still run it."""

from typing import NamedTuple

from ccs.model.time import Instant


class Survivor(NamedTuple):
    id: int
    array_id: int | None
    nodes: frozenset[str]
    until: Instant
    """When the job's shepherds will have ended it, or FOREVER if it has no time limit."""
