"""Host ranges such as `n[01-16],gpu[1,3]`.

ClusterShell reads these too, but as sets and without a bound on their size. Here the order
defines which nodes are adjacent.
"""

import itertools
import re
from collections.abc import Iterable

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_HOSTS
from ccs.model.notation import quoted

_ITEM = re.compile(r"(?:[^\s,[]|\[[^]]*\]?)+")
_PATTERN = re.compile(r"(?:[\w.-]|\[[^][]*\]){1,255}", re.ASCII)
_RANGE = re.compile(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", re.ASCII)
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,18})(\D*)", re.ASCII)
_TOO_MANY = f"A host range may name at most {MAX_HOSTS:,} hosts."


def split_list(text: str) -> list[str]:
    """Split at commas and spaces, but not within [brackets]."""
    return _ITEM.findall(text)


def expand_hosts(text: str) -> list[str]:
    """Return the names in a host range, in the order written."""
    names: list[str] = []
    for pattern in split_list(text) or [text]:
        if not _PATTERN.fullmatch(pattern):
            raise InvalidInput(f"{quoted(pattern)} is not a list of hosts. Write n1,n2 or n[1-4].")
        starts = [""]
        for position, piece in enumerate(re.split(r"[][]", pattern)):
            endings = _numbers(piece) if position % 2 else [piece]
            if len(names) + len(starts) * len(endings) > MAX_HOSTS:
                raise InvalidInput(_TOO_MANY)
            starts = [start + ending for start in starts for ending in endings]
        if len(max(starts, key=len)) > 255:
            raise InvalidInput(f"{quoted(pattern)} makes a name of over 255 characters.")
        names += starts
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            raise InvalidInput(f"{quoted(ranges)} is not a range of numbers. Write [1-4] or [1,3].")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise InvalidInput(f"The range [{part}] runs backwards. Write [{last}-{first}].")
        if len(numbers) + last - first >= MAX_HOSTS:
            raise InvalidInput(_TOO_MANY)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def fold_hosts(names: Iterable[str]) -> str:
    """Return the shortest form that `expand_hosts` reads back as the same set of names."""
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(_stem(name), []).append(name)
    ordered = (sorted(group, key=lambda name: (len(name), name)) for group in groups.values())
    return fold_in_order(itertools.chain.from_iterable(ordered))


def fold_in_order(names: Iterable[str]) -> str:
    """Fold names so that `expand_hosts` reads them back in the same order."""
    parts: list[str] = []
    for (prefix, suffix), group in itertools.groupby(names, _stem):
        if suffix is None:
            parts += group
        else:
            numbers = [name.removeprefix(prefix).removesuffix(suffix) for name in group]
            parts.append(f"{prefix}{_fold_numbers(numbers)}{suffix}")
    return ",".join(parts)


def _stem(name: str) -> tuple[str, str | None]:
    """Return the text before and after a name's last number, if it has one."""
    match = _LAST_NUMBER.fullmatch(name)
    return (match[1], match[3]) if match else (name, None)


def _fold_numbers(numbers: list[str]) -> str:
    if len(numbers) < 2:
        return "".join(numbers)
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return "[" + ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs) + "]"
