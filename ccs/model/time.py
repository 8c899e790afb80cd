"""Instants and durations, in whole seconds."""

from datetime import UTC, datetime
from typing import Final, TypeAlias

Instant: TypeAlias = int
Seconds: TypeAlias = int

MINUTE: Final = 60
HOUR: Final = 60 * MINUTE
DAY: Final = 24 * HOUR
YEAR: Final = 365 * DAY

FOREVER: Final = 2**60
"""Later than every real instant, with room left to add durations in 64 bits."""


def stamp(instant: Instant) -> str:
    """RFC 3339 in UTC. Messages carry times in this form, so a client can show them as local."""
    return datetime.fromtimestamp(instant, UTC).isoformat().replace("+00:00", "Z")
