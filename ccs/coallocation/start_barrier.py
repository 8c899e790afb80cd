"""Runs before a part's command, on its node: waits for the other parts, and learns their addresses.

Nodes are picked only at the start, and the coordinator may be long gone by then. So each part asks
the islands itself. If a part is lost, the commands of the others never begin.
"""

import json
import os
import signal
import sys
from datetime import timedelta

from ccs.client.client import Client
from ccs.coallocation.barrier_setup import CONTACTS
from ccs.coallocation.groups import Group
from ccs.coallocation.islands import Islands
from ccs.model.errors import CcsError

_PATIENCE = timedelta(minutes=10)


def _variables(group: Group) -> dict[str, str]:
    variables = {"CCS_PARTS": str(group.size)}
    for number, part in enumerate(group.parts, 1):
        variables[f"CCS_PART_{number}_ISLAND"] = part.island
        variables[f"CCS_PART_{number}_NODES"] = ",".join(part.record.nodes)
        variables[f"CCS_PART_{number}_ADDRESS"] = part.addresses[0]
        variables[f"CCS_PART_{number}_ADDRESSES"] = ",".join(part.addresses)
    return variables


def _wait(contacts: str) -> dict[str, str] | None:
    try:
        known = json.loads(contacts)
        clients = {name: Client(**contact, patient=True) for name, contact in known.items()}
        with Islands(clients) as islands:
            return _variables(islands.wait(os.environ["CCS_GROUP"], _PATIENCE.total_seconds()))
    except (CcsError, TimeoutError) as error:
        late = f"Another part is over {_PATIENCE.seconds // 60} minutes late."
        cause = late if isinstance(error, TimeoutError) else error
        print(f"ccs: the command was not run. {cause}", file=sys.stderr, flush=True)
        return None


def _main(command: list[str]) -> int:
    # A child waits, since gRPC's threads would complain in the job's output during the exec.
    contacts, (answer, to_parent) = os.environ.pop(CONTACTS), os.pipe()
    if not (child := os.fork()):
        with open(to_parent, "w") as pipe:
            json.dump(_wait(contacts), pipe)
        os._exit(0)
    os.close(to_parent)
    with open(answer) as pipe:
        variables = json.loads(pipe.read() or "null")
    os.waitpid(child, 0)
    if variables is None:
        return 125
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | variables)
    except OSError as error:
        print(f"ccs: cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
