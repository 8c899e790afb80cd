"""Who has used how much. The island adds it up."""

from datetime import UTC, datetime
from typing import Literal

from ccs.client.calls.base import Calls
from ccs.client.connection import methods
from ccs.client.frozen import frozen
from ccs.client.options import Time, instant, text
from ccs.client.results import Agreement
from ccs.model.errors import InvalidInput
from ccs.model.time import HOUR
from ccs.rpc.convert import seconds_in, timestamp
from ccs.rpc.v1 import access_pb2 as pb
from ccs.rpc.v1.access_pb2_grpc import AccessServiceStub

ACCESS = methods(AccessServiceStub)

_GROUPINGS = {
    None: pb.GROUPING_UNSPECIFIED,
    "user": pb.GROUPING_USER,
    "account": pb.GROUPING_ACCOUNT,
    "request": pb.GROUPING_REQUEST,
}


@frozen
class Total:
    user: str | None
    account: str | None
    jobs: int
    reservations: int
    cpu_hours: float
    gpu_hours: float
    """These two were held, and are charged."""
    cpu_time_hours: float | None
    peak_memory_mib: int | None
    """These two were measured."""
    met: int
    violated: int

    id: int | None
    name: str | None
    start: datetime | None
    end: datetime | None
    deadline: datetime | None
    agreement: Agreement | None
    """These six are those of a single request."""


@frozen
class Usage:
    totals: tuple[Total, ...]
    agreements: tuple[Total, ...]
    """Each request that has met or violated its deadline."""


class UsageCalls(Calls):
    async def usage(
        self,
        *,
        user: str | None = None,
        account: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
        by: Literal["user", "account", "request"] | None = None,
    ) -> Usage:
        """By user and account, unless `by` says otherwise. Running work counts up to now."""
        if by not in _GROUPINGS:
            raise InvalidInput(f"Usage is by user, account or job, not by {by!r}.")
        query = pb.GetUsageRequest(
            user=text(user or ""),
            account=text(account or ""),
            since=timestamp(None if since is None else instant(since)),
            until=timestamp(None if until is None else instant(until)),
            by=_GROUPINGS[by],
        )
        totals = await self._totals(query)
        query.by, query.only_agreements = pb.GROUPING_REQUEST, True
        has_agreements = any(total.met or total.violated for total in totals)
        return Usage(totals, await self._totals(query) if has_agreements else ())

    async def _totals(self, query: pb.GetUsageRequest) -> tuple[Total, ...]:
        totals: list[Total] = []
        while True:
            page = await self._call(ACCESS.GetUsage, query)
            totals += map(_total, page.totals)
            query.page_token = page.next_page_token
            if not query.page_token:
                return tuple(totals)


def _total(it: pb.Total) -> Total:
    start, end, deadline = (
        None if (seconds := seconds_in(it, field)) is None else datetime.fromtimestamp(seconds, UTC)
        for field in ("start", "end", "deadline")
    )
    agreement = Agreement(it.agreement.met, it.agreement.cause or None)
    return Total(
        user=it.user or None,
        account=it.account or None,
        jobs=it.jobs,
        reservations=it.reservations,
        cpu_hours=it.cpu_seconds / HOUR,
        gpu_hours=it.gpu_seconds / HOUR,
        cpu_time_hours=it.cpu_time_seconds / HOUR if it.HasField("cpu_time_seconds") else None,
        peak_memory_mib=it.peak_memory_mib if it.HasField("peak_memory_mib") else None,
        met=it.met,
        violated=it.violated,
        id=it.id or None,
        name=it.name if it.id else None,
        start=start,
        end=end,
        deadline=deadline,
        agreement=agreement if it.HasField("agreement") else None,
    )
