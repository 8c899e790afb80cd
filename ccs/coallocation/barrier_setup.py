"""Puts the start barrier before a part's command, with what it needs to reach the islands."""

import contextlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from ccs.client.calls.island import IslandCalls
from ccs.coallocation.groups import token_name
from ccs.coallocation.island_set import naming
from ccs.model.errors import InvalidInput, Refused
from ccs.parsing.keywords import JobOptions

Contact: TypeAlias = dict[str, Any]
"""The arguments with which a `Client` on any node reaches an island."""
CONTACTS = "CCS_GROUP_CONTACTS"
_TOKEN_MARGIN = timedelta(hours=1)
# -E and -P: the job's own Python settings and modules are not for the Python of ccs.
_WRAPPER = ("/bin/sh", "-c", 'exec "$CCS_PYTHON" -E -P -m ccs.client.gate "$@"', "ccs")


async def contacts(
    islands: Mapping[str, IslandCalls], key: str, start: datetime
) -> dict[str, Contact]:
    """Return how to reach each island. A remote one gets a short-lived, read-only token."""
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
            else:  # The island is on no network, so only parts on this host can reach it.
                await island.access.revoke_token(token.id)
    return found


def guarded(
    options: JobOptions, key: str, number: int, contacts: Mapping[str, Contact]
) -> JobOptions:
    own = {"CCS_GROUP": key, "CCS_PART": str(number), CONTACTS: json.dumps(contacts)}
    options = options.copy()
    options["env"] = {**(options.get("env") or {}), **own}
    options.setdefault("output", f"ccs-{key}-{number}.out")  # Two islands may give the same id.
    options["wrapper"] = (*_WRAPPER, *options.get("wrapper", ()))
    return options
