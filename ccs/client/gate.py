"""Runs before a part's command, on its node: waits for the other parts, and learns their addresses.

Nodes are picked only at the start, and the coordinator may be long gone by then. So each part asks
the islands itself. If a part is lost, the commands of the others never begin.
"""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from ccs.client.calls.island import IslandCalls
from ccs.client.client import Client
from ccs.client.groups import Group, token_name
from ccs.client.options import JobOptions
from ccs.client.roster import naming
from ccs.model.errors import CcsError, InvalidInput, Refused

Contact: TypeAlias = dict[str, Any]
"""The arguments with which a `Client` on any node reaches an island."""

_CONTACTS = "CCS_GROUP_CONTACTS"
_PATIENCE = timedelta(minutes=10)
_TOKEN_MARGIN = timedelta(hours=1)
# -E and -P: the job's own Python settings and modules are not for the Python of ccs.
_WRAPPER = ("/bin/sh", "-c", 'exec "$CCS_PYTHON" -E -P -m ccs.client.gate "$@"', "ccs")


async def contacts(
    islands: Mapping[str, IslandCalls], key: str, start: datetime
) -> dict[str, Contact]:
    """Another site gets a token that can only read, and only until soon after the start."""
    found: dict[str, Contact] = {}
    lifetime = start - datetime.now(UTC) + _TOKEN_MARGIN
    for name, island in islands.items():
        location = island._connection.location
        # Without a token, it is left to the client config on the node.
        found[name] = {"island": name} if location.is_remote else {"server": location.address}
        with naming(name), contextlib.suppress(Refused, InvalidInput):
            token = await island.access.create_token(
                token_name(key), scopes=["read"], lifetime=lifetime
            )
            if ca := token.environment.get("CCS_CA"):
                server = token.environment["CCS_SERVER"]
                found[name] = {"server": server, "ca": ca, "token": token.secret}
            else:  # It is on no network, so only parts on this host can reach it.
                await island.access.revoke_token(token.id)
    return found


def guarded(
    options: JobOptions, key: str, number: int, contacts: Mapping[str, Contact]
) -> JobOptions:
    own = {"CCS_GROUP": key, "CCS_PART": str(number), _CONTACTS: json.dumps(contacts)}
    options = options.copy()
    options["env"] = {**(options.get("env") or {}), **own}
    options.setdefault("output", f"ccs-{key}-{number}.out")  # Two islands may give the same id.
    options["wrapper"] = (*_WRAPPER, *options.get("wrapper", ()))
    return options


def _variables(group: Group) -> dict[str, str]:
    variables = {"CCS_PARTS": str(group.size)}
    for number, part in enumerate(group.parts, 1):
        variables[f"CCS_PART_{number}_ISLAND"] = part.island
        variables[f"CCS_PART_{number}_NODES"] = ",".join(part.record.nodes)
        variables[f"CCS_PART_{number}_ADDRESS"] = part.addresses[0]
        variables[f"CCS_PART_{number}_ADDRESSES"] = ",".join(part.addresses)
    return variables


def _main(command: list[str]) -> int:
    from ccs.client.islands import Islands  # It is built on this module.

    try:
        known = json.loads(os.environ.pop(_CONTACTS))
        clients = {name: Client(**contact, patient=True) for name, contact in known.items()}
        with Islands(clients) as islands:
            group = islands.wait(os.environ["CCS_GROUP"], _PATIENCE.total_seconds())
    except (CcsError, TimeoutError) as error:
        late = f"Another part is over {_PATIENCE.seconds // 60} minutes late."
        cause = late if isinstance(error, TimeoutError) else error
        print(f"ccs: the command was not run. {cause}", file=sys.stderr)
        return 125
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | _variables(group))
    except OSError as error:
        print(f"ccs: cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
