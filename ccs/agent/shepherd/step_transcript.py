"""A step's output and exit codes on one node: a file of records, which its reader can resume."""

import ctypes
import os
import struct
from enum import IntEnum
from typing import NamedTuple

from ccs.agent.linux.syscalls import libc

MOST_DATA = 64 * 1024
_HEADER = struct.Struct(">IBI")  # Rank, kind and length.
_AHEAD = 4 * 2**20
_KEPT_BEHIND = 64 * 2**20
"""This exceeds what can be in transit to a reader, which asks again if its stream breaks."""
_PUNCH_HOLE_AND_KEEP_SIZE = 3


class Kind(IntEnum):
    STDOUT = 1
    STDERR = 2
    EXIT = 3
    """One byte of exit code, and then the reason."""
    MPI = 4
    """One byte for the kind of an `MpiEvent`, and then its data."""


class Entry(NamedTuple):
    rank: int
    kind: Kind
    data: bytes


class Transcript:
    """The writer of a transcript. It uses bounded disk space, however much passes through."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._size = self._read = self._freed = 0

    @property
    def is_full(self) -> bool:
        return self._size - self._read > _AHEAD

    def add(self, rank: int, kind: Kind, data: bytes) -> None:
        record = _HEADER.pack(rank, kind, len(data)) + data
        while record:
            written = os.write(self._file, record)
            self._size, record = self._size + written, record[written:]

    def on_read(self, offset: int) -> None:
        self._read = max(self._read, min(offset, self._size))
        if (end := self._read - _KEPT_BEHIND) > self._freed + _AHEAD:
            hole = ctypes.c_int64(0), ctypes.c_int64(end)
            libc.fallocate(self._file, _PUNCH_HOLE_AND_KEEP_SIZE, *hole)
            self._freed = end


def read(path: str, offset: int) -> tuple[list[Entry], int]:
    """Return whole records and the next offset. Raise ValueError if none begins at `offset`."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), 2**20, offset)
    except FileNotFoundError:
        return [], offset
    entries, place = [], 0
    while place + _HEADER.size <= len(data):
        rank, kind, length = _HEADER.unpack_from(data, place)
        if not 0 < length <= MOST_DATA:
            raise ValueError(offset)
        if (end := place + _HEADER.size + length) > len(data):
            break
        entries.append(Entry(rank, Kind(kind), data[end - length : end]))
        place = end
    return entries, offset + place
