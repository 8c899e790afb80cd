"""Ids, arrays, ranges, GPUs, named counts and signals as people write them."""

import math
import re
from signal import NSIG, Signals
from typing import NamedTuple

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_ARRAY_SIZE, MAX_DURATION
from ccs.model.notation import parse_duration, quoted
from ccs.model.terms import Array, Prefer
from ccs.model.time import DAY, Seconds

_ID = re.compile(r"(\d{1,18})(?:_(\d{1,18}))?", re.ASCII)
_INDICES = re.compile(r"(\d{1,18})(?: *- *(\d{1,18})(?: *: *([1-9]\d{0,17}))?)?", re.ASCII)
_ARRAY = re.compile(r"([^%]*)(?:% *(\d{1,9}))?", re.ASCII)
_COUNT = re.compile(r"[-+]?\d{1,18}", re.ASCII)
_RANGE = re.compile(
    r"(?:(\d{1,18})(?:-|\.\.)(?:(\d{1,18})|max)|max)(?::(?:([1-9]\d{0,8})|(pow2)))?", re.ASCII
)
_DECIMAL = re.compile(r"(?=.*\d)\d{0,9}[.,]\d{0,20}", re.ASCII)
_PERIODS = {"day": "1d", "week": "1w"}


class Width(NamedTuple):
    """One number, or a range. Without `most` it goes up to as many as there are."""

    least: int
    most: int | None
    step: int = 1
    powers_of_two: bool = False

    @property
    def is_range(self) -> bool:
        return self.most != self.least


class Target(NamedTuple):
    id: int
    array_index: int | None


def parse_id(text: str) -> Target:
    """Read `7`, or `7_42` for one element of an array."""
    if match := _ID.fullmatch(text.strip()):
        return Target(int(match[1]), int(match[2]) if match[2] else None)
    raise InvalidInput(
        f"{quoted(text)} is not an id. Write 7, or 7_42 for one element of an array."
    )


def parse_count(text: str) -> int:
    if _COUNT.fullmatch(text := text.strip()):
        return int(text)
    if span := _RANGE.fullmatch(text):
        raise InvalidInput(
            f"{quoted(text)} is a range, and one number is needed, such as {span[1] or 1}."
        )
    raise InvalidInput(f"{quoted(text)} is not a whole number.")


def parse_width(text: str) -> Width:
    """Read `4`, `2-8`, `2-max`, `max`, `2-8:2` (every second) or `2-64:pow2`."""
    if _COUNT.fullmatch(text := text.strip()):
        return Width(int(text), int(text))
    span = _RANGE.fullmatch(text.lower())
    if not span:
        raise InvalidInput(
            f"{quoted(text)} is not a number or a range. Write 4, 2-8, 2-max, 2-8:2 or 2-64:pow2."
        )
    least, most = int(span[1] or 1), int(span[2]) if span[2] else None
    if most is not None and most < least:
        raise InvalidInput(f"The range {text} runs backwards. Write {most}-{least}.")
    return Width(least, most, int(span[3] or 1), bool(span[4]))


def parse_durations(text: str) -> Seconds | tuple[Seconds, Seconds]:
    """Read `2h`, or `1h..8h` for the shortest and the longest that are of use."""
    if dashed := re.fullmatch(r"(\w{1,30}[a-z])-(\d\w{1,30})", text):
        raise InvalidInput(f"A range of durations has two dots. Write {dashed[1]}..{dashed[2]}.")
    shortest, dots, longest = text.partition("..")
    return (parse_duration(shortest), parse_duration(longest)) if dots else parse_duration(text)


def split_gpus(text: str) -> tuple[str | None, str]:
    """Split `a100:2-8:2` into its model, if it has one, and its number or range."""
    if _COUNT.fullmatch(text) or _RANGE.fullmatch(text) or _DECIMAL.fullmatch(text):
        # A model may be a number too, as in 4090:2. No range matches that.
        return None, text
    model, _, number = text.partition(":")
    if not number:
        raise InvalidInput(f"{quoted(text)} has no count. Write 2, or {model[:80]}:2 for a model.")
    return model or None, number


def parse_gpus(text: str) -> Width | float:
    """Read a width, or a part of one GPU such as `0.25`."""
    if not _DECIMAL.fullmatch(text := text.strip()):
        return parse_width(text)
    number = float(text.replace(",", "."))
    if number.is_integer():
        return Width(int(number), int(number))
    if not 0.001 <= number <= 0.999:
        raise InvalidInput(
            f"{quoted(text)} is neither whole GPUs nor a part of one. "
            "Write a whole number, or a part from 0.001 to 0.999."
        )
    return math.floor(round(number * 1000, 6)) / 1000  # Three jobs of 0.3333 must fit.


def parse_prefer(text: str) -> Prefer:
    if text not in tuple(Prefer):
        raise InvalidInput(f"{quoted(text)} is not a preference. Write soonest, largest or finish.")
    return Prefer(text)


def parse_fraction(text: str) -> float:
    """Read `0.9` or `90%`."""
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+)(%?)", text.strip(), re.ASCII):
        return float(match[1]) / (100 if match[2] else 1)
    raise InvalidInput(f"{quoted(text)} is not a fraction. Write 0.9 or 90%.")


def parse_counts(text: str, of: str) -> dict[str, int]:
    """Read `matlab` or `matlab:2,ansys:4`. `of` is "licence" or "resource"."""
    counts: dict[str, int] = {}
    for each in text.replace(",", " ").split():
        name, colon, number = each.partition(":")
        if not name or (colon and not _COUNT.fullmatch(number)):
            example = "matlab:2" if of == "licence" else "scratch:100, with no unit"
            raise InvalidInput(f"{quoted(each)} is not a {of}. Write NAME:N, such as {example}.")
        counts[name] = counts.get(name, 0) + int(number or 1)
    return counts


def parse_signal(text: str) -> int:
    if text.isdecimal() and len(text) < 4 and 0 < int(text) < NSIG:
        return int(text)
    try:
        return Signals["SIG" + text.upper().removeprefix("SIG")]
    except KeyError:
        raise InvalidInput(
            f"{quoted(text)} is not a signal. Write USR1, TERM or a number."
        ) from None


def parse_warning(text: str) -> tuple[int | None, Seconds | None]:
    """Read `USR2`, `USR2@5m` or `@5m` into a signal, and how long before the limit it comes."""
    signal, at, notice = text.partition("@")
    number = None if at and not signal else parse_signal(signal)
    return number, parse_duration(notice) if at else None


def parse_period(text: str) -> int:
    """Read `day`, `week`, `3d` or `2w` into days."""
    try:
        period = parse_duration(_PERIODS.get(text.lower(), text))
    except InvalidInput:
        period = 0
    if period % DAY or not 0 < period <= MAX_DURATION:
        raise InvalidInput(f"{quoted(text)} is not a period of whole days. Write day, week or 3d.")
    return period // DAY


def parse_array(text: str) -> Array:
    """Read `1-100`, `0,5,9` or `0-99:10` (every tenth), with `%10` for at most ten at once."""
    whole = _ARRAY.fullmatch(text.strip())
    parts = [_INDICES.fullmatch(part.strip()) for part in whole[1].split(",")] if whole else []
    if not whole or not all(parts):
        raise InvalidInput(
            f"{quoted(text)} is not an array. Write 1-100, 1,3,5, 0-99:10 or 1-100%10."
        )
    indices: list[int] = []
    for part in filter(None, parts):
        first, last, step = int(part[1]), int(part[2] or part[1]), int(part[3] or 1)
        if first > last:
            raise InvalidInput(f"The range {part[0]} runs backwards. Write {last}-{first}.")
        indices += range(first, last + 1, step)[: MAX_ARRAY_SIZE + 1 - len(indices)]
    return Array(tuple(indices), int(whole[2]) if whole[2] else None)
