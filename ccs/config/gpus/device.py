"""One GPU of this host, whoever has made it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ccs.model.gpu import Gpu

MIB = 1024 * 1024


class Vendor(StrEnum):
    NVIDIA = "nvidia"
    AMD = "amd"
    DECLARED = "declared"  # The GPU exists only in the config.


@dataclass(frozen=True, slots=True)
class Device:
    gpu: Gpu
    vendor: Vendor
    index: int
    """Its number in the driver's order. The MIG instances of one GPU share theirs."""
    uuid: str = ""
    """Empty if the GPU is only declared, or was lost before it could be asked."""
    file: int | None = None
    """The number of its device file, as in `st_rdev`."""
    numa: int | None = None

    @property
    def is_mig(self) -> bool:
        return self.uuid.startswith("MIG-")


@dataclass(frozen=True, slots=True)
class Reading:
    """What a GPU is doing. None means that the driver does not say."""

    load: int | None = None
    """In per cent."""
    memory_mib: int | None = None
    processes: Mapping[int, int] = field(default_factory=dict)
    """The memory in MiB of each process that computes on it, by pid."""
    drawing: frozenset[int] = frozenset()
    """The processes that use it for graphics."""


class GpuLost(Exception):
    """The GPU has fallen off the bus, or its driver no longer answers."""


def gpu_model(product: str) -> str:
    """Turn a product name such as `NVIDIA H100 80GB HBM3` into `h100-80gb-hbm3`."""
    words = re.findall(r"[a-z0-9]+", product.lower())
    return "-".join(word for word in words if word not in ("nvidia", "amd"))


def numbered_files(directory: Path, prefix: str) -> dict[int, int]:
    """Map the number in each name, such as the 2 of `nvidia2`, to the file's device number."""
    named = ((file, file.name.removeprefix(prefix)) for file in directory.glob(f"{prefix}*"))
    return {int(number): os.stat(file).st_rdev for file, number in named if number.isdigit()}


def number_in(file: Path) -> int | None:
    """Read a file of sysfs. The kernel writes -1 for what it does not know."""
    try:
        number = int(file.read_text())
    except (OSError, ValueError):
        return None
    return number if number >= 0 else None
