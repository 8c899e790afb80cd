"""`srun` of an MPI program. Its ranks need a process manager, so MPI's own `mpirun` starts them."""

import contextlib
import mmap
import shutil
import subprocess
from collections.abc import Mapping

from ccs.model.errors import Refused

_LAUNCHERS = ("mpirun", "mpirun.openmpi", "mpiexec.hydra")
_OF_A_TASK = (b"CCS_RANK", b"CCS_LOCAL_RANK", b"CCS_NODE_RANK", b"MASTER_ADDR")
_SYMBOLS_BYTES = 4 * 1024 * 1024
"""The names of the libraries that a program imports lie within this many bytes of its start."""


def library_of(program: str) -> str | None:
    """Return the MPI that a program is linked with: "Open MPI", "MPICH" (or its kin), or None."""
    with contextlib.suppress(OSError), open(shutil.which(program) or "", "rb") as file:
        start = file.read(_SYMBOLS_BYTES) if file.read(4) == b"\x7fELF" else b""
        if b"\0libmpi.so.40\0" in start or b"\0libmpi_mpifh.so" in start:
            return "Open MPI"
        if b"\0libmpich" in start or b"\0libmpi.so.12\0" in start or b"\0libmpifort" in start:
            return "MPICH"
    return None


def asks_for_its_rank(program: str) -> bool:
    """Whether the program names a variable by which tasks find their rank without MPI."""
    with (
        open(shutil.which(program) or "", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(content.find(name) >= 0 for name in _OF_A_TASK)


def launcher(library: str | None, counts: Mapping[str, int]) -> list[str]:
    """Return the mpirun command for `counts` ranks per node. Without `library`, any MPI will do."""
    hosts = ",".join(f"{node}:{count}" for node, count in counts.items())
    for path in filter(None, map(shutil.which, _LAUNCHERS)):
        said = subprocess.run([path, "--version"], capture_output=True).stdout
        is_open_mpi = b"Open" in said.partition(b"\n")[0]
        if library in (None, "Open MPI" if is_open_mpi else "MPICH"):
            # The job is bound to its CPUs already, and Open MPI would bind to others.
            place = ["--bind-to", "none", "--host"] if is_open_mpi else ["-hosts"]
            return [path, *place, hosts, "-n", str(sum(counts.values()))]
    raise Refused(
        f"ccs starts MPI ranks with mpirun, and that of {library or 'an MPI'} is not on PATH. "
        "Load its module, or give --mpi=none for separate tasks."
    )
