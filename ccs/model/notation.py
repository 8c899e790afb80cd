"""Durations, sizes and counts as people write them."""

import re
from collections.abc import Iterable
from datetime import datetime

from ccs.model.errors import InvalidInput
from ccs.model.time import DAY, HOUR, MINUTE, Seconds

_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"
_UNITS = {
    name: seconds
    for seconds, names in (
        (1, "s sec secs second seconds"),
        (MINUTE, "m min mins minute minutes"),
        (HOUR, "h hr hrs hour hours"),
        (DAY, "d day days"),
        (7 * DAY, "w week weeks"),
    )
    for name in names.split()
}
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]\d):([0-5]\d)", re.ASCII)
_SIZE = re.compile(rf"({_NUMBER})\s*([kmgtp])(?:i?b)?", re.ASCII)
_SIZE_UNITS = "kmgtp"


def parse_duration(text: str) -> Seconds:
    """Read `45s`, `1h30m`, `2d`, `1:30:00` or `2-00:00:00`."""
    plain = text.strip().lower()
    if clock := _CLOCK.fullmatch(plain):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return days * DAY + hours * HOUR + minutes * MINUTE + seconds
    if re.fullmatch(_NUMBER, plain, re.ASCII):
        raise InvalidInput(f"The duration {quoted(text)} is ambiguous: write {plain}s or {plain}m.")
    if short := re.fullmatch(r"(\d{1,9}):(\d\d)", plain):
        large, small = int(short[1]), int(short[2])
        raise InvalidInput(
            f"The duration {quoted(text)} is ambiguous: write {large}h{small}m or {large}m{small}s."
        )
    parts = _PART.findall(plain)
    if not parts or _PART.sub("", plain) or any(unit not in _UNITS for _, unit in parts):
        raise InvalidInput(
            f"{quoted(text)} is not a duration. Write 45s, 90m, 1h30m, 2d or 1:30:00."
        )
    return -(-sum(_billionths(number) * _UNITS[unit] for number, unit in parts) // 10**9)


def _billionths(number: str) -> int:
    """Parse a decimal exactly. A float would round, and `fractions` is slow to load."""
    whole, _, part = number.partition(".")
    return int(whole + part.ljust(9, "0"))


def format_duration(seconds: Seconds) -> str:
    """Format a duration exactly, in the form that `parse_duration` reads."""
    parts = []
    for unit, length in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", 1)):
        number, seconds = divmod(seconds, length)
        if number:
            parts.append(f"{number}{unit}")
    return "".join(parts) or "0s"


def round_limits(below: Seconds) -> list[Seconds]:
    """List the time limits under `below` that people would choose, the shortest first."""
    steps = (1, 2, 3, 5, 10, 15, 20, 30, 45)
    minutes, hours = (*steps, 60, 90), (2, 3, 4, 6, 8, 12, *range(18, below // HOUR + 1, 6))
    limits = (*steps, *(it * MINUTE for it in minutes), *(it * HOUR for it in hours))
    return [limit for limit in limits if limit < below]


def parse_size(text: str) -> int:
    """Read `512M`, `8G`, `8GB` or `8GiB` into MiB. Every spelling means powers of 1024."""
    plain = text.strip().lower()
    if size := _SIZE.fullmatch(plain):
        kib = _billionths(size[1]) << 10 * _SIZE_UNITS.index(size[2])
        return -(-kib // (1024 * 10**9))
    if re.fullmatch(_NUMBER, plain, re.ASCII):
        raise InvalidInput(f"The size {quoted(text)} needs a unit: write {plain}M or {plain}G.")
    raise InvalidInput(f"{quoted(text)} is not a size. Write 512M, 8G or 1.5T.")


def format_size(mib: int) -> str:
    """Format a size, rounded down so that asking for what is shown never asks too much."""
    for unit, length in (("T", 1024**2), ("G", 1024)):
        if mib >= length:
            whole, tenth = divmod(mib * 10 // length, 10)
            return f"{whole}.{tenth}{unit}" if tenth else f"{whole}{unit}"
    return f"{mib}M"


def within_calendar(moment: datetime) -> datetime:
    """Refuse years that could not be shown in every time zone with any duration added."""
    if not 1970 <= moment.year <= 9000:
        raise InvalidInput(f"The year {moment.year} is out of range. Write one from 1970 to 9000.")
    return moment


def quoted(text: str) -> str:
    """Quote a user's input for a message, on one line and cut short."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], most: int = 5) -> str:
    """Join items as `1, 2 and 3`, and cut a long list short with `and 7 more`."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def gpus_in_words(gpus: float) -> str:
    return count(int(gpus), "GPU") if gpus == int(gpus) else f"{gpus:g} GPU"
