"""Points in time as people write them.

dateparser reads more forms, but takes longer to import than a whole call of ccs, and it guesses.
"""

import os
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from ccs.model.errors import InvalidInput
from ccs.model.notation import parse_duration, quoted, within_calendar

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
_FROM_NOW = re.compile(r"(?:now ?\+|\+|in )(.+)")
_WITH_ZONE = re.compile(
    r"\d{4}-\d\d-\d\d[t ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(z|[+-]\d\d(:?[0-5]\d)?)", re.ASCII
)
_LOCAL = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d|[a-z]+)?(?:t| at | )?"
    r"(?:(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?)? ?(?P<half>[ap]m)?)?",
    re.ASCII,
)


def parse_time(text: str, now: datetime | None = None, zone: tzinfo | None = None) -> datetime:
    """Read RFC 3339, `2027-03-01 14:00`, `14:00`, `tomorrow 9am`, `fri 8:30`, `+20m` or `now`.

    A time without an offset is local or in `zone`, and one without a date is the next such time.
    """
    now = (now or datetime.now(UTC)).replace(microsecond=0)
    plain = " ".join(text.lower().replace("noon", "12pm").split())
    if plain == "now":
        return now
    try:
        if later := _FROM_NOW.fullmatch(plain):
            length = timedelta(seconds=parse_duration(later[1]))
            return within_calendar(now.astimezone(UTC) + length)
        if _WITH_ZONE.fullmatch(plain):
            return within_calendar(datetime.fromisoformat(plain.upper()))
        if plain and (local := _LOCAL.fullmatch(plain)):
            wall = _next(local["day"], _clock(local), now.astimezone(zone))
            return localise(within_calendar(wall), zone)
    except InvalidInput:
        raise
    except (ValueError, OverflowError):
        pass
    raise InvalidInput(
        f"{quoted(text)} is not a time. "
        "Write 14:00, 'tomorrow 9am', '2027-03-01 14:00', +20m or now."
    )


def parse_zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo  # Few calls need it.

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(
            f"{quoted(name)} is not a time zone. Write Europe/Berlin or UTC."
        ) from None


def local_zone_name() -> str:
    """Return the zone's name, such as Europe/Berlin. An offset would not say when clocks change."""
    source = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if not source or (source.startswith("/") and not os.path.exists(source)):
        return "UTC"
    if os.path.islink(source):
        source = os.readlink(source)
    name = source.rpartition("zoneinfo/")[2]
    try:
        parse_zone(name)
    except InvalidInput:
        raise InvalidInput("The local time zone has no name. Give --zone Europe/Berlin.") from None
    return name


def localise(wall: datetime, zone: tzinfo | None = None) -> datetime:
    """The one instant at which the clocks here, or in `zone`, show `wall`."""
    readings = (wall.replace(fold=fold, tzinfo=zone).timestamp() for fold in (0, 1))
    first, second = (
        datetime.fromtimestamp(reading, UTC).astimezone(zone) for reading in sorted(readings)
    )
    if first.timestamp() == second.timestamp():
        return first
    shown = f"{wall:%H:%M} on {wall:%Y-%m-%d}"
    choices = f"Write {first.isoformat()} or {second.isoformat()}."
    if first.replace(tzinfo=None) == wall:
        raise InvalidInput(f"{shown} is ambiguous: a clock change repeats it. {choices}")
    raise InvalidInput(f"{shown} does not exist: a clock change skips it. {choices}")


def _clock(match: re.Match[str]) -> time:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    elif match["hour"] and not match["minute"]:
        raise ValueError("a bare number")
    return time(hour, minute, second)


def _next(day: str | None, clock: time, now: datetime) -> datetime:
    if day and day[0].isdigit():
        return datetime.combine(date.fromisoformat(day), clock)
    wall_now = now.replace(tzinfo=None)
    today = datetime.combine(wall_now.date(), clock)
    if day is None:
        return today + timedelta(days=today < wall_now)
    if day in _DAYS_AHEAD:
        return today + timedelta(days=_DAYS_AHEAD[day])
    (weekday,) = (number for number, name in enumerate(_WEEKDAYS) if day in (name, name[:3]))
    this_week = today + timedelta(days=(weekday - today.weekday()) % 7)
    return this_week + timedelta(weeks=this_week < wall_now)
