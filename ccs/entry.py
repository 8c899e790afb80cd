"""Fixed names for the modules that something outside this source tree names.

Queued jobs, installed scripts and running daemons outlive an upgrade, and each may hold a command
such as `python -m ccs.client.gate`. New commands use the same names, since the node or the other
site that runs one may have an older ccs. The finder below resolves them, so the modules themselves
are free to move. A module that such a command names is added here when it first moves.
"""

import sys
from importlib.machinery import ModuleSpec

FORK_SERVER = "ccs.agent.forkserver"
"""Every version finds the shepherds of every other by this name in their command lines."""

PLACES = {
    FORK_SERVER: "ccs.agent.shepherd.forkserver",
    "ccs.client.gate": "ccs.coallocation.start_barrier",
    "ccs.client.parcels": "ccs.executors.pickling",
    "ccs.client.psij_executor": "ccs.executors.psij_executor",
    "ccs.compat.slurm.enter": "ccs.parsing.slurm.job_wrapper",
    "ccs.compat.slurm.lodger": "ccs.compat.slurm.nested_agent",
    "ccs.sessions.host": "ccs.sessions.app_host",
}
"""For each fixed name, where its module is today."""


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in PLACES:
            return None
        from importlib.util import find_spec, spec_from_file_location

        found = find_spec(PLACES[name])
        return found and spec_from_file_location(name, found.origin)


def resolve_fixed_names() -> None:
    sys.meta_path.append(_Finder())
