"""The tasks of a step that follows no other: from pieces, a glob, a range or a CSV."""

import csv
import glob
import io
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ccs.client.campaigns import files, limits
from ccs.client.campaigns.schema import StepTable
from ccs.config.text import decoded, plain_line_ends
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted
from ccs.rpc.v1.campaign_pb2 import Split, TaskSpec

_RANGE = re.compile(r"\s*(\d{1,18})\s*(?:-|\.\.)\s*(\d{1,18})\s*(?::\s*([1-9]\d{0,17})\s*)?", re.A)


class Source:
    """A step's tasks. `names` lists the values that they have, which always include `item`."""

    def __init__(self, step: StepTable, directory: Path, spool: Path) -> None:
        self._directory, self._spool, self._split = directory, spool, split_of(step)
        self.names = {"item"}
        self.has_input = bool(step.input or step.glob)
        self.tasks: Iterator[TaskSpec]
        if step.input:
            self.tasks = self._of_input(step.input)
        elif step.glob:
            self.tasks = self._of_glob(step.glob)
        elif step.range:
            self.tasks = _of_range(step.range)
        elif step.csv:
            self.tasks = self._of_csv(step.csv)
        else:
            name = step.name.encode()
            self.tasks = iter([TaskSpec(name=name, values={"item": name})])

    def _of_input(self, name: str) -> Iterator[TaskSpec]:
        try:
            url = self._readable_url(name)
            if not self._split:
                item = os.path.basename(url)
                yield TaskSpec(name=item, values={"item": item}, inputs=[files.describe(url)])
                return
            number = 0
            for number, task in enumerate(self._pieces(url), 1):
                task.name, task.values["item"] = b"%07d" % number, b"%d" % number
                yield task
        except (OSError, InvalidInput) as error:
            raise _unusable(name, error) from None
        if not number:
            raise InvalidInput(f"The input {name} is empty.")

    def _of_glob(self, pattern: str) -> Iterator[TaskSpec]:
        parts = Path(os.path.expanduser(pattern)).parts
        fixed = len(list(itertools.takewhile(lambda part: not glob.has_magic(part), parts[:-1])))
        root = self._directory.joinpath(*parts[:fixed])
        found = glob.glob("/".join(parts[fixed:]), root_dir=root, recursive=True)
        if not (names := sorted({name for name in found if os.path.isfile(root / name)})):
            raise InvalidInput(f"No file matches {pattern} in {self._directory}.")
        for name in names:
            url, item = os.fsencode(root / name), os.fsencode(name)
            try:
                if not self._split:
                    yield TaskSpec(name=item, values={"item": item}, inputs=[files.describe(url)])
                    continue
                for number, task in enumerate(self._pieces(url), 1):
                    task.name, task.values["item"] = b"%s.%07d" % (item, number), item
                    yield task
            except (OSError, InvalidInput) as error:
                raise _unusable(str(root / name), error) from None

    def _of_csv(self, name: str) -> Iterator[TaskSpec]:
        try:
            with self._open(name) as file:
                text = plain_line_ends(decoded(file.read()))
        except (OSError, InvalidInput) as error:
            raise _unusable(name, error) from None
        rows = _rows(text, name)
        _, header = next(rows, (0, []))
        columns = [column.strip() for column in header]
        if twice := [each for each, times in Counter(columns).items() if each and times > 1]:
            raise InvalidInput(f"{name} has two columns called {quoted(twice[0])}. Rename one.")
        self.names.update(filter(None, columns))
        return _of_rows(rows, columns, name)

    def _pieces(self, url: bytes) -> Iterator[TaskSpec]:
        assert self._split
        with files.open_url(url) as file:
            for offset, size, sha256 in files.pieces(file, self._split):
                task = TaskSpec()
                task.inputs.add(url=url, offset=offset, size=size, sha256=sha256)
                yield task

    def _open(self, name: str) -> IO[bytes]:
        return sys.stdin.buffer if name == "-" else files.open_url(located(name, self._directory))

    def _readable_url(self, name: str) -> bytes:
        """Return a URL that pilots can read later. A stream is first saved to a file."""
        url = located(name, self._directory)
        is_stream = name == "-" or url.startswith((b"/dev/stdin", b"/dev/fd/", b"/proc/self/"))
        if files.is_remote(url) or (os.path.isfile(url) and not is_stream):
            return url
        with (
            self._open(name) as source,
            tempfile.NamedTemporaryFile(dir=self._spool, delete=False) as copy,
        ):
            shutil.copyfileobj(source, copy)
        kept = self._spool / files.describe(os.fsencode(copy.name)).sha256.hex()[:32]
        os.replace(copy.name, kept)
        return os.fsencode(kept)


def split_of(step: StepTable) -> Split | None:
    count = step.lines or step.records
    return Split(count=count, fasta=bool(step.records)) if count else None


def located(name: str, directory: Path) -> bytes:
    """Resolve a name to an absolute path or a URL."""
    if files.is_remote(os.fsencode(name := name.removeprefix("file://"))):
        return os.fsencode(name)
    return os.fsencode(directory / os.path.expanduser(name))


def _unusable(name: str, error: Exception) -> InvalidInput:
    return InvalidInput(f"The input {name} cannot be used: {files.cause_of(error)}.")


def _of_range(text: str) -> Iterator[TaskSpec]:
    if not (found := _RANGE.fullmatch(text)) or int(found[1]) > int(found[2]):
        raise InvalidInput(
            f"{quoted(text)} is not a range. Write 1-100, or 0-100:5 for every fifth."
        )
    numbers = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
    if len(numbers) > limits.MAX_TASKS:
        raise InvalidInput(f"A campaign may have at most {limits.MAX_TASKS:,} tasks.")
    return (TaskSpec(name=b"%07d" % each, values={"item": b"%d" % each}) for each in numbers)


def _rows(text: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not blank, each with the number of its last line."""
    if "\0" in text:
        raise InvalidInput(f"{name} is not text. Export it as CSV.")
    hint = re.match(r"sep=(.)\n", text)  # Excel names its delimiter like this.
    header = re.sub(r'"[^"]*"', "", text.lstrip()[: limits.MAX_SPEC_BYTES]).partition("\n")[0]
    delimiter = hint[1] if hint else max(",;\t|", key=header.count)
    lines = io.StringIO(_unpadded("\n" + text[hint.end() :] if hint else text, delimiter))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    except csv.Error as error:
        raise InvalidInput(f"{name}, line {reader.line_num}: {error}. Check its quotes.") from None


def _unpadded(text: str, delimiter: str) -> str:
    """Remove the spaces after each cell. `csv` drops only the spaces before a cell."""
    ends = re.escape(delimiter) + "\n"
    quoted_cell = rf'(?<![^{ends}]) *+"(?:[^"]|"")*+"'
    return re.sub(rf"({quoted_cell})|(?<! ) ++(?![^{ends}])", r"\1", text)


def _of_rows(
    rows: Iterator[tuple[int, list[str]]], columns: list[str], name: str
) -> Iterator[TaskSpec]:
    number, named = 0, len(list(itertools.dropwhile(lambda each: not each, reversed(columns))))
    for number, (line, row) in enumerate(rows, 1):
        if len(row) < named or any(row[len(columns) :]):
            raise InvalidInput(
                f"{name}, line {line}: it has {len(row)} fields, and the header has {named}. "
                "The first row must name the columns."
            )
        # A first column without a name is an index, as pandas and R write it.
        if any(value for key, value in zip(columns[1:], row[1:], strict=False) if not key):
            raise InvalidInput(
                f"{name}, line {line}: a value has no column. The first row must name the columns."
            )
        values = {key: value.encode() for key, value in zip(columns, row, strict=False) if key}
        yield TaskSpec(name=b"%07d" % number, values={"item": b"%d" % number} | values)
    if not number:
        raise InvalidInput(f"{name} has no rows below its header.")
