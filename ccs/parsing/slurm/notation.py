"""Durations, times, sizes and lists as Slurm reads and prints them."""

import itertools
import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta

from ccs.model.errors import InvalidInput
from ccs.model.notation import parse_size as parse_size_with_unit
from ccs.model.notation import quoted, within_calendar
from ccs.model.time import DAY, HOUR, MINUTE, Seconds
from ccs.parsing.times import parse_time

_DURATION = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)(?:([kmgt])i?b?)?", re.ASCII)
_OFFSET = re.compile(r"now ?([-+]) ?(\d{1,9}) ?([a-z]*)", re.ASCII)
_DAY = re.compile(
    r"(?P<whole>\d{4}-\d\d-\d\d|today|tomorrow)|(?!\d\d?(?::| ?[ap]m))"
    r"(?P<month>\d\d?)[/.]?(?P<day>\d\d?)(?:[/.]?(?P<year>\d\d))?",
    re.ASCII,
)
_UNITS = {"seconds": 1, "minutes": MINUTE, "hours": HOUR, "days": DAY, "weeks": 7 * DAY}
_TIMES_OF_DAY = {"midnight": "00:00", "elevenses": "11:00", "fika": "15:00", "teatime": "16:00"}
_SIZE_UNITS = "KMGTP"


def parse_duration(text: str) -> Seconds | None:
    """Parse a time limit; None is no limit. Round up to minutes, as scripts expect of Slurm."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    match = _DURATION.fullmatch(text.strip())
    if not match:
        raise InvalidInput(
            f"{quoted(text)} is not a time limit. Write minutes, H:MM:SS or D-HH:MM:SS."
        )
    days, *clock = match.groups()
    units = (HOUR, MINUTE, 1) if days or clock[-1] else (MINUTE, 1, 0)
    seconds = sum(int(part or 0) * unit for part, unit in zip(clock, units, strict=True))
    return -(-(int(days or 0) * DAY + seconds) // MINUTE) * MINUTE or None


def parse_size(text: str) -> int:
    """Parse a size into MiB. A bare number also counts MiB."""
    if match := _SIZE.fullmatch(text.strip().lower()):
        return parse_size_with_unit(match[1] + (match[2] or "m"))
    raise InvalidInput(f"{quoted(text)} is not a size. Write 4000, 500M or 4G.")


def parse_number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"\d{1,9}", text := text.strip(), re.ASCII) or int(text) < least:
        raise InvalidInput(f"{quoted(text)} is not a number of {least} or more.")
    return int(text)


def parse_instant(text: str, *, past: bool = False, now: datetime | None = None) -> datetime:
    """Parse a time. One without a date is the next such time, or with `past`, today's."""
    plain, now = " ".join(text.lower().split()), now or datetime.now(UTC).replace(microsecond=0)
    try:
        if unix := re.fullmatch(r"uts(\d{7,11})", plain, re.ASCII):
            return datetime.fromtimestamp(int(unix[1]), UTC)
        if offset := _OFFSET.fullmatch(plain):
            for name, unit in _UNITS.items():
                if name.startswith(offset[3] or "s"):
                    length = timedelta(seconds=int(offset[1] + offset[2]) * unit)
                    return within_calendar(now + length)
        for name, clock in _TIMES_OF_DAY.items():
            plain = plain.replace(name, clock)
        plain = re.sub(r"^(.+) (today|tomorrow)$", r"\2 \1", plain)
        if day := _DAY.match(plain):
            return _on_day(day, plain[day.end() :].lstrip("-t "), now, past)
        return parse_time(plain, midnight(now) if past and plain != "now" else now)
    except (InvalidInput, OverflowError) as error:
        if "clock change" in str(error):
            raise
        raise InvalidInput(
            f"{quoted(text)} is not a time. Write 16:00, now+1hour or 2027-03-01T14:00:00."
        ) from None


def _on_day(day: re.Match[str], clock: str, now: datetime, past: bool) -> datetime:
    if day["whole"]:
        return parse_time(f"{day['whole']} {clock}", now)
    here, month, rest = now.astimezone(), int(day["month"]), f"{day['day']:0>2} {clock}"
    if day["year"]:
        return parse_time(f"20{day['year']}-{month:02}-{rest}", now)
    moment = parse_time(f"{here.year - (past and month > here.month)}-{month:02}-{rest}", now)
    return moment if past or moment > now else parse_time(f"{here.year + 1}-{month:02}-{rest}", now)


def midnight(now: datetime) -> datetime:
    """Return the local midnight at which today began."""
    return datetime.combine(now.astimezone().date(), time()).astimezone()


def format_duration(length: timedelta, *, full: bool = False) -> str:
    """`5:00` or `1-02:00:00`; in `full`, never shorter than `00:05:00`."""
    days, seconds = divmod(max(int(length.total_seconds()), 0), DAY)
    hours, minutes, seconds = seconds // HOUR, seconds % HOUR // MINUTE, seconds % MINUTE
    if days or full:
        return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:{seconds:02}"
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def format_instant(instant: datetime | None, unknown: str = "N/A") -> str:
    form = os.environ.get("SLURM_TIME_FORMAT", "")  # Besides, Slurm has "standard" and "relative".
    form = form if "%" in form and form.isprintable() else "%Y-%m-%dT%H:%M:%S"
    return unknown if instant is None else instant.astimezone().strftime(form)


def format_size(mib: int, unit: str | None = None) -> str:
    """Format a size in `unit`, or else in the largest unit that divides it."""
    if unit is None:
        unit = next((u for u in "TG" if mib and not mib % 1024 ** (_SIZE_UNITS.index(u) - 1)), "M")
    number = mib / 1024 ** (_SIZE_UNITS.index(unit) - 1)
    return f"{number:.0f}{unit}" if number == int(number) else f"{number:.2f}{unit}"


def format_counts(counts: Iterable[int]) -> str:
    """Format one count for each node, as in `4(x2),1`."""
    runs = ((count, len(list(run))) for count, run in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def format_indices(indices: Iterable[int]) -> str:
    """`1-5,9`, or `1-9:2` if all keep one step."""
    numbers = sorted(indices)
    steps = {later - earlier for earlier, later in itertools.pairwise(numbers)}
    if len(numbers) > 2 and len(steps) == 1 and steps != {1}:
        return f"{numbers[0]}-{numbers[-1]}:{steps.pop()}"
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in groups)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
