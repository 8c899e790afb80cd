"""Stores tokens. Only a digest of each secret is kept, so reading the database grants no access."""

import hashlib
import secrets
from dataclasses import asdict, dataclass, replace
from typing import Final

from sqlalchemy import insert, select, update

from ccs.model.access import Scope
from ccs.model.time import Instant
from ccs.store.access.tables import tokens
from ccs.store.database import Database

PREFIX: Final = "ccs_"


@dataclass(frozen=True, slots=True)
class Token:
    name: str
    user: str
    scopes: frozenset[Scope]
    created: Instant
    expires: Instant
    campaign: int | None = None
    acts_for: frozenset[str] = frozenset()
    parent: int | None = None
    """The id of the token with which this token was created."""
    host: str | None = None
    host_key: str | None = None
    """The host, and its key, that vouched for the creation of this token or its parent."""
    id: int = 0


class Tokens:
    """The tokens that are not revoked, cached in memory so that a call costs no query."""

    def __init__(self, database: Database, now: Instant) -> None:
        self._database = database
        self._by_digest: dict[str, Token] = {}
        query = select(tokens).where(tokens.c.revoked.is_(None), tokens.c.expires > now)
        for row in database.rows(query.order_by(tokens.c.id)):
            saved = row._asdict()
            del saved["revoked"]
            saved["scopes"] = frozenset(map(Scope, row.scopes.split()))
            saved["acts_for"] = frozenset(row.acts_for.split())
            digest = saved.pop("digest")
            self._by_digest[digest] = Token(**saved)

    def find(self, secret: str) -> Token | None:
        return self._by_digest.get(_digest(secret))

    def valid(self, now: Instant) -> list[Token]:
        """Return the tokens that are neither revoked nor expired, in the order of their ids."""
        self._by_digest = {key: it for key, it in self._by_digest.items() if it.expires > now}
        return list(self._by_digest.values())

    def add(self, token: Token) -> tuple[Token, str]:
        """Store a token, and return it with its id, along with its secret."""
        secret = PREFIX + secrets.token_hex(32)
        row = asdict(token) | {
            "digest": _digest(secret),
            "scopes": " ".join(sorted(token.scopes)),
            "acts_for": " ".join(sorted(token.acts_for)),
        }
        del row["id"]
        with self._database.writing() as connection:
            key = connection.execute(insert(tokens), row).inserted_primary_key
        assert key is not None
        token = self._by_digest[_digest(secret)] = replace(token, id=key.id)
        return token, secret

    def revoke(self, id: int, now: Instant) -> None:
        """Revoke a token and all tokens that descend from it."""
        ids = {id}
        for token in self._by_digest.values():  # A parent comes before its children.
            if token.parent in ids:
                ids.add(token.id)
        with self._database.writing() as connection:
            connection.execute(update(tokens).where(tokens.c.id.in_(ids)).values(revoked=now))
        self._by_digest = {key: it for key, it in self._by_digest.items() if it.id not in ids}


def _digest(secret: str) -> str:
    """The secret is random and long, so it needs neither salt nor a slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()
