"""The call of ccs.v1.AccessService that shows where accounts and users stand."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from ccs.config.watch import ConfigWatch
from ccs.managers.access.accounting import Accounting
from ccs.managers.access.accounts import shares_to_proto
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.job_account import accounts_of
from ccs.managers.access.planning_link import PlanningLink
from ccs.model.access import Caller
from ccs.model.account_tree import lineage
from ccs.model.charge import Charge
from ccs.model.machine import LIMIT_KEYS, Island, Limit, Qos, admits
from ccs.model.time import DAY, Instant
from ccs.planner.fair_tree import FairTree, Party
from ccs.planner.standing import standings
from ccs.rpc.convert import duration
from ccs.rpc.internal.planning_pb2 import GetFairUse, UserCall
from ccs.rpc.v1 import access_pb2 as pb
from ccs.store.access.accounts import Accounts
from ccs.store.access.ledger import Selection

_RECENT = 30 * DAY
"""If the policy keeps no figures of use, the ledger's are shown, for so long a time."""
_VALUES = attrgetter(*LIMIT_KEYS)


@dataclass(frozen=True)
class ShareCalls:
    _config: ConfigWatch
    _accounts: Accounts
    _accounting: Accounting
    _budgets: Budgets
    _planning: PlanningLink

    async def GetShares(self, request: pb.GetSharesRequest, caller: Caller) -> pb.GetSharesResponse:
        accounts, now = self._accounts, int(time.time())
        island = accounts.add_to(self._config.island)
        fair, is_counted = await self._use(island, now)
        own = [it.name for it in accounts_of(caller.user, accounts)]
        members = {*fair.users(), *(fair.member(name, caller.user) for name in own)}
        if not accounts.by_name:
            members.add(Party(None, caller.user))
        for it in accounts.by_name.values():
            users = (*it.members, *it.member_shares)
            members.update(fair.member(it.name, user) for user in users if not user.startswith("@"))

        # Like the list of accounts, members, limits and budgets are not for everybody.
        detailed = {above.name for name in own for above in accounts.lineage(name)}
        detailed = set(accounts.tree) if caller.operates else detailed
        rows = await asyncio.to_thread(lambda: list(_rows(island, fair, members, detailed, now)))
        budgeted = [it for it in accounts.by_name.values() if it.has_budget and it.name in detailed]
        described = await self._budgets.described(budgeted)
        budgets = {
            it.name: pb.Standing(period=it.period, cpu=cpu, gpu=gpu)
            for it, (cpu, gpu) in zip(budgeted, described, strict=True)
        }
        for row in rows:
            row.deleted = bool(row.account) and row.account not in accounts.by_name
            if not row.user and row.account in budgets:
                row.MergeFrom(budgets[row.account])
            if not is_counted:
                row.ClearField("rank")
                row.ClearField("factor")
        return pb.GetSharesResponse(
            policy=island.planning.policy,
            half_life=duration(fair.half_life if is_counted else None),
            standings=(it for it in rows if it.used_seconds or not it.deleted),
            classes=(_described(qos, island) for qos in island.qos),
        )

    async def _use(self, island: Island, now: Instant) -> tuple[FairTree, bool]:
        """Return the use so far, and whether these are the figures by which the planner orders."""
        reply = await self._planning.call(UserCall(fair_use=GetFairUse()))
        fair = FairTree(reply.fair_use.half_life or _RECENT)
        fair.survey(island)
        if reply.HasField("fair_use"):
            for it in reply.fair_use.entries:
                fair.add(it.account or None, it.user, it.seconds, now)
            return fair, True
        recent = Selection(now - _RECENT)
        sums = await asyncio.to_thread(self._accounting.sums, recent, ("user", "account"))
        for (user, account), used in sums.items():
            fair.charge(Charge(user, round(used.cpu_seconds), now, account, used.gpu_seconds))
        return fair, False


def _rows(
    island: Island, fair: FairTree, members: set[Party], detailed: Collection[str], now: Instant
) -> Iterator[pb.Standing]:
    """Yield the tree from the top: each account, then its users, and then its children."""
    tree, found = (
        island.account_tree,
        standings(fair, [*members, *map(Party, island.account_tree)], now),
    )
    children: dict[str | None, list[Party]] = defaultdict(list)
    used: dict[Party, float] = defaultdict(float)
    for member in sorted(members, key=lambda it: it.user or ""):
        if member.account is None or member.account in detailed:
            children[member.account].append(member)
        for party in (member, *map(Party, lineage(tree, member.account))):
            used[party] += max(fair.used(member, now), 0)
    for name, node in tree.items():
        children[node.parent].append(Party(name))
    limits: dict[str | None, list[Limit]] = defaultdict(list)
    for limit in (it for it in island.limits if it.partition is None and it.qos is None):
        limits[limit.account].append(limit)

    def below(parent: str | None, depth: int) -> Iterator[pb.Standing]:
        for party in children[parent]:
            account, user = party
            above = lineage(tree, account)
            names = (*above, None) if user else (account,)
            binding = (it for name in (*names, *["*"] * bool(account)) for it in limits[name])
            is_shown = account is None or account in detailed
            standing = found.get(party)
            yield pb.Standing(
                account=account or "",
                user=user or "",
                parent=parent or "",
                depth=depth,
                shares=shares_to_proto(fair.shares(party)),
                used_seconds=used[party],
                limits=_tightest(binding, user) if is_shown else {},
                classes=[
                    it.name for it in island.qos if is_shown and admits(it, user or "", above)
                ],
                **(standing._asdict() if standing else {}),
            )
            if user is None:
                yield from below(account, depth + 1)

    return below(None, 0)


def _described(qos: Qos, island: Island) -> pb.ServiceClass:
    everywhere = (it for it in island.limits if it.account is None and it.partition is None)
    limits = [it for it in everywhere if it.qos in (qos.name, "*")]
    return pb.ServiceClass(
        name=qos.name,
        priority=qos.priority,
        preemptible=qos.preemptible,
        limits=_tightest(limits, None),
        member_limits=_tightest(limits, "*"),
    )


def _tightest(limits: Iterable[Limit], user: str | None) -> dict[str, int]:
    """Return the limits that count this user's work by itself, or with no user, all work."""
    tightest: dict[str, int] = {}
    for limit in (it for it in limits if it.user in ((user, "*") if user else (None,))):
        for key, value in zip(LIMIT_KEYS, _VALUES(limit), strict=True):
            if value is not None:
                tightest[key] = (max if key == "min_notice" else min)(
                    value, tightest.get(key, value)
                )
    return tightest
