"""The tables of Slurm's accounting commands, such as `sacct`, `sstat` and `sreport`."""

import re
from collections.abc import Mapping, Sequence

from ccs.compat.slurm.console import printable
from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given, items

_COLUMN = re.compile(r"(\w+)(?:%(-?\d{1,4}))?", re.ASCII)


def widths_in(text: str) -> dict[str, int]:
    """Read `JobID%-12 State%10`. A negative width aligns to the left."""
    return {name: int(width) for name, width in _COLUMN.findall(text)}


def read_columns(format: str, widths: Mapping[str, int], way_out: str) -> list[tuple[str, int]]:
    """Read `jobid,state%20`. An abbreviation stands for the first field in the alphabet."""
    names, columns = sorted(widths, key=str.lower), []
    for text in items(format):
        if text.upper() == "ALL":
            columns += [(name, widths[name]) for name in names]
            continue
        match = _COLUMN.fullmatch(text)
        found = [name for name in names if match and _key(name).startswith(match[1].lower())]
        if not (match and found):
            raise InvalidInput(f'Invalid field requested: "{text[:80]}". {way_out}')
        columns.append((found[0], int(match[2] or widths[found[0]])))
    return columns


def _key(name: str) -> str:
    return name.lower().replace(" ", "")


def print_table(
    columns: Sequence[tuple[str, int]], rows: Sequence[Sequence[str]], given: Given
) -> None:
    """Print a table in the layouts of Slurm's accounting commands."""
    heads = [] if "noheader" in given else [[name for name, _ in columns]]
    if given.keys() & {"parsable", "parsable2"}:
        delimiter = given.get("delimiter", "|")
        for row in [*heads, *rows]:
            line = delimiter.join(printable(cell).replace(delimiter, "?") for cell in row)
            print(line + ("" if "parsable2" in given else delimiter))
        return
    rule = [["-" * abs(width) for _, width in columns]] if heads else []
    for row in [*heads, *rule, *rows]:
        print("".join(_cell(text, width) for text, (_, width) in zip(row, columns, strict=True)))


def _cell(text: str, width: int) -> str:
    text, room = printable(text), abs(width)
    if room and len(text) > room:
        text = text[: room - 1] + "+"
    return (text.ljust(room) if width < 0 else text.rjust(room)) + " "
