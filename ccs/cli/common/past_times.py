"""Times for the commands that look back."""

import re
from datetime import UTC, datetime, timedelta

from ccs.cli.common.options import Parsed
from ccs.model.errors import InvalidInput
from ccs.model.notation import parse_duration, quoted, within_calendar
from ccs.parsing.times import parse_time


def parse_past(text: str, now: datetime | None = None) -> datetime:
    """`7d` is that long ago, `2027-03` a month's first day, and `14:00` or `fri` the last such."""
    now, plain = now or datetime.now(UTC), text.strip().lower()
    try:
        if re.fullmatch(r"([0-9]+[wdhms])+", plain):
            return within_calendar(now - timedelta(seconds=parse_duration(plain)))
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}", plain):
            plain += "-01"
        if plain.startswith("yesterday"):
            return parse_time(plain.replace("yesterday", "today"), now - timedelta(days=1))
        if re.match(r"mon|tue|wed|thu|fri|sat|sun", plain):
            return parse_time(plain, now - timedelta(weeks=1))
        is_clock = re.match(r"[0-9]{1,2}(:| ?[ap]m)|noon", plain)
        return parse_time(plain, now - timedelta(days=bool(is_clock)))
    except (InvalidInput, OverflowError):
        raise InvalidInput(
            f"{quoted(text)} is not a time. "
            "Write 7d, yesterday, 14:00, 2027-03 or '2027-03-01 14:00'."
        ) from None


PAST = Parsed("time", parse_past)
