"""Invitations to join: the heads' addresses, their fingerprint, and a secret that expires."""

import hmac
import re
import time
from dataclasses import dataclass
from typing import Self

from ccs.model.errors import InvalidInput, Unauthenticated
from ccs.model.head import Head
from ccs.model.time import Instant, stamp
from ccs.rpc.keys import Keys

FINGERPRINT_DIGITS = 32
_SECRET = r"(host|head)\.(\d{1,11})\.[0-9a-f]{32}"
_WHOLE = re.compile(
    rf"([\w.:,-]+)/(\d{{1,5}})/([0-9a-f]{{{FINGERPRINT_DIGITS}}})/({_SECRET})", re.ASCII
)
_ASK_AGAIN = "`ccs admin invite` on the head prints a new one."


@dataclass(frozen=True, slots=True)
class Invitation:
    head: Head
    fingerprint: str
    """The fingerprint of the authority's certificate."""
    secret: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _WHOLE.fullmatch(text.strip())):
            raise InvalidInput(f"This is not a whole invitation. {_ASK_AGAIN}")
        return cls(Head(tuple(parts[1].split(",")), port=int(parts[2])), parts[3], parts[4])

    @property
    def is_for_a_standby(self) -> bool:
        return self.secret.startswith("head.")

    def __str__(self) -> str:
        return f"{','.join(self.head.addresses)}/{self.head.port}/{self.fingerprint}/{self.secret}"


def new_secret(keys: Keys, revocations: int, expires: Instant, *, standby: bool) -> str:
    """Make an invitation's secret. It is signed and not stored, so any head can check it."""
    claim = f"{'head' if standby else 'host'}.{expires}"
    signature = hmac.digest(keys.secret("invitations"), f"{claim}.{revocations}".encode(), "sha256")
    return f"{claim}.{signature.hex()[:32]}"


def check_secret(keys: Keys, revocations: int, secret: str) -> bool:
    """Raise unless the secret is valid, and return whether it invites a standby."""
    if not (parts := re.fullmatch(_SECRET, secret, re.ASCII)):
        raise Unauthenticated(f"This is no invitation. {_ASK_AGAIN}")
    standby, expires = parts[1] == "head", int(parts[2])
    if not hmac.compare_digest(secret, new_secret(keys, revocations, expires, standby=standby)):
        raise Unauthenticated(
            f"The invitation is mistyped, or a host has been revoked since. {_ASK_AGAIN}"
        )
    if expires <= time.time():
        raise Unauthenticated(f"The invitation ran out at {stamp(expires)}. {_ASK_AGAIN}")
    return standby
