"""Which of this host's CPUs share a core or a NUMA domain, as sysfs tells."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from ccs.config.gpus.device import number_in
from ccs.model.layout import Layout

_SYSFS = Path("/sys")


def layout_of(
    cpus: Iterable[int], gpu_domains: Iterable[int | None], sysfs: Path = _SYSFS
) -> Layout:
    directories = {cpu: sysfs / f"devices/system/cpu/cpu{cpu}" for cpu in cpus}
    return Layout(
        cores=tuple(_first_sibling(directory, cpu) for cpu, directory in directories.items()),
        domains=tuple(map(_domain, directories.values())),
        gpu_domains=tuple(-1 if it is None else it for it in gpu_domains),
    )


def _first_sibling(directory: Path, cpu: int) -> int:
    with contextlib.suppress(OSError, ValueError):
        siblings = (directory / "topology/thread_siblings_list").read_text()
        return int(siblings.replace("-", ",").split(",")[0])
    return cpu


def _domain(directory: Path) -> int:
    """Without NUMA in the kernel, a socket stands for a domain."""
    for link in directory.glob("node[0-9]*"):
        return int(link.name.removeprefix("node"))
    return number_in(directory / "topology/physical_package_id") or 0
