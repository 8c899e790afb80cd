"""Keeps a call from reaching the planner if an account could not pay for it."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from ccs.managers.access.bookkeeper import Bookkeeper
from ccs.managers.access.costs import Cost, Costs, each_second, is_free, time_left, time_run
from ccs.managers.access.turns import Line
from ccs.model.errors import Refused
from ccs.model.machine import Island
from ccs.model.states import State
from ccs.model.time import HOUR, Instant
from ccs.rpc.convert import altered_terms, terms_from_proto
from ccs.rpc.internal.planning_pb2 import Reply, UserCall
from ccs.rpc.v1 import island_pb2 as pb
from ccs.store.access.accounts import Account, Accounts, Period
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import Row, terms_from_json

_Bill = list[tuple[str | None, Cost]]
"""By how much a call can raise what each account owes."""


class Budgets:
    def __init__(
        self, island: Island, accounts: Accounts, bookkeeper: Bookkeeper, store: Reader
    ) -> None:
        self._accounts = accounts
        self._bookkeeper = bookkeeper
        self._store = store
        self._line = Line(1)
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._costs = Costs(island)

    async def balance(self, account: Account) -> tuple[Cost, Cost]:
        """What it has used in this period, and what its unfinished work can still take."""
        now = int(time.time())
        used, cpu_seconds, gpu_seconds, others = await asyncio.to_thread(
            self._bookkeeper.standing, account.name, account.period.start(now)
        )
        committed = Cost(cpu_seconds, gpu_seconds) + self._still_to_come(others, now)
        return Cost(used.cpu_seconds, used.gpu_seconds), committed

    async def within(self, call: UserCall, send: Callable[[UserCall], Awaitable[Reply]]) -> Reply:
        """Calls that can cost something go one by one, so that no two spend the same hours.

        The line goes round the users, so that one's flood does not stand before another's call.
        """
        if not self.may_cost(call):
            return await send(call)

        async def in_turn() -> Reply:
            try:
                await self._check(self._bill(call, int(time.time())))
                return await send(call)
            finally:
                self._line.leave()

        await self._line.enter(call.user)
        # If the client hangs up, the turn must still last until the planner has answered.
        return await asyncio.shield(in_turn())

    def may_cost(self, call: UserCall) -> bool:
        if (what := call.WhichOneof("what")) == "submit":
            return self._budgeted(call.submit.terms.account) is not None
        accounts = self._accounts.by_name.values()
        is_growth = what in ("alter", "extend", "resize", "requeue")
        return is_growth and any(account.has_budget for account in accounts)

    def _budgeted(self, name: str | None) -> Account | None:
        account = self._accounts.by_name.get(name or "")
        return account if account and account.has_budget else None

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
        if terms.is_open_ended and not is_free(terms):  # It would be extended without end.
            terms = replace(terms, duration=self._costs.time_limit(call.user, terms, now))
            if terms.duration:
                submit.terms.duration.seconds = terms.duration
        number = len(submit.array.indices) or len(call.starts) or 1
        return [(terms.account, self._costs.of_terms(call.user, terms, now) * number)]

    def _for_alter(self, alter: pb.AlterRequest, rows: Sequence[Row], now: Instant) -> _Bill:
        bill: _Bill = []
        for row, number in _alike(rows):
            old = terms_from_json(row.terms)
            new = altered_terms(old, alter)
            if new.is_open_ended and not is_free(new) and self._budgeted(new.account):
                raise Refused(f"The account {new.account} has a budget, so give the job a --time.")
            bill.append((new.account, self._costs.of_terms(row.user, new, now) * number))
            bill.append((old.account, self._costs.still_to_come(row, now) * -number))
        return bill

    def _still_to_come(self, rows: Sequence[Row], now: Instant) -> Cost:
        costs = (self._costs.still_to_come(row, now) * number for row, number in _alike(rows))
        return sum(costs, Cost())

    async def _check(self, bill: _Bill) -> None:
        for account in filter(None, map(self._budgeted, {name for name, _ in bill})):
            more = sum((cost for name, cost in bill if name == account.name), Cost())
            used, committed = await self.balance(account)
            for field, unit in (("cpu_seconds", "CPU-hours"), ("gpu_seconds", "GPU-hours")):
                limit, asked = getattr(account, field), getattr(more, field)
                spent, bound = getattr(used, field), getattr(committed, field)
                if limit is not None and asked > 0 and spent + bound + asked > limit:
                    period = "" if account.period is Period.EVER else f" this {account.period}"
                    raise Refused(
                        f"This can take {_hours(asked)} {unit}, and the account {account.name} "
                        f"has {_hours(max(limit - spent - bound, 0))} of its {_hours(limit)} left"
                        f"{period}: {_hours(spent)} are used, and waiting and running work can "
                        f"take {_hours(bound)}. Ask for less, or have an administrator raise it."
                    )


def _growth(call: UserCall, row: Row, now: Instant) -> Cost:
    """Of an extension, a resize or a requeue."""
    if call.HasField("resize"):
        added = max(call.resize.nodes - row.nodes, 0)
        return each_second(row) * (added / max(row.nodes, 1) * time_left(row, now))
    if terms_from_json(row.terms).restartable:
        return Cost()  # All its pieces together have its --time.
    if call.HasField("extend"):
        return each_second(row) * max(call.extend.duration.seconds - row.duration, 0)
    is_over = call.requeue.attempt not in (0, row.attempt)
    return Cost() if is_over else each_second(row) * time_run(row, now)


def _alike(rows: Sequence[Row]) -> list[tuple[Row, int]]:
    """One row for all the elements of an array that have yet to start, with their number."""
    keys = [row.id if row.attempt else (row.user, row.terms, row.duration) for row in rows]
    examples = dict(zip(keys, rows, strict=True))
    return [(examples[key], number) for key, number in Counter(keys).items()]


def _hours(seconds: float) -> str:
    return f"{seconds / HOUR:,.2f}".removesuffix(".00")
