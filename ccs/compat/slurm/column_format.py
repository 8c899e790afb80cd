"""The columns of `squeue`, `sinfo` and `sprio`, which `-o` chooses by letter and `-O` by name."""

import re
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ccs.compat.slurm.console import printable
from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import items

Row = TypeVar("Row")

_BY_LETTER = re.compile(r"%(\.?)(\d{0,4}|#)([a-zA-Z])((?:[^%]|%%)*)", re.ASCII)
_BY_NAME = re.compile(r"([^:]*)(?::(\.?)(\d{0,4})(.*))?", re.ASCII | re.DOTALL)
_NAMED_WIDTH = 20


class Field(NamedTuple, Generic[Row]):
    names: str
    """The field's letter, if it has one, and its names."""
    head: str
    value: Callable[[Row], object]


class Column(NamedTuple, Generic[Row]):
    field: Field[Row]
    width: int | None
    """A width of 0 fits each value, and None fits the widest value."""
    right: bool
    suffix: str


def fixed(names: str, head: str, value: str) -> Field[Any]:
    return Field(names, head, lambda _: value)


def by_letter(text: str, fields: Sequence[Field[Row]]) -> list[Column[Row]]:
    """Read `%.18i %j`."""
    if text == "%all":
        known = {name for field in fields for name in field.names.split()}
        text = "|".join(f"%{letter}" for letter in string.ascii_letters if letter in known)
    start = text[: next((it.start() for it in re.finditer("%%?", text) if it[0] == "%"), None)]
    columns: list[Column[Row]] = [Column(fixed("", "", ""), 0, False, start.replace("%%", "%"))]
    if stray := _BY_LETTER.sub("", text.removeprefix(start)):
        raise _invalid(stray)
    for dot, width, letter, suffix in _BY_LETTER.findall(text.removeprefix(start)):
        suffix = suffix.replace("%%", "%")
        field = _find(fields, lambda name, letter=letter: name == letter, f"%{letter}")
        columns.append(Column(field, None if width == "#" else int(width or 0), bool(dot), suffix))
    return columns


def by_name(text: str, fields: Sequence[Field[Row]]) -> list[Column[Row]]:
    """Read `JobID:.18,Name:|`."""
    if text.lower() == "all":
        return by_letter("%all", fields)
    columns = []
    for part in filter(None, text.split(",")):
        match = _BY_NAME.fullmatch(part)
        assert match
        word, dot, width, suffix = match.groups()
        field = _find(fields, lambda name, word=word: name == word.lower() and name[1:], word)
        size = _NAMED_WIDTH if width is None else int(width or 0)
        columns.append(Column(field, size, bool(dot), suffix or ""))
    return columns


def _find(fields: Sequence[Field[Row]], matches: Callable[..., object], asked: str) -> Field[Row]:
    for field in fields:
        if any(map(matches, field.names.split())):
            return field
    raise _invalid(asked)


def _invalid(part: str) -> InvalidInput:
    option = "--helpformat" if part.startswith("%") else "--helpFormat"
    return InvalidInput(f"Invalid format specification: {part[:80]}. {option} lists the fields.")


def listing(fields: Sequence[Field[Row]], *, by_letter: bool) -> str:
    """List the fields' letters with their heads, or else their names."""
    heads = {name: field.head for field in fields for name in field.names.split()}
    if by_letter:
        return "\n".join(f"%{it} {heads[it]}" for it in string.ascii_letters if it in heads)
    return "\n".join(sorted(name for name in heads if name[1:]))


def in_order(rows: Iterable[Row], keys: str, fields: Sequence[Field[Row]]) -> list[Row]:
    """Sort by letters such as `P,-t`."""
    ordered = list(rows)
    for key in reversed(items(keys)):
        field = by_letter(f"%{key.lstrip('+-')}", fields)[-1].field
        ordered.sort(key=lambda row: _natural(str(field.value(row))), reverse=key[0] == "-")
    return ordered


def _natural(text: str) -> list[Any]:
    """Return a sort key that orders numbers by value, and durations by their number of parts."""
    parts = re.split(r"(\d+)", text, flags=re.ASCII)
    is_duration = re.fullmatch(r"[\d-]+(:\d\d)+", text)
    numbers = (int(part) if place % 2 else part for place, part in enumerate(parts))
    return [len(parts) if is_duration else 0, *numbers]


def show(columns: Sequence[Column[Row]], rows: Iterable[Row], *, header: bool) -> None:
    lines = [[str(column.field.value(row)) for column in columns] for row in rows]
    heads = [column.field.head for column in columns]
    widths = [
        max(map(len, cells)) if column.width is None else column.width
        for column, cells in zip(columns, zip(heads, *lines, strict=True), strict=True)
    ]
    for cells in [heads, *lines] if header else lines:
        print("".join(map(_cell, cells, columns, widths)))


def _cell(text: str, column: Column[Row], width: int) -> str:
    text = printable(text)[: width or None]
    return (text.rjust(width) if column.right else text.ljust(width)) + column.suffix
