"""The calls of ccs.v1.AccessService that report usage and the audit trail."""

import asyncio
import logging
from typing import NoReturn

from ccs.config.home import Home
from ccs.managers.access import checks
from ccs.managers.access.accounting import Accounting
from ccs.model.access import Caller
from ccs.model.account_tree import lineage
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.time import FOREVER
from ccs.rpc.audit import take_reports
from ccs.rpc.convert import seconds_in, timestamp
from ccs.rpc.v1 import access_pb2 as pb
from ccs.rpc.v1.request_pb2 import Agreement
from ccs.store.access.accounts import Accounts
from ccs.store.access.audit import DONE, AuditTrail
from ccs.store.access.ledger import Charge, Selection, Sum

log = logging.getLogger(__name__)

_KEYS = {
    pb.GROUPING_UNSPECIFIED: ("user", "account"),
    pb.GROUPING_USER: ("user",),
    pb.GROUPING_ACCOUNT: ("account",),
}
_PAUSE_SECONDS = 1


class ReportCalls:
    def __init__(
        self, home: Home, accounts: Accounts, accounting: Accounting, trail: AuditTrail
    ) -> None:
        self._home = home
        self._accounts = accounts
        self._accounting = accounting
        self._trail = trail

    async def run(self) -> NoReturn:
        while True:
            try:
                self._trail.catch_up()
                self._take_reports()
            except CcsError as error:
                log.warning("The audit trail lags behind: %s", error)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def GetUsage(self, request: pb.GetUsageRequest, caller: Caller) -> pb.GetUsageResponse:
        since, until = seconds_in(request, "since") or 0, seconds_in(request, "until")
        until = FOREVER if until is None else until
        if not 0 <= since < until:
            raise InvalidInput("--until must be later than --since, and both after 1970.")
        names = frozenset({request.account}) if request.account else None
        if names and request.subtree:
            names = self._accounts.subtree(request.account)
        selection = Selection(since, until, request.user, names, request.only_agreements)
        if request.by == pb.GROUPING_REQUEST:
            size, after_id = checks.page(request.page_size, request.page_token)
            found = await asyncio.to_thread(self._accounting.charges, selection, after_id, size + 1)
            return pb.GetUsageResponse(
                totals=(_single(charge, selection) for charge in found[:size]),
                next_page_token=str(found[size - 1].id) if len(found) > size else "",
            )
        if (keys := _KEYS.get(request.by)) is None:
            raise InvalidInput(f"This island knows no grouping numbered {request.by}.")
        sums = await asyncio.to_thread(self._accounting.sums, selection, keys)
        if request.subtree and request.by == pb.GROUPING_ACCOUNT:
            own, sums = sums, {}
            for (account,), used in own.items():
                for name in lineage(self._accounts.tree, account) or ("",):
                    if names is None or name in names:
                        sums.setdefault((name,), Sum()).merge(used)
        return pb.GetUsageResponse(
            totals=(_total(sums[key], **dict(zip(keys, key, strict=True))) for key in sorted(sums))
        )

    async def ListAudit(self, request: pb.ListAuditRequest, caller: Caller) -> pb.ListAuditResponse:
        size, before_id = checks.page(request.page_size, request.page_token)
        self._take_reports()
        rows = self._trail.newest(
            since=request.since.seconds, user=request.user, before_id=before_id, limit=size + 1
        )
        return pb.ListAuditResponse(
            entries=(
                pb.AuditEntry(
                    id=row.id,
                    time=timestamp(row.at),
                    user=row.user,
                    via=row.via,
                    action=row.action,
                    details=row.details,
                    outcome=row.outcome,
                )
                for row in rows[:size]
            ),
            next_page_token=str(rows[size - 1].id) if len(rows) > size else "",
        )

    def _take_reports(self) -> None:
        for at, user, action, details in take_reports(self._home):
            self._trail.add(at, user, "the head", action, details, DONE)


def _total(used: Sum, user: str = "", account: str = "") -> pb.Total:
    return pb.Total(
        user=user,
        account=account or None,
        jobs=used.jobs,
        reservations=used.reservations,
        cpu_seconds=used.cpu_seconds,
        gpu_seconds=used.gpu_seconds,
        cpu_time_seconds=None if used.cpu_time_ms is None else used.cpu_time_ms / 1000,
        peak_memory_mib=used.peak_memory_mib,
        met=used.met,
        violated=used.violated,
    )


def _single(charge: Charge, selection: Selection) -> pb.Total:
    total = _total(Sum().add(charge, selection.share(charge) or 0), charge.user, charge.account)
    total.id, total.name, total.end.seconds = charge.id, charge.name, charge.end
    if charge.jobs or charge.reservations:
        total.start.seconds = charge.start
    if charge.deadline is not None:
        total.deadline.seconds = charge.deadline
    if charge.met is not None:
        total.agreement.CopyFrom(Agreement(met=charge.met, cause=charge.breach or ""))
    return total
