"""The calls of ccs.v1.AccessService about users and their accounts."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ccs.config.watch import ConfigWatch
from ccs.managers.access.account_changes import Draft, drop_unknown_users
from ccs.managers.access.authentication import Authenticator
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.job_account import accounts_of
from ccs.managers.access.planning_link import PlanningLink
from ccs.model.access import Caller, Scope
from ccs.model.errors import CcsError
from ccs.model.notation import count, listing
from ccs.rpc.internal.planning_pb2 import AccountsChanged, UserCall
from ccs.rpc.v1 import access_pb2 as pb
from ccs.store.access.accounts import Account, Accounts


@dataclass(frozen=True)
class AccountCalls:
    _config: ConfigWatch
    _accounts: Accounts
    _budgets: Budgets
    _authenticator: Authenticator
    _planning: PlanningLink
    _on_new_tree: Callable[[], None]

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
        draft = Draft(self._accounts.with_deleted)
        draft.set(request)
        changed = draft.changed()
        account = next((it for it in changed if it.name == request.name), None)
        account = account or self._accounts.by_name[request.name]
        notes = await self._save(changed)
        [described] = await self._described([account])
        return pb.SetAccountResponse(account=described, notes=notes)

    async def SetAccounts(
        self, request: pb.SetAccountsRequest, caller: Caller
    ) -> pb.SetAccountsResponse:
        draft, unknown = Draft(self._accounts.with_deleted), set[str]()
        for each in request.accounts:
            unknown |= drop_unknown_users(each)
            draft.set(each)
        changed = draft.changed()
        return pb.SetAccountsResponse(
            changed=[account.name for account in changed],
            unknown_users=sorted(unknown),
            notes=() if request.dry_run else await self._save(changed),
        )

    async def DeleteAccount(
        self, request: pb.DeleteAccountRequest, caller: Caller
    ) -> pb.DeleteAccountResponse:
        draft = Draft(self._accounts.with_deleted)
        draft.delete(request.name)
        return pb.DeleteAccountResponse(notes=await self._save(draft.changed()))

    async def ListAccounts(
        self, request: pb.ListAccountsRequest, caller: Caller
    ) -> pb.ListAccountsResponse:
        own = {account.name for account in accounts_of(caller.user, self._accounts)}
        shown = [
            it for name, it in self._accounts.by_name.items() if caller.operates or name in own
        ]
        return pb.ListAccountsResponse(accounts=await self._described(shown))

    async def _save(self, changed: Sequence[Account]) -> list[str]:
        """Save the accounts, put them into force, and say what that means for work."""
        accounts = self._accounts
        before, old_tree = accounts.with_deleted, (accounts.tree, accounts.limits)
        accounts.save(*changed)
        notes = list(_consequences(before, changed))
        if old_tree == (accounts.tree, accounts.limits):
            return notes
        self._on_new_tree()
        try:
            # The planner must hear of the change even if the client hangs up.
            call = self._planning.call(UserCall(accounts_changed=AccountsChanged()))
            over = sorted((await asyncio.shield(call)).over_limit)
        except CcsError:
            return [*notes, "The planning manager is away, and applies this when it is back."]
        if over:
            notes.append(
                f"Work that runs or is promised exceeds a limit, and keeps its slots: "
                f"{listing(over)}. Other work under that limit waits for it."
            )
        return notes

    async def _described(self, accounts: Sequence[Account]) -> list[pb.Account]:
        return [
            pb.Account(
                name=it.name,
                members=sorted(it.members),
                default_for=sorted(it.default_for),
                period=it.period,
                cpu=cpu,
                gpu=gpu,
                parent=it.parent or "",
                shares=shares_to_proto(it.shares),
                member_shares=(
                    pb.MemberShares(user=user, shares=shares_to_proto(shares))
                    for user, shares in it.member_shares.items()
                ),
                limits=(
                    pb.AccountLimit(user=user, key=key, value=value)
                    for user, values in it.limits.items()
                    for key, value in values.items()
                ),
            )
            for it, (cpu, gpu) in zip(
                accounts, await self._budgets.described(accounts), strict=True
            )
        ]


def shares_to_proto(shares: int | None) -> int:
    return -1 if shares is None else shares


def _consequences(before: Mapping[str, Account], changed: Sequence[Account]) -> Iterator[str]:
    moved: dict[str | None, list[str]] = {}
    for account in changed:
        if (old := before.get(account.name)) is None or old.is_deleted:
            continue
        if account.is_deleted:
            counts = f", and both still count for {account.parent}" if account.parent else ""
            yield f"Its requests go on, its usage stays on record{counts}."
            if old.limits or old.has_budget:
                yield "Its own limits and budgets no longer hold."
        elif old.parent != account.parent:
            moved.setdefault(account.parent, []).append(account.name)
    for parent, names in moved.items():
        where = f"to {parent}" if parent else "to the top"
        yield (
            f"Moved {count(len(names), 'account')} {where}, with all work and past use: "
            f"{listing(names)}."
        )
