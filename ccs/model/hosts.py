"""Host ranges such as `n[01-16],gpu[1,3]`.

ClusterShell reads these too, but as sets and without a bound on their size. Here the order
defines which nodes are adjacent.
"""

import itertools
import math
import re
from collections.abc import Iterable

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_HOSTS

_PATTERN = re.compile(r"(?:[\w.-]|\[[^][]*\]){1,255}", re.ASCII)
_SEPARATOR = re.compile(r"[,\s]+(?![^][]*\])")
_RANGE = re.compile(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", re.ASCII)
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.ASCII)
_TOO_MANY = f"A host range may name at most {MAX_HOSTS:,} hosts."


def expand_hosts(text: str) -> list[str]:
    """The names, in the order written."""
    names: list[str] = []
    for pattern in _SEPARATOR.split(text.strip().strip(",")):
        if not _PATTERN.fullmatch(pattern):
            raise InvalidInput(f"{text[:80]!r} is not a list of hosts. Write n1,n2 or n[1-4].")
        pieces = [
            _numbers(piece) if position % 2 else [piece]
            for position, piece in enumerate(re.split(r"[][]", pattern))
        ]
        if len(names) + math.prod(map(len, pieces)) > MAX_HOSTS:
            raise InvalidInput(_TOO_MANY)
        names += map("".join, itertools.product(*pieces))
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            raise InvalidInput(f"{ranges[:80]!r} is not a range of numbers. Write [1-4] or [1,3].")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise InvalidInput(f"The range [{part}] runs backwards. Write [{last}-{first}].")
        if len(numbers) + last - first >= MAX_HOSTS:
            raise InvalidInput(_TOO_MANY)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def fold_hosts(names: Iterable[str]) -> str:
    """The short form, which `expand_hosts` reads back as the same set of names."""
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in dict.fromkeys(names):
        if match := _LAST_NUMBER.fullmatch(name):
            groups.setdefault((match[1], match[3]), []).append(match[2])
        else:
            groups[name, None] = []
    return ",".join(
        f"{prefix}{_fold_numbers(numbers)}{suffix or ''}"
        for (prefix, suffix), numbers in groups.items()
    )


def _fold_numbers(numbers: list[str]) -> str:
    if len(numbers) < 2:
        return "".join(numbers)
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return "[" + ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs) + "]"
