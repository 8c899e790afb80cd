"""Ids, arrays and GPUs as people write them."""

import re
from typing import NamedTuple

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_ARRAY_SIZE
from ccs.model.request import Array

_ID = re.compile(r"(\d{1,18})(?:_(\d{1,18}))?", re.ASCII)
_INDICES = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::([1-9]\d{0,17}))?)?", re.ASCII)
_ARRAY = re.compile(r"([^%]*)(?:%(\d{1,9}))?", re.ASCII)
_COUNT = re.compile(r"-?\d{1,18}", re.ASCII)
_RANGE = re.compile(r"(\d+)(?:-|\.\.)(\d+|max)", re.ASCII)


class Target(NamedTuple):
    id: int
    array_index: int | None


def parse_id(text: str) -> Target:
    """Read `7`, or `7_42` for one element of an array."""
    if match := _ID.fullmatch(text.strip()):
        return Target(int(match[1]), int(match[2]) if match[2] else None)
    raise InvalidInput(f"{text!r} is not an id. Write 7, or 7_42 for one element of an array.")


def parse_count(text: str) -> int:
    if _COUNT.fullmatch(text.strip()):
        return int(text)
    if span := _RANGE.fullmatch(text.strip()):
        raise InvalidInput(f"{text!r} is a range, and one number is needed, such as {span[1]}.")
    raise InvalidInput(f"{text!r} is not a whole number.")


def parse_gpus(text: str) -> tuple[str | None, int]:
    """Read `2` or `a100:2` into a model and a count."""
    model, _, number = text.rpartition(":")
    if number[:1].isalpha():
        raise InvalidInput(f"{text!r} has no count. Write 2, or {text}:2 for a model.")
    return model or None, parse_count(number)


def parse_array(text: str) -> Array:
    """Read `1-100`, `0,5,9` or `0-99:10` (every tenth), with `%10` for at most ten at once."""
    whole = _ARRAY.fullmatch("".join(text.split()))
    parts = [_INDICES.fullmatch(part) for part in whole[1].split(",")] if whole else []
    if not whole or not all(parts):
        raise InvalidInput(f"{text!r} is not an array. Write 1-100, 1,3,5, 0-99:10 or 1-100%10.")
    indices: list[int] = []
    for part in filter(None, parts):
        first, last, step = int(part[1]), int(part[2] or part[1]), int(part[3] or 1)
        if first > last:
            raise InvalidInput(f"The range {part[0]} runs backwards. Write {last}-{first}.")
        indices += range(first, last + 1, step)[: MAX_ARRAY_SIZE + 1 - len(indices)]
    return Array(tuple(indices), int(whole[2]) if whole[2] else None)
