"""How commands print: results to stdout, notices to stderr, and colour only on a terminal."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from datetime import datetime, timedelta
from typing import Any, TextIO

import click

from ccs.model.time import stamp

_READABLE_WIDTH, _LEAST_WIDTH = 20, 8


class Styled(str):
    """Text with arguments for `click.style`, which `say` and `table` apply on a terminal."""

    style: dict[str, Any]

    def __new__(cls, text: str, **style: Any) -> "Styled":
        self = super().__new__(cls, text)
        self.style = style
        return self


def printable(text: str) -> str:
    """Spell out control characters, so that a job's name cannot steer a terminal."""
    if text.isprintable():
        return text
    # Python holds a byte that is not UTF-8 as a code from U+DC80 on.
    spelt = (char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return "".join(each.replace("\\udc", "\\x") for each in spelt)


def say(*pieces: str) -> None:
    """Print one line of the result to stdout."""
    _write(sys.stdout, pieces)


def notice(*pieces: str) -> None:
    """Print one line of progress or advice to stderr, so that a pipe does not catch it."""
    sys.stdout.flush()
    _write(sys.stderr, pieces)


def print_json(document: object) -> None:
    """Print the document of `--json`. Datetimes become RFC 3339 in UTC, and durations seconds."""
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None, default=plain))


def print_result(document: object, text: str, as_json: bool) -> None:
    """Print a result that is one line of text, or with `--json` its document."""
    if as_json:
        print_json(document)
    else:
        say(text)


def print_facts(facts: Mapping[str, object], width: int = 11) -> None:
    """Print each fact that is not empty beside its label."""
    for label, text in facts.items():
        if text:
            say(Styled(f"  {label:{width}}", dim=True), str(text))


def table(
    heads: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    indent: str = "",
    spare: Sequence[str] = (),
) -> None:
    """Print aligned columns, and leave out the empty ones.

    In a narrow terminal the `spare` columns are dropped in order, and then the widest are cut.
    """
    cells = [[_restyle(printable(cell), cell) for cell in row] for row in rows]
    used = [index for index, column in enumerate(zip(*cells, strict=True)) if any(column)]
    if heads:
        cells.insert(0, [Styled(head, dim=True) for head in heads])
    widths = {index: max(width_of(row[index]) for row in cells) for index in used}
    if sys.stdout.isatty():
        import shutil  # This module is slow to load.

        _fit(widths, shutil.get_terminal_size().columns - len(indent), map(heads.index, spare))
    for row in cells:
        pieces = [indent]
        for index, width in widths.items():
            text = shorten(row[index], width)
            pieces += (_restyle(text, row[index]), " " * (width - width_of(text) + 2))
        while pieces and not pieces[-1].strip():
            pieces.pop()
        say(*pieces)


def _fit(widths: dict[int, int], room: int, spare: Iterable[int]) -> None:
    def overflows(cut_at: int) -> bool:
        return sum(min(width, cut_at) + 2 for width in widths.values()) - 2 > room

    for index in spare:
        if overflows(_READABLE_WIDTH):
            widths.pop(index, None)
    cut_at = room
    while cut_at > _LEAST_WIDTH and overflows(cut_at):
        cut_at -= 1
    widths.update({index: min(width, cut_at) for index, width in widths.items()})


def width_of(text: str) -> int:
    """Return the width of the text in terminal cells."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shorten(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    text = text[: width - 1]
    while width_of(text) >= width:
        text = text[:-1]
    return text + "…"


def _write(stream: TextIO, pieces: Iterable[str]) -> None:
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"
    line = "".join(
        click.style(printable(piece), **piece.style)
        if colour and isinstance(piece, Styled)
        else printable(piece)
        for piece in pieces
    )
    stream.write(line + "\n")


def _restyle(text: str, like: str) -> str:
    return Styled(text, **like.style) if isinstance(like, Styled) else text


def plain(value: object) -> object:
    """Convert a value for which JSON and CSV have no type."""
    if isinstance(value, datetime):
        return stamp(int(value.timestamp()))
    if isinstance(value, timedelta):
        return int(value.total_seconds())
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    raise TypeError(f"{value!r} has no JSON form")


def csv_cell(value: object) -> object:
    match value:
        case str():
            return _escape_formula(value)
        case datetime():
            return plain(value)
        case float():
            return round(value, 6)
    return value


def _escape_formula(text: str) -> str:
    """Escape text that begins like a formula, which a spreadsheet would run even in quotes."""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text
