"""The values that accounting logs have in common. Each parser raises ValueError, with the cause."""

import math
import re
from datetime import UTC, datetime

from ccs.model.time import DAY, HOUR, MINUTE, Instant, Seconds

_LARGEST = 2**53
_CLOCK = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d)(?:\.\d+)?")
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)([kmgtp]?)([bw]?)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]")


def number(text: str) -> int:
    """Parse a number, and round it, since logs have decimals where they should not."""
    try:
        if abs(value := float(text)) < _LARGEST:
            return round(value)
    except ValueError:
        pass
    raise ValueError(f"{text[:40]!r} is not a number")


def duration(text: str) -> Seconds:
    """Parse `[days-][hours:]minutes:seconds`."""
    if not (clock := _CLOCK.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a duration such as 1-02:30:00")
    days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
    return days * DAY + hours * HOUR + minutes * MINUTE + seconds


def instant(text: str) -> Instant:
    """Parse ISO 8601 or Unix time. Only differences matter, so a missing zone is taken as UTC."""
    if text.isdecimal():
        return number(text)
    if not _ISO_DATE.match(text):
        raise ValueError(f"{text[:40]!r} is not a time such as 2027-03-01T14:00:00")
    moment = datetime.fromisoformat(text)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def mebibytes(text: str, bare: str) -> int:
    """Parse `62.50G` or `1993mb`. `bare` is the unit of a number that has none."""
    if not (size := _SIZE.fullmatch(text.lower())):
        raise ValueError(f"{text[:40]!r} is not a size such as 8G")
    unit = size[2] or ("b" if size[3] else bare)
    word = 8 if size[3] == "w" else 1
    return min(math.ceil(float(size[1]) * word * 1024.0 ** ("bkmgtp".index(unit) - 2)), _LARGEST)
