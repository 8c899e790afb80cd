"""Slurm's `salloc`, which holds an allocation while a command runs."""

import os
import signal
import subprocess
from collections.abc import Sequence

from ccs.compat.slurm.allocation import Allocation, granted
from ccs.compat.slurm.connect import connect_for_long
from ccs.compat.slurm.console import notice
from ccs.parsing.slurm.options import (
    SALLOC,
    SALLOC_VARIABLES,
    forget_outer_job,
    from_environment,
    overridden,
)
from ccs.parsing.slurm.request import request


def main(words: Sequence[str]) -> int:
    given, command = SALLOC.read(words, mixed=False)
    forget_outer_job()
    name = os.path.basename(command[0]) if command else "interactive"
    given = {"job-name": name} | overridden(from_environment(SALLOC, SALLOC_VARIABLES), given)
    tell = (lambda text: None) if "quiet" in given else notice
    with connect_for_long(given, start=True) as client:
        if "no-shell" in given:
            options = request(given, notice, "salloc")
            job = client.submit(["sleep", "infinity"], output=os.devnull, **options)
            tell(f"Granted job allocation {granted(client, job, given).id}")
            return 0
        with Allocation(client, given, "salloc") as allocation:
            tell(f"Granted job allocation {allocation.job.id}")
            # Ctrl-C is for the command. Use a handler, since the command would inherit SIG_IGN.
            signal.signal(signal.SIGINT, lambda number, frame: None)
            status = subprocess.call(
                command or [os.environ.get("SHELL") or "/bin/sh"],
                env=os.environ | allocation.variables(),
                cwd=given.get("chdir"),
            )
            allocation.status = status = status if status >= 0 else 128 - status
            tell(f"Relinquishing job allocation {allocation.job.id}")
        return allocation.status or status
