"""A CSV with a header: which column holds which field, and the rows as values of those fields."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

from ccs.model.errors import InvalidInput
from ccs.model.notation import count, listing, quoted
from ccs.simulator.logs.csv_values import INSTANT, NeedsUnit, Quantity
from ccs.simulator.logs.source import Lines, Source
from ccs.simulator.workload import Fate

LONGEST_PREAMBLE: Final = 1_000
"""The most lines that may stand before a header."""
_DELIMITERS: Final = ",;\t|"
_LONGEST_HEADER: Final = 64 * 1024
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_UNSET: Final = {"", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown", "unlimited"}


class Field(NamedTuple):
    quantity: Quantity | None
    """None stands for text."""
    names: str
    """The usual names of its column, best first. A name may imply a unit, as in `memreq:mib`."""


class Column(NamedTuple):
    position: int
    name: str
    unit: str

    def __str__(self) -> str:
        return f"{self.name}:{self.unit}" if self.unit else self.name


class Row(NamedTuple):
    """The values of one row. A field whose cell is empty has none."""

    line: int
    texts: dict[str, str]
    numbers: dict[str, float]
    columns: Mapping[str, Column]


def key_of(name: str) -> str:
    """Names match whatever their case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


def _delimiter_of(line: str) -> str:
    return max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", line[:_LONGEST_HEADER]).count)


def names_in(line: str) -> list[str]:
    """Split a line that may be a header."""
    cells = csv.reader(
        [line[:_LONGEST_HEADER]], delimiter=_delimiter_of(line), skipinitialspace=True
    )
    return [name.strip() for name in next(cells, [])]


@dataclass(frozen=True)
class Layout:
    """The fields of one kind of table."""

    fields: Mapping[str, Field]
    needs: Mapping[str, Sequence[set[str]]]
    """For each needed field, the sets of fields of which one will do."""
    option: str
    """The option that names a field's column."""
    given: Mapping[str, str] = field(default_factory=dict)
    """What the user has said of each field: `NAME`, `NAME:UNIT`, or nothing to leave it out."""

    def naming(self, given: Mapping[str, str]) -> "Layout":
        for name, choice in given.items():
            if name not in self.fields:
                raise InvalidInput(
                    f"{self.option} knows no field {quoted(name)}. "
                    f"There are {listing(self.fields, len(self.fields))}."
                )
            quantity, unit = self.fields[name].quantity, choice.partition(":")[2]
            units = [*(quantity.units if quantity else ())]
            if unit and unit.lower() not in units and not (quantity is INSTANT and "%" in unit):
                takes = f"The units are {listing(units, len(units))}." if units else "It is text."
                raise InvalidInput(f"{quoted(unit)} is no unit of {name}. {takes}")
        return replace(self, given=given)

    def find(self, names: Sequence[str]) -> dict[str, Column]:
        """Return the column of each field that has one."""
        keys = [key_of(name) for name in names]
        found = {}
        for name in self.fields:
            for key, unit in self._spellings(name):
                if key in keys:
                    found[name] = Column(position := keys.index(key), names[position], unit)
                    break
        # A column that the user has named for one field is not guessed to be another's.
        taken = {found[name].position for name in self.given.keys() & found.keys()}
        found = {n: it for n, it in found.items() if n in self.given or it.position not in taken}
        times = [name for name in found if self.fields[name].quantity is INSTANT]
        unit = next((found[name].unit for name in times if name in self.given), "")
        return found | {name: found[name]._replace(unit=found[name].unit or unit) for name in times}

    def _spellings(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield the keys that a field's column may have, each with the unit that it implies."""
        quantity, usual = self.fields[name]
        units = quantity.units if quantity else {}
        known = [each.partition(":")[::2] for each in usual.split()]
        known += [(key + unit, unit) for key, _ in known for unit in units]
        if name not in self.given:
            yield from known
        elif column := self.given[name].partition(":")[0]:
            unit = self.given[name].partition(":")[2]
            ending = re.findall(r"[^\W_]+", column.lower())[1:][-1:]
            implied = dict(known).get(key_of(column)) or next(
                (it for it in ending if it in units), ""
            )
            yield key_of(column), unit if "%" in unit else unit.lower() or implied

    def lacks(self, columns: Mapping[str, Column]) -> list[str]:
        return [
            name
            for name, choices in self.needs.items()
            if not any(choice <= columns.keys() for choice in choices)
        ]

    def is_header(self, names: Sequence[str]) -> bool:
        return len({column.position for column in self.find(names).values()}) >= 2

    def columns(self, names: Sequence[str], path: str) -> dict[str, Column]:
        """Like `find`, but refuse a header that will not do."""
        found = self.find(names)
        has = f"Its columns are {listing(map(quoted, filter(None, names)), 30)}."
        for name, choice in self.given.items():
            if choice and name not in found:
                raise InvalidInput(f"{path} has no column {quoted(choice.split(':')[0])}. {has}")
        if lacking := self.lacks(found):
            options = " ".join(f"{self.option} {name}=NAME" for name in lacking)
            raise InvalidInput(
                f"{path} has no column that ccs knows for {listing(lacking)}. {has} "
                f"The first row must name them. Say which to take: {options}"
            )
        keys = [key_of(name) for name in names]
        for column in found.values():
            if keys.count(keys[column.position]) > 1:
                raise InvalidInput(f"{path} has two columns {quoted(column.name)}. Rename one.")
        return found

    def rows(self, header: str, lines: Lines, source: Source) -> Iterator[Row]:
        """Read the lines after the header. A later file may begin with a header of its own."""
        names = names_in(header)
        columns = self.columns(names, source.path)
        source.columns = {name: str(column) for name, column in columns.items()}
        for line, cells in _records(lines, delimiter := _delimiter_of(header), source):
            if next(filter(None, cells)).lower() in ("total", "totals", "grand total"):
                source.remarks.add(Fate.IGNORED, "a row of totals", f"line {line}")
                continue
            try:
                row = self._row(line, cells, names, columns)
                if delimiter == ";":
                    self._check_points(cells, row)
            except ValueError as error:
                if self.is_header(cells):
                    names, columns = cells, self.columns(cells, source.path)
                else:
                    source.broken(line, error)
            else:
                yield row

    def _row(
        self, line: int, cells: Sequence[str], names: Sequence[str], columns: Mapping[str, Column]
    ) -> Row:
        if any(names[len(cells) :]) or any(cells[len(names) :]):
            raise ValueError(
                f"it has {count(len(cells), 'field')}, and the header has {len(names)}"
            )
        row = Row(line, {}, {}, columns)
        for name, column in columns.items():
            cell, quantity = cells[column.position], self.fields[name].quantity
            if quantity is None:
                row.texts[name] = cell
            elif cell.lower() not in _UNSET:
                try:
                    row.numbers[name] = quantity.parse(cell, column.unit)
                except NeedsUnit as error:
                    raise ValueError(
                        f"in {column.name}, {error}. Say how to read the column, as in "
                        f"{self.option} '{name}={column.name}:{error.example}'"
                    ) from None
                except ValueError as error:
                    raise ValueError(f"in {column.name}, {error}") from None
        return row

    def _check_points(self, cells: Sequence[str], row: Row) -> None:
        """Where spreadsheets write semicolons, they write a thousand as 1.000."""
        for name in row.numbers:
            position, column, _ = row.columns[name]
            if name not in self.given and _THOUSANDS_POINT.fullmatch(cells[position]):
                raise ValueError(
                    f"in {column}, the point of {cells[position]} may separate thousands. If it is "
                    f"a decimal point, confirm the column with {self.option} '{name}={column}'"
                )


def _records(lines: Lines, delimiter: str, source: Source) -> Iterator[tuple[int, list[str]]]:
    """Yield each record that is not blank, with the number of its first line."""
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line + "\n"

    reader = csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        numbers.clear()
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            for number in numbers:  # An open quote takes the lines after it along.
                source.broken(number, "its quotes do not enclose whole fields")
        else:
            if any(cells):
                yield numbers[0], cells
