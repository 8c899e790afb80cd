"""Apart from `machine`, which takes every CLI call 10 ms to load."""

from typing import NamedTuple


class Gpu(NamedTuple):
    model: str
    memory_mib: int
