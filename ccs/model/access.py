"""Who is calling, and which rights a role has."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from ccs.model.time import MINUTE

IDENTITY_LIFETIME: Final = 5 * MINUTE
"""The lifetime of the token with which a host vouches for one of its users."""
IDENTITY_ALGORITHM: Final = "ES256"
IDENTITY_AUDIENCE: Final = "ccs-access"


class Scope(StrEnum):
    READ = "read"
    SUBMIT = "submit"
    TOKENS = "tokens"
    OPERATE = "operate"
    ADMIN = "admin"
    DELEGATE = "delegate"


class Role(StrEnum):
    USER = "user"
    OPERATOR = "operator"
    ADMINISTRATOR = "administrator"


SCOPES_OF: Final = {
    Role.USER: frozenset({Scope.READ, Scope.SUBMIT, Scope.TOKENS}),
    Role.OPERATOR: frozenset({Scope.READ, Scope.SUBMIT, Scope.TOKENS, Scope.OPERATE}),
    Role.ADMINISTRATOR: frozenset(Scope),
}
DELEGATED: Final = frozenset({Scope.READ, Scope.SUBMIT})
"""The most that anyone may do in another user's name."""


@dataclass(frozen=True, slots=True)
class Caller:
    user: str
    scopes: frozenset[Scope]
    """The scopes that both the user's role and the credential allow."""
    campaign: int | None = None
    """The campaign that a worker's token is for. Such a token has no scopes."""
    host: str | None = None
    """The host that vouches for the user."""
    token: int | None = None

    @property
    def operates(self) -> bool:
        return Scope.OPERATE in self.scopes

    @property
    def administers(self) -> bool:
        return Scope.ADMIN in self.scopes

    @property
    def via(self) -> str:
        if self.token is not None:
            return f"token {self.token}"
        return f"host {self.host}" if self.host else "the island's own socket"


@dataclass(frozen=True, slots=True)
class Access:
    """The config's roles and access rules. People are named as `user` or `@group`."""

    administrators: frozenset[str] = frozenset()
    operators: frozenset[str] = frozenset()
    admin_hosts: frozenset[str] = frozenset()
    """The hosts, besides the heads, that are trusted to vouch for root and these two roles."""
    require_account: bool = False
