"""The GPU type. It is kept out of `machine`, which would take every CLI call 10 ms to load."""

from typing import NamedTuple


class Gpu(NamedTuple):
    model: str
    memory_mib: int
