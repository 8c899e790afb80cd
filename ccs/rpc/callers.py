"""The metadata that says who is calling."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Final, TypeAlias
from urllib.parse import quote

import grpc

from ccs.model.errors import Unauthenticated

if TYPE_CHECKING:
    from ccs.model.access import Caller

Metadata: TypeAlias = tuple[tuple[str, str], ...]

AUTHORIZATION: Final = "authorization"
ACTING_FOR: Final = "ccs-user"
_CALLER = "ccs-caller"


def bearing(token: str) -> Metadata:
    return ((AUTHORIZATION, f"Bearer {token}"),)


def on_behalf_of(user: str) -> Metadata:
    """Name the user to act for, with a delegating token or on the island's own socket."""
    return ((ACTING_FOR, quote(user, safe="@$", errors="replace")),)


def forwarding(caller: Caller) -> Metadata:
    """Pass the caller from the access manager to a service on one of the private sockets."""
    return ((_CALLER, json.dumps(asdict(caller), default=sorted)),)


def caller_of(context: grpc.aio.ServicerContext[Any, Any]) -> Caller:
    """Return the caller of a call that the access manager has forwarded."""
    from ccs.model.access import Caller, Scope  # This import is late so that clients start fast.

    for key, value in context.invocation_metadata() or ():
        if key == _CALLER:
            told = json.loads(value)
            return Caller(**told | {"scopes": frozenset(map(Scope, told["scopes"]))})
    raise Unauthenticated("This service takes calls only through the access manager.")
