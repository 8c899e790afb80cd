"""The calls of ccs.v1.AccessService that make, list and revoke tokens."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ccs.config.watch import ConfigWatch
from ccs.managers.access import checks
from ccs.managers.access.audit_details import in_words
from ccs.managers.access.authentication import Authenticator
from ccs.managers.access.user_lookup import is_privileged, island_owner, uid_of
from ccs.model.access import DELEGATED, SCOPES_OF, Caller, Scope
from ccs.model.errors import Denied, InvalidInput, NotFound, Refused, Unauthenticated
from ccs.model.notation import listing
from ccs.model.time import DAY, Instant
from ccs.rpc.convert import timestamp
from ccs.rpc.keys import Keys, read
from ccs.rpc.v1 import access_pb2 as pb
from ccs.store.access.audit import DONE, AuditTrail
from ccs.store.access.tokens import Token, Tokens

_DEFAULT_LIFETIME = 30 * DAY
_MAX_LIFETIME = 366 * DAY
_MAX_PER_USER = 1_000


@dataclass(frozen=True)
class TokenCalls:
    _config: ConfigWatch
    _keys: Keys
    _tokens: Tokens
    _authenticator: Authenticator
    _trail: AuditTrail

    async def CreateToken(
        self, request: pb.CreateTokenRequest, caller: Caller
    ) -> pb.CreateTokenResponse:
        now, user = int(time.time()), request.user or caller.user
        checks.check_name("A token's name", request.name)
        checks.check_people(request.acts_for)
        scopes, campaign = _scopes(request.scopes)
        if request.acts_for and Scope.DELEGATE not in scopes:
            raise InvalidInput("--for goes with the scope delegate.")
        lifetime = request.lifetime.seconds if request.HasField("lifetime") else _DEFAULT_LIFETIME
        if not 1 <= lifetime <= _MAX_LIFETIME:
            raise InvalidInput("A token's lifetime must be from 1s to 366d.")
        self._check_rights(caller, user, scopes or frozenset({Scope.SUBMIT}))
        valid = self._valid(now)
        if sum(token.user == user for token in valid) >= _MAX_PER_USER:
            raise Refused(
                f"A user may have {_MAX_PER_USER:,} tokens. `ccs token revoke` ends some."
            )

        expires, host = now + lifetime, caller.host
        if caller.token is not None:
            parent = next((token for token in valid if token.id == caller.token), None)
            if parent is None:
                raise Unauthenticated("The token has just expired.")
            expires, host = min(expires, parent.expires), parent.host
        token, secret = self._tokens.add(
            Token(
                *(request.name, user, scopes, now, expires, campaign),
                acts_for=frozenset(request.acts_for),
                parent=caller.token,
                host=host,
                host_key=self._authenticator.host_key(host) if host else None,
            )
        )
        described = _described(token)
        self._trail.add(now, caller.user, caller.via, "CreateToken", in_words(described), DONE)
        endpoints = self._config.island.head.endpoints()
        return pb.CreateTokenResponse(
            token=described,
            secret=secret,
            addresses=endpoints,
            authority=read(self._keys.authority).decode() if endpoints else "",
        )

    async def ListTokens(
        self, request: pb.ListTokensRequest, caller: Caller
    ) -> pb.ListTokensResponse:
        if request.all_users and not caller.administers:
            raise Denied("Only an administrator may list everybody's tokens.")
        size, after_id = checks.page(request.page_size, request.page_token)
        found = [
            token
            for token in self._valid(int(time.time()))
            if token.id > after_id and (request.all_users or token.user == caller.user)
        ]
        return pb.ListTokensResponse(
            tokens=map(_described, found[:size]),
            next_page_token=str(found[size - 1].id) if len(found) > size else "",
        )

    async def RevokeToken(
        self, request: pb.RevokeTokenRequest, caller: Caller
    ) -> pb.RevokeTokenResponse:
        now = int(time.time())
        token = next((token for token in self._valid(now) if token.id == request.id), None)
        if token is None:
            raise NotFound(f"There is no valid token {request.id}. `ccs token ls` lists yours.")
        if token.user != caller.user and not caller.administers:
            raise Denied(f"Token {token.id} is another user's.")
        self._tokens.revoke(token.id, now)
        return pb.RevokeTokenResponse()

    def _valid(self, now: Instant) -> list[Token]:
        return list(filter(self._authenticator.stands, self._tokens.valid(now)))

    def _check_rights(self, caller: Caller, user: str, scopes: frozenset[Scope]) -> None:
        if user != caller.user and not caller.administers:
            raise Denied("Only an administrator may make a token for another user.")
        if is_privileged(user) and not is_privileged(caller.user):
            raise Denied(f"Only {user} may make a token for {user}, whose jobs can do anything.")
        if user != island_owner() and uid_of(user) is None:
            raise InvalidInput(f"The head knows no Unix user {user[:80]!r}.")
        role = self._authenticator.role_of(user)
        if beyond := scopes - SCOPES_OF[role]:
            raise Denied(f"{user} has the role {role}, which lacks the scope {min(beyond)}.")
        if beyond := scopes - caller.scopes:
            raise Denied(
                f"You lack the scope {min(beyond)} by way of {caller.via}, so cannot pass it on."
            )


def _scopes(names: Sequence[str]) -> tuple[frozenset[Scope], int | None]:
    if len(names) == 1 and (match := re.fullmatch(r"campaign:([0-9]{1,18})", names[0])):
        return frozenset(), int(match[1])
    if unknown := set(names).difference(Scope):
        raise InvalidInput(
            f"There is no scope {min(unknown)[:80]!r}. There are {listing(Scope)}, "
            "and campaign:ID, which goes alone."
        )
    scopes = frozenset(map(Scope, names)) | {Scope.READ} if names else DELEGATED
    if Scope.DELEGATE in scopes and not scopes <= DELEGATED | {Scope.DELEGATE}:
        raise InvalidInput("The scope delegate goes only with read and submit.")
    return scopes, None


def _described(token: Token) -> pb.Token:
    scopes = [scope.value for scope in Scope if scope in token.scopes]
    return pb.Token(
        id=token.id,
        name=token.name,
        user=token.user,
        scopes=scopes or [f"campaign:{token.campaign}"],
        created=timestamp(token.created),
        expires=timestamp(token.expires),
        acts_for=sorted(token.acts_for),
    )
