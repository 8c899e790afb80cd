"""A log as its reader sees it: numbered lines, however they were stored."""

import bz2
import gzip
import hashlib
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import IO, Any, Final, TypeVar

from ccs.config.text import lines_of
from ccs.model.errors import InvalidInput
from ccs.simulator.workload import Fate, Remarks

Lines = Iterator[tuple[int, str]]
_T = TypeVar("_T")

_UNPACKERS: Final[dict[bytes, Callable[[Any], Any]]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NOT_TEXT: Final = {
    b"PK\x03\x04": "a ZIP archive or a workbook. Unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it with zstd -d",
    b"PAR1": "a Parquet file. Convert it to CSV",
}


@dataclass
class Source:
    """The files of one log, and what its reader finds out besides the jobs."""

    paths: Sequence[str]
    skip_broken: bool = False
    can_skip: bool = True
    """Whether --skip-broken applies to these files."""
    remarks: Remarks = field(default_factory=Remarks)
    processors: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """In a CSV, the column that each field was read from."""
    path: str = ""
    """The file that is being read."""
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def broken(self, number: int, why: object) -> None:
        if not self.skip_broken:
            way_out = ", or leave such lines out with --skip-broken" * self.can_skip
            raise InvalidInput(f"{self.path}, line {number}: {why}. Mend the line{way_out}.")
        self.remarks.add(Fate.SKIPPED, "its line is broken", f"{self.path}, line {number}")

    def files(self) -> Iterator[Lines]:
        """Yield each file's lines. All bytes count for the digest, even those left unread."""
        for path in self.paths:
            self.path = "standard input" if path == "-" else path
            try:
                with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
                    stream = io.BufferedReader(_Hashed(file, self.digest))
                    yield self._lines(stream)
                    while not stream.closed and stream.read(1 << 20):
                        pass
            except IsADirectoryError:
                raise InvalidInput(f"{path} is a directory. Name its files: {path}/*") from None
            except OSError as error:
                raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from error

    def _lines(self, stream: "io.BufferedReader[Any]") -> Lines:
        number = 0
        try:
            while unpack := _by_first_bytes(stream, _UNPACKERS):  # Downloads get packed twice.
                stream = io.BufferedReader(unpack(stream))
            if kind := _by_first_bytes(stream, _NOT_TEXT):
                raise InvalidInput(f"{self.path} is {kind}.")
            for number, line in enumerate(lines_of(stream), 1):
                if line := line.strip("\x1a\ufeff"):
                    yield number, line
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InvalidInput(
                f"{self.path} is cut short or damaged after line {number}. Fetch it again."
            ) from error


def _by_first_bytes(stream: "io.BufferedReader[Any]", known: dict[bytes, _T]) -> _T | None:
    first = stream.peek(8)
    return next((value for magic, value in known.items() if first.startswith(magic)), None)


class _Hashed(io.RawIOBase):
    """Hashes what passes through, since a pipe cannot be read twice."""

    def __init__(self, file: IO[bytes], digest: "hashlib._Hash") -> None:
        self._file = file
        self._digest = digest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        self._digest.update(data)
        buffer[: len(data)] = data
        return len(data)
