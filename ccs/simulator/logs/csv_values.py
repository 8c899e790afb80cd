"""The values in a CSV's cells, with their units. A parser raises ValueError, with the cause."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Final, NamedTuple

from ccs.model.time import DAY, HOUR, MINUTE
from ccs.simulator.logs import fields

_LARGEST: Final = 2**53
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:[,'\s]\d{3})+(?:[.,]\d+)?|(?:\.\d{3})+(?:\.\d{3}|,\d+))")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_AFTER_THE_YEAR_6000: Final = 2**37


class NeedsUnit(ValueError):
    """The cell may be right, but it cannot be read without its column's unit or format."""

    def __init__(self, cause: str, example: str) -> None:
        super().__init__(cause)
        self.example = example


class Quantity(NamedTuple):
    """A kind of value, which is read in seconds, MiB or whole things."""

    units: Mapping[str, float]
    parse: Callable[[str, str], float]
    """Takes a cell and its column's unit, which is empty if it has none."""


_SECONDS: Final = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hours"), HOUR),
    **dict.fromkeys(("d", "days"), DAY),
    "ms": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
}
_MEBIBYTES: Final = {
    **dict.fromkeys(("b", "bytes"), 1024.0**-2),
    **{
        prefix + rest: 1024.0**power
        for power, prefix in enumerate("kmgt", -1)
        for rest in ("ib", "b", "")
    },
}
_WHOLES: Final = {"milli": 1e-3, "percent": 1e-2}


def _decimal(text: str) -> float:
    if _GROUPED.fullmatch(text):
        raise ValueError(f"{text[:40]!r} may have separators of thousands, which must be left out")
    try:
        return float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None


def _scaled(text: str, factor: float) -> float:
    """Rounding keeps 3000 thousandths from becoming a hair more than 3."""
    if not abs(value := _decimal(text) * factor) < _LARGEST:
        raise ValueError(f"{text[:40]!r} is not a number, or too large")
    return round(value, 6)


def _duration(text: str, unit: str) -> float:
    if text.count(":") == 1 and unit not in ("min", "h"):
        raise NeedsUnit(f"{text[:40]!r} may begin with hours (h) or with minutes (min)", "h")
    if text.count(":") == 1:
        return fields.duration(f"{text}:00" if unit == "h" else text)
    if ":" in text:  # Python and pandas write `2 days, 1:00:00`.
        return fields.duration(re.sub(r" days?,? ", "-", text))
    return _scaled(text, _SECONDS.get(unit, 1))


def _instant(text: str, unit: str) -> float:
    if "%" in unit:
        try:
            moment = datetime.strptime(text, unit)
        except (ValueError, re.error):
            raise ValueError(f"{text[:40]!r} does not have the format {unit}") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d", text):
        try:
            return fields.instant(text.removesuffix(" UTC"))
        except ValueError:
            raise ValueError(f"{text[:40]!r} is not a time such as 2027-03-01T14:00:00") from None
    if re.search(r"\d[-/:]\w|\d\.\d+\.\d{4}", text):
        raise NeedsUnit(f"{text[:40]!r} is neither ISO 8601 nor a number", "%d/%m/%Y %H:%M:%S")
    if not unit and _decimal(text) >= _AFTER_THE_YEAR_6000:
        raise NeedsUnit(f"{text[:40]!r} is too large for a time in seconds", "ms")
    return _scaled(text, _SECONDS.get(unit, 1))


def _memory(text: str, unit: str) -> float:
    if size := re.fullmatch(r"([\d.,]+) ?([a-z]+)", text.lower()):
        text, unit = size[1], size[2].removesuffix("i")
        if unit not in _MEBIBYTES:
            raise ValueError(f"{size[0][:40]!r} is not a size such as 8G")
    elif not unit and _decimal(text):
        raise NeedsUnit(f"{text[:40]!r} has no unit", "MiB")
    return _scaled(text, _MEBIBYTES.get(unit, 1))


def _amount(text: str, unit: str) -> float:
    if re.fullmatch(r"\d+m", text):  # Kubernetes writes half a CPU as 500m.
        text, unit = text[:-1], "milli"
    return _scaled(text, _WHOLES.get(unit, 1))


INSTANT: Final = Quantity(_SECONDS, _instant)
DURATION: Final = Quantity(_SECONDS, _duration)
MEMORY: Final = Quantity(_MEBIBYTES, _memory)
AMOUNT: Final = Quantity(_WHOLES, _amount)
