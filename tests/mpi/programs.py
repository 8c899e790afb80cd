"""Real MPI programs for the tests."""

import shutil
import subprocess
from pathlib import Path

from tests.needs import need

MPIS = ("mpich", "openmpi")
HERE = Path(__file__).parent
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
FOUR_ON_TWO_NODES = [f"{rank}/4 2 6" for rank in range(4)]
"""What `world.c` prints."""


def build(directory: Path) -> None:
    """Compile `world.c` with each MPI, to a program of that MPI's name."""
    for mpi in MPIS:
        need(shutil.which(f"mpicc.{mpi}"), f"Debian's {mpi}, with its compiler")
        subprocess.run([f"mpicc.{mpi}", HERE / "world.c", "-o", directory / mpi], check=True)
