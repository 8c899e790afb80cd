"""`srun --mpi`. Every type but `none` serves all protocols, since a script that was written for
another site names what that site's MPI spoke."""

import os
import re

from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given

LISTING = "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix"
_TYPES = re.compile(r"none|list|pmi2|pmix(_v\d)?|cray_shasta|openmpi")


def chosen(given: Given) -> str | None:
    name = given.get("mpi") or os.environ.get("SLURM_MPI_TYPE") or None
    if name and not _TYPES.fullmatch(name):
        raise InvalidInput(f"There is no MPI type {name!r}. Give --mpi=pmix, pmi2 or none.")
    return name
