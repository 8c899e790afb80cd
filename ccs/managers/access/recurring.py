"""Computes the starts of a recurring reservation, so that the planner needs no time zones."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from ccs.model.errors import InvalidInput
from ccs.model.limits import HORIZON
from ccs.model.notation import format_duration
from ccs.model.time import DAY, Instant
from ccs.rpc.v1.request_pb2 import Series

_MOST_REPEATS = 1_000


def starts_of(series: Series, first: Instant) -> list[Instant]:
    """Return the starts, each at the same local time as the first.

    A time that a clock change skips moves forward. A time that occurs twice means the first.
    """
    days, count = series.every_days, series.count
    if days < 1 or not 1 <= count <= _MOST_REPEATS:
        raise InvalidInput(
            f"A reservation recurs every 1 or more days, from 1 to {_MOST_REPEATS:,} times."
        )
    local = datetime.fromtimestamp(first, _zone(series.zone))
    if days * (count - 1) * DAY > HORIZON or local.year > 9000:
        raise InvalidInput(
            f"The series reaches more than {format_duration(HORIZON)} ahead. Make it shorter."
        )
    return [first, *(int((local + timedelta(days * n)).timestamp()) for n in range(1, count))]


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(
            f"The island knows no time zone {name[:80]!r}. Name one such as Europe/Berlin or UTC."
        ) from None
