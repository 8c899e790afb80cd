"""The GPU types. They are kept out of `machine`, which would take every CLI call 10 ms to load."""

from typing import Final, NamedTuple, TypeAlias

WHOLE: Final = 1000
"""Parts of a GPU are counted in thousandths."""
GpusOut: TypeAlias = frozenset[tuple[str, int]]
"""The GPUs that no new work may get, by node and index."""


class Gpu(NamedTuple):
    model: str
    memory_mib: int


class GpuPart(NamedTuple):
    """What a job takes of its one GPU, if that is not all of it."""

    group: int
    """On one node and one kind of GPU, the jobs of a group that run together share a device."""
    thousandths: int
    memory_mib: int
