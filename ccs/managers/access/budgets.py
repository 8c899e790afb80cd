"""Keeps a call from reaching the planner if an account could not pay for it.

Work must be covered by the budget of its account, and by that of each account above it.
The planner extends jobs without a time limit by itself, so it is told how far their budgets go.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from ccs.managers.access.accounting import Accounting
from ccs.managers.access.costs import Cost, Costs, each_second, is_free, time_left, time_run
from ccs.managers.access.rate_limit import FairSemaphore
from ccs.model.errors import CcsError, Refused
from ccs.model.machine import Island
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.time import FOREVER, HOUR, MINUTE, Instant, Seconds
from ccs.rpc.convert import altered_terms, terms_from_proto
from ccs.rpc.internal.planning_pb2 import Allowances, Reply, UserCall
from ccs.rpc.v1 import island_pb2 as pb
from ccs.rpc.v1.access_pb2 import Budget
from ccs.store.access.accounts import Account, Accounts, Period
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import Row, terms_from_json

_Bill = list[tuple[str | None, Cost]]
"""The most that a call can add to what each account owes."""
_PAUSE_SECONDS = 5
_NEAR_SECONDS = 11 * MINUTE
"""The planner extends a job at most ten minutes before its limit, or at its warning."""


class Budgets:
    def __init__(
        self, island: Island, accounts: Accounts, accounting: Accounting, store: Reader
    ) -> None:
        self._accounts = accounts
        self._accounting = accounting
        self._store = store
        self._queue = FairSemaphore(1)
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._costs = Costs(island)
        self._pause = min(_PAUSE_SECONDS, *(it.default_time / 8 for it in island.partitions))

    async def run(self, send: Callable[[UserCall], Awaitable[Reply]]) -> NoReturn:
        while True:
            await asyncio.sleep(self._pause)
            with suppress(CcsError):  # The next round tries again.
                if limits := await self._allowances():
                    await send(UserCall(allowances=Allowances(limits=limits)))

    async def _allowances(self) -> dict[int, Seconds]:
        """Share what is left of each budget among the jobs that are about to be extended."""
        if not any(account.has_budget for account in self._accounts.by_name.values()):
            return {}
        near: dict[str, list[Row]] = {}
        more: dict[Row, Seconds] = {}
        now = int(time.time())
        for row in await asyncio.to_thread(self._store.holding):
            terms = terms_from_json(row.terms)
            extends = terms.account and terms.is_open_ended and not is_free(terms)
            if extends and time_left(row, now) <= _NEAR_SECONDS + (terms.warning or 0):
                more[row] = FOREVER
                for account in self._budgeted(terms.account):
                    near.setdefault(account.name, []).append(row)
        accounts = [self._accounts.by_name[name] for name in near]
        for account, balance in zip(accounts, await self.balances(accounts), strict=True):
            rows = near[account.name]
            rate = sum(map(each_second, rows), Cost())
            covered = _seconds_covered(account, sum(balance, Cost()), rate)
            more |= {row: min(more[row], covered) for row in rows}
        return {row.id: row.duration + seconds for row, seconds in more.items()}

    async def balances(self, accounts: Sequence[Account]) -> list[tuple[Cost, Cost]]:
        """Return each subtree's usage in this period, and what its unfinished work may use."""
        subtrees = {it.name: (self._accounts.subtree(it.name), it.period) for it in accounts}
        found = await asyncio.to_thread(self._accounting.balances, subtrees) if accounts else []
        return [
            (
                Cost(used.cpu_seconds, used.gpu_seconds),
                Cost(cpu_seconds, gpu_seconds) + self._still_to_come(others, now),
            )
            for now, used, cpu_seconds, gpu_seconds, others in found
        ]

    async def described(self, accounts: Sequence[Account]) -> list[list[Budget]]:
        """Return the CPU budget and the GPU budget of each account."""
        balances = await self.balances(accounts)
        return [
            [
                Budget(
                    limit_seconds=getattr(account, field),
                    used_seconds=round(getattr(used, field)),
                    committed_seconds=min(round(getattr(committed, field)), 2**62),
                )
                for field in ("cpu_seconds", "gpu_seconds")
            ]
            for account, (used, committed) in zip(accounts, balances, strict=True)
        ]

    async def within(self, call: UserCall, send: Callable[[UserCall], Awaitable[Reply]]) -> Reply:
        """Check and send calls that cost something one by one, so no hours are spent twice.

        Users take turns, so that one user's flood of calls does not delay the others.
        """
        if not self.may_cost(call):
            return await send(call)

        async def in_turn() -> Reply:
            try:
                await self._check(self._bill(call, int(time.time())))
                return await send(call)
            finally:
                self._queue.leave()

        await self._queue.enter(call.user)
        # If the client hangs up, the turn must still last until the planner has answered.
        return await asyncio.shield(in_turn())

    def may_cost(self, call: UserCall) -> bool:
        if (what := call.WhichOneof("what")) == "submit":
            return bool(self._budgeted(call.submit.terms.account))
        accounts = self._accounts.by_name.values()
        is_growth = what in ("alter", "extend", "resize", "requeue")
        return is_growth and any(account.has_budget for account in accounts)

    def _budgeted(self, name: str | None) -> list[Account]:
        """Return the accounts whose budgets pay for work in this one, the nearest first."""
        return [account for account in self._accounts.lineage(name) if account.has_budget]

    def _bill(self, call: UserCall, now: Instant) -> _Bill:
        what = call.WhichOneof("what") or ""
        if what == "submit":
            return self._for_submit(call, now)
        rows = self._store.requests(states=UNFINISHED, ids=[getattr(call, what).target.id])
        if what == "alter":
            return self._for_alter(call.alter, [r for r in rows if r.state != State.RUNNING], now)
        return [(terms_from_json(row.terms).account, _growth(call, row, now)) for row in rows]

    def _for_submit(self, call: UserCall, now: Instant) -> _Bill:
        submit, key = call.submit, call.submit.idempotency_key
        if key and self._store.submitted_with(call.user, key) is not None:
            return []
        terms = terms_from_proto(submit.terms)
        self._check_warning(call.user, terms, now)
        number = len(submit.array.indices) or len(call.starts) or 1
        return [(terms.account, self._costs.of_terms(call.user, terms, now) * number)]

    def _for_alter(self, alter: pb.AlterRequest, rows: Sequence[Row], now: Instant) -> _Bill:
        bill: _Bill = []
        for row, number in _alike(rows):
            old = terms_from_json(row.terms)
            new = altered_terms(old, alter)
            self._check_warning(row.user, new, now)
            bill.append((new.account, self._costs.of_terms(row.user, new, now) * number))
            bill.append((old.account, self._costs.still_to_come(row, now) * -number))
        return bill

    def _check_warning(self, user: str, terms: Terms, now: Instant) -> None:
        """A job whose warning is due at its start is extended before its budget is looked at."""
        budgeted = self._budgeted(terms.account)
        notice = terms.warning if terms.is_open_ended and budgeted else None
        if notice and notice >= (self._costs.time_limit(user, terms, now) or FOREVER):
            raise Refused(
                f"The account {budgeted[0].name} has a budget, so give a --time, or a --signal "
                "whose notice is shorter than the default time."
            )

    def _still_to_come(self, rows: Sequence[Row], now: Instant) -> Cost:
        costs = (self._costs.still_to_come(row, now) * number for row, number in _alike(rows))
        return sum(costs, Cost())

    async def _check(self, bill: _Bill) -> None:
        payers = {it.name: it for name, _ in bill for it in self._budgeted(name)}
        accounts = list(payers.values())
        for account, (used, committed) in zip(accounts, await self.balances(accounts), strict=True):
            subtree = self._accounts.subtree(account.name)
            more = sum((cost for name, cost in bill if name in subtree), Cost())
            own = next((name for name, _ in bill if name in subtree), account.name)
            whose = account.name + ("" if own == account.name else f", which {own} is part of,")
            for field, unit in (("cpu_seconds", "CPU-hours"), ("gpu_seconds", "GPU-hours")):
                limit, asked = getattr(account, field), getattr(more, field)
                spent, bound = getattr(used, field), getattr(committed, field)
                if limit is not None and asked > 0 and spent + bound + asked > limit:
                    period = "" if account.period is Period.EVER else f" this {account.period}"
                    raise Refused(
                        f"This can take {_hours(asked)} {unit}, and the account {whose} "
                        f"has {_hours(max(limit - spent - bound, 0))} of its {_hours(limit)} left"
                        f"{period}: {_hours(spent)} are used, and waiting and running work can "
                        f"take {_hours(bound)}. Ask for less, or have an administrator raise it."
                    )


def _seconds_covered(account: Account, taken: Cost, rate: Cost) -> Seconds:
    seconds = FOREVER
    for field in ("cpu_seconds", "gpu_seconds"):
        if (limit := getattr(account, field)) is not None and getattr(rate, field):
            seconds = min(seconds, int((limit - getattr(taken, field)) / getattr(rate, field)))
    return max(seconds, 0)


def _growth(call: UserCall, row: Row, now: Instant) -> Cost:
    """Return the most that an extension, a resize or a requeue can add to the cost."""
    if call.HasField("resize"):
        added = max(call.resize.nodes - row.nodes, 0)
        return each_second(row) * (added / max(row.nodes, 1) * time_left(row, now))
    if terms_from_json(row.terms).restartable:
        return Cost()  # Its --time already covers all its attempts.
    if call.HasField("extend"):
        return each_second(row) * max(call.extend.duration.seconds - row.duration, 0)
    is_over = call.requeue.attempt not in (0, row.attempt)
    return Cost() if is_over else each_second(row) * time_run(row, now)


def _alike(rows: Sequence[Row]) -> list[tuple[Row, int]]:
    """Group the requests that have not started and cost the same, as (example row, count)."""
    keys = [row.id if row.attempt else (row.user, row.terms, row.duration) for row in rows]
    examples = dict(zip(keys, rows, strict=True))
    return [(examples[key], number) for key, number in Counter(keys).items()]


def _hours(seconds: float) -> str:
    return f"{seconds / HOUR:,.2f}".removesuffix(".00")
