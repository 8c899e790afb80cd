"""Identifies a caller by the island's own socket, a host's signed statement, or a token."""

import base64
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from ccs.config.cluster_config import ClusterConfig
from ccs.managers.access.user_lookup import is_among, island_owner, uid_of
from ccs.model.access import (
    DELEGATED,
    IDENTITY_ALGORITHM,
    IDENTITY_AUDIENCE,
    SCOPES_OF,
    Caller,
    Role,
    Scope,
)
from ccs.model.errors import Denied, Unauthenticated
from ccs.model.head import Member
from ccs.model.machine import Island
from ccs.model.time import MINUTE, Instant, stamp
from ccs.rpc.callers import ACTING_FOR, AUTHORIZATION
from ccs.rpc.keys import Keys, revoked
from ccs.store.access.tokens import PREFIX, Token, Tokens

Credential: TypeAlias = Callable[[], Caller]
"""Returns the caller with its current rights. Open streams call it again to notice revocation."""

_CLOCK_SKEW = 2 * MINUTE
_FIRST_HUMAN_UID = 1000


class _Vouched(NamedTuple):
    user: str
    is_root: bool
    host: Member
    expires: Instant


class Authenticator:
    def __init__(self, island: Island, keys: Keys, tokens: Tokens) -> None:
        self._keys = keys
        self._tokens = tokens
        self._verified = lru_cache(maxsize=4096)(self._verify)
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._island = island
        self._host_keys = {member.name: member.key for member in island.head.members}
        home = self._keys.home
        self._doubts_rights = (
            home.cluster_config.exists() and ClusterConfig.load(home).rights_unconfirmed
        )

    def credential(self, peer: str, metadata: Mapping[str, str]) -> Credential:
        acting_for = unquote(metadata[ACTING_FOR]) if ACTING_FOR in metadata else None
        scheme, _, secret = metadata.get(AUTHORIZATION, "").partition(" ")
        if not scheme and peer.startswith("unix:"):  # Only the owner can open that socket.
            if acting_for is None:
                return partial(Caller, island_owner(), SCOPES_OF[Role.ADMINISTRATOR])
            return partial(Caller, acting_for, DELEGATED)
        if scheme.lower() != "bearer":
            raise Unauthenticated(
                "The island does not know who you are. Work on a host that has joined it, or set "
                "CCS_TOKEN to a token from `ccs token create`."
            )
        if secret.startswith(PREFIX):
            return partial(self._by_token, secret, acting_for)
        vouched = self._verified(secret)
        if vouched.expires + _CLOCK_SKEW < time.time():
            raise Unauthenticated(
                f"The word of the host {vouched.host.name} for you expired at "
                f"{stamp(vouched.expires)}. Is its clock right?"
            )
        if acting_for not in (None, vouched.user):
            raise Denied("Only a delegating token can act for another user.")
        return partial(self._by_host, vouched)

    def role_of(self, user: str) -> Role:
        access = self._island.access
        if self.is_in_doubt(user):
            return Role.USER
        if user in ("root", island_owner()) or is_among(user, access.administrators):
            return Role.ADMINISTRATOR
        return Role.OPERATOR if is_among(user, access.operators) else Role.USER

    def is_in_doubt(self, user: str) -> bool:
        """Whether the user's role and accounts are those of a backup, and not yet confirmed."""
        return self._doubts_rights and user not in ("root", island_owner())

    def host_key(self, host: str) -> str | None:
        return self._host_keys.get(host)

    def stands(self, token: Token) -> bool:
        """Tell whether the host that vouched for a token, if any, is still a member."""
        return token.host is None or self.host_key(token.host) == token.host_key

    def _by_host(self, vouched: _Vouched) -> Caller:
        """Root on a host can vouch for anybody, so only admin hosts and heads confer roles."""
        user, host = vouched.user, vouched.host
        if self.host_key(host.name) != host.key:
            raise revoked(host.name)
        if host.is_head or host.name in self._island.access.admin_hosts:
            scopes = SCOPES_OF[self.role_of(user)]
        elif vouched.is_root or uid_of(user) == 0:
            scopes = frozenset({Scope.READ})
        else:
            scopes = SCOPES_OF[Role.USER]
        return Caller(user, scopes, host=host.name)

    def _by_token(self, secret: str, acting_for: str | None) -> Caller:
        token = self._tokens.find(secret)
        if token is None or token.expires <= time.time() or not self.stands(token):
            raise Unauthenticated(
                "The token has expired, was revoked, or is not one of this island. "
                "`ccs token create` makes a new one."
            )
        if token.user != island_owner() and uid_of(token.user) is None:
            raise Unauthenticated(f"The token stands for {token.user}, who is no longer a user.")
        scopes = token.scopes & SCOPES_OF[self.role_of(token.user)]
        caller = Caller(token.user, scopes, token.campaign, token=token.id)
        if Scope.DELEGATE in scopes:
            user = _delegated(token, acting_for)
            return replace(caller, user=user, scopes=scopes & DELEGATED)
        if Scope.DELEGATE in token.scopes:
            raise Unauthenticated(f"The token is {token.user}'s, who may no longer delegate.")
        if acting_for not in (None, token.user):
            raise Denied("Only a delegating token can act for another user.")
        return caller

    def _verify(self, text: str) -> _Vouched:
        import jwt  # A personal island never needs this import or the next.
        from cryptography import x509

        if not self._host_keys:
            raise Unauthenticated("The token is not one of this island.")
        try:
            certificate = base64.b64decode(jwt.get_unverified_header(text)["x5c"][0])
            key = x509.load_der_x509_certificate(certificate).public_key()
            claims = jwt.decode(
                text,
                key,  # type: ignore[arg-type]
                algorithms=[IDENTITY_ALGORITHM],
                audience=IDENTITY_AUDIENCE,
                options={"require": ["sub", "uid", "exp"], "verify_exp": False},
            )
            user, expires = str(claims["sub"]), int(claims["exp"])
        except (jwt.PyJWTError, LookupError, TypeError, ValueError, OverflowError):
            raise Unauthenticated("The token is not one of this island.") from None
        if not (user and user.isprintable() and expires >= 0):
            raise Unauthenticated("The token is not one of this island.")
        host = self._keys.member(self._island, certificate)
        return _Vouched(user, claims["uid"] == 0, host, expires)


def _delegated(token: Token, user: str | None) -> str:
    if not user:
        raise Denied("A delegating token must name the user that it acts for, in each call.")
    if (uid := uid_of(user)) is None:
        raise Denied(f"There is no user {user[:80]!r}.")
    if uid == 0 or user == island_owner():
        raise Denied(f"No token can act for {user}.")
    if not (is_among(user, token.acts_for) if token.acts_for else uid >= _FIRST_HUMAN_UID):
        raise Denied(f"This token may not act for {user}.")
    return user
