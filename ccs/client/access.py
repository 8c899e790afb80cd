"""`client.access`: identity, tokens, accounts and the audit trail."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Unpack

from ccs.client import encode
from ccs.client.accounting import ACCESS
from ccs.client.accounts import (
    Account,
    AccountChanges,
    AccountsSet,
    Shares,
    account_from,
    listed,
    order_for,
    shares_from,
)
from ccs.client.blocking import Blocking, blocking
from ccs.client.calls.base import Calls
from ccs.config.client import Entry
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_DURATION, MAX_PAGE_SIZE
from ccs.parsing.keywords import Duration, Time, Words, seconds, text
from ccs.rpc.convert import duration
from ccs.rpc.v1 import access_pb2 as pb


@dataclass(frozen=True, slots=True)
class Identity:
    user: str
    role: str
    scopes: tuple[str, ...]
    via: str
    accounts: tuple[str, ...]
    default_account: str | None
    island: str


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    name: str
    user: str
    scopes: tuple[str, ...]
    created: datetime
    expires: datetime
    acts_for: tuple[str, ...]
    secret: str = field(default="", repr=False)
    environment: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Only a new token has `secret` and `environment`. In that environment `Client` uses it."""


@dataclass(frozen=True, slots=True)
class AuditEntry:
    id: int
    time: datetime
    user: str
    via: str
    action: str
    details: str
    outcome: str | None
    """The outcome is None if the call was cut off."""


class AsyncAccess(Calls):
    async def whoami(self) -> Identity:
        it = await self._call(ACCESS.WhoAmI, pb.WhoAmIRequest())
        return Identity(
            user=it.user,
            role=it.role,
            scopes=tuple(it.scopes),
            via=it.via,
            accounts=tuple(it.accounts),
            default_account=it.default_account or None,
            island=it.island,
        )

    async def create_token(
        self,
        name: str,
        *,
        scopes: Words = (),
        lifetime: Duration | None = None,
        user: str | None = None,
        acts_for: Words = (),
    ) -> Token:
        """Create a token. By default it may read and submit, as you, for 30 days."""
        length = None if lifetime is None else min(max(seconds(lifetime), 0), MAX_DURATION)
        order = pb.CreateTokenRequest(
            name=text(name),
            user=text(user or ""),
            scopes=listed(scopes),
            lifetime=duration(length),
            acts_for=listed(acts_for),
        )
        await self.whoami()  # Wait out a restart here, since the next call is not repeatable.
        made = await self._call(ACCESS.CreateToken, order, repeatable=False)
        location = self._connection.location
        if made.addresses:
            environment = Entry(tuple(made.addresses), made.authority).environment()
        elif location.home:
            environment = {"CCS_HOME": str(location.home.path)}
        else:
            environment = {"CCS_SERVER": location.address}
        environment["CCS_TOKEN"] = made.secret
        return replace(_token(made.token), secret=made.secret, environment=environment)

    async def tokens(self, *, all_users: bool = False) -> list[Token]:
        query = pb.ListTokensRequest(all_users=all_users)
        return await self._read_pages(
            ACCESS.ListTokens, query, lambda page: map(_token, page.tokens)
        )

    async def revoke_token(self, id: int) -> None:
        """Revoke a token and the tokens that were made with it. Their open streams end."""
        if not 0 < id < 2**63:
            raise InvalidInput(f"{id} is not the id of a token. `ccs token ls` lists yours.")
        await self._call(ACCESS.RevokeToken, pb.RevokeTokenRequest(id=id))

    async def accounts(self) -> list[Account]:
        """List your accounts. An operator gets all accounts."""
        answer = await self._call(ACCESS.ListAccounts, pb.ListAccountsRequest())
        return [account_from(account) for account in answer.accounts]

    async def set_account(self, name: str, **changes: Unpack[AccountChanges]) -> Account:
        """Make an account, or change what is given. `math.inf` hours lift a budget."""
        answer = await self._call(ACCESS.SetAccount, order_for(name, changes))
        return account_from(answer.account, tuple(answer.notes))

    async def set_accounts(
        self, accounts: Mapping[str, AccountChanges], *, dry_run: bool = False
    ) -> AccountsSet:
        """Make or change all these accounts, or none. Users unknown to the head are left out."""
        orders = [order_for(name, changes) for name, changes in accounts.items()]
        order = pb.SetAccountsRequest(accounts=orders, dry_run=dry_run)
        it = await self._call(ACCESS.SetAccounts, order)
        return AccountsSet(tuple(it.changed), tuple(it.unknown_users), tuple(it.notes))

    async def delete_account(self, name: str) -> tuple[str, ...]:
        """Delete an account, and return sentences on what became of its work and its children."""
        order = pb.DeleteAccountRequest(name=text(name))
        return tuple((await self._call(ACCESS.DeleteAccount, order)).notes)

    async def shares(self) -> Shares:
        """Return the tree of accounts, and where each account and user stands in it."""
        return shares_from(await self._call(ACCESS.GetShares, pb.GetSharesRequest()))

    async def audit(
        self, *, since: Time | None = None, user: str | None = None, last: int | None = None
    ) -> list[AuditEntry]:
        """List the entries of the audit trail, oldest first."""
        query = pb.ListAuditRequest(
            since=encode.timestamp(since),
            user=text(user or ""),
            page_size=min(last or MAX_PAGE_SIZE, MAX_PAGE_SIZE),
        )
        newest_first = await self._read_pages(
            ACCESS.ListAudit, query, lambda page: map(_entry, page.entries), last
        )
        return newest_first[::-1]


class Access(Blocking[AsyncAccess]):
    whoami = blocking(AsyncAccess.whoami)
    create_token = blocking(AsyncAccess.create_token)
    tokens = blocking(AsyncAccess.tokens)
    revoke_token = blocking(AsyncAccess.revoke_token)
    accounts = blocking(AsyncAccess.accounts)
    set_account = blocking(AsyncAccess.set_account)
    set_accounts = blocking(AsyncAccess.set_accounts)
    shares = blocking(AsyncAccess.shares)
    delete_account = blocking(AsyncAccess.delete_account)
    audit = blocking(AsyncAccess.audit)


def _token(it: pb.Token) -> Token:
    created, expires = it.created.ToDatetime(UTC), it.expires.ToDatetime(UTC)
    return Token(it.id, it.name, it.user, tuple(it.scopes), created, expires, tuple(it.acts_for))


def _entry(it: pb.AuditEntry) -> AuditEntry:
    time = it.time.ToDatetime(UTC)
    return AuditEntry(it.id, time, it.user, it.via, it.action, it.details, it.outcome or None)
