"""The calls of ccs.v1.AccessService about users and their accounts."""

from dataclasses import dataclass, replace

from ccs.config.watch import ConfigWatch
from ccs.managers.access import checks
from ccs.managers.access.authentication import Authenticator
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.job_account import accounts_of
from ccs.managers.access.user_lookup import exists
from ccs.model.access import Caller, Scope
from ccs.model.errors import InvalidInput, NotFound
from ccs.model.notation import listing
from ccs.rpc.v1 import access_pb2 as pb
from ccs.store.access.accounts import Account, Accounts, Period


@dataclass(frozen=True)
class AccountCalls:
    _config: ConfigWatch
    _accounts: Accounts
    _budgets: Budgets
    _authenticator: Authenticator

    async def WhoAmI(self, request: pb.WhoAmIRequest, caller: Caller) -> pb.WhoAmIResponse:
        own = [account.name for account in accounts_of(caller.user, self._accounts)]
        return pb.WhoAmIResponse(
            user=caller.user,
            role=self._authenticator.role_of(caller.user),
            scopes=[scope for scope in Scope if scope in caller.scopes],
            via=caller.via,
            accounts=sorted(own),
            default_account=next(iter(own), None),
            island=self._config.island.name,
        )

    async def SetAccount(
        self, request: pb.SetAccountRequest, caller: Caller
    ) -> pb.SetAccountResponse:
        _check(request)
        old = self._accounts.by_name.get(request.name, Account(request.name))
        gone, defaulting = set(request.remove_members), set(request.default_for)
        account = Account(
            name=old.name,
            members=old.members.union(request.add_members, defaulting) - gone,
            default_for=(old.default_for | defaulting) - gone,
            period=Period(request.period or old.period),
            cpu_seconds=_limit(request, "cpu_seconds", old.cpu_seconds),
            gpu_seconds=_limit(request, "gpu_seconds", old.gpu_seconds),
        )
        checks.check_people(account.members)
        others = (
            replace(other, default_for=other.default_for - defaulting)
            for other in self._accounts.by_name.values()
            if other.name != account.name and other.default_for & defaulting
        )
        self._accounts.save(account, *others)
        return pb.SetAccountResponse(account=await self._described(account))

    async def DeleteAccount(
        self, request: pb.DeleteAccountRequest, caller: Caller
    ) -> pb.DeleteAccountResponse:
        if request.name not in self._accounts.by_name:
            raise NotFound(
                f"There is no account {request.name[:80]!r}. `ccs admin account ls` lists all."
            )
        self._accounts.save(Account(request.name, is_deleted=True))
        return pb.DeleteAccountResponse()

    async def ListAccounts(
        self, request: pb.ListAccountsRequest, caller: Caller
    ) -> pb.ListAccountsResponse:
        own = {account.name for account in accounts_of(caller.user, self._accounts)}
        shown = [
            it for name, it in self._accounts.by_name.items() if caller.operates or name in own
        ]
        return pb.ListAccountsResponse(accounts=[await self._described(it) for it in shown])

    async def _described(self, account: Account) -> pb.Account:
        used, committed = await self._budgets.balance(account)
        cpu, gpu = (
            pb.Budget(
                limit_seconds=getattr(account, field),
                used_seconds=round(getattr(used, field)),
                committed_seconds=min(round(getattr(committed, field)), 2**62),
            )
            for field in ("cpu_seconds", "gpu_seconds")
        )
        return pb.Account(
            name=account.name,
            members=sorted(account.members),
            default_for=sorted(account.default_for),
            period=account.period,
            cpu=cpu,
            gpu=gpu,
        )


def _check(request: pb.SetAccountRequest) -> None:
    checks.check_word("An account's name", request.name)
    checks.check_people([*request.add_members, *request.default_for])
    if request.period and request.period not in list(Period):
        raise InvalidInput(f"A period is one of {listing(Period)}.")
    if groups := [name for name in request.default_for if name.startswith("@")]:
        raise InvalidInput(f"{groups[0]} is a group. Only a user has a default account.")
    for name in (*request.add_members, *request.default_for):
        if not exists(name):
            raise InvalidInput(f"The head knows no Unix user or @group {name!r}.")


def _limit(request: pb.SetAccountRequest, field: str, old: int | None) -> int | None:
    asked = next((value for it, value in request.ListFields() if it.name == field), old)
    return None if asked is None or asked < 0 else int(asked)
