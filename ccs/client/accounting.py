"""The usage of users, accounts and requests, as the island adds it up."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ccs.client import decode
from ccs.client.connection import Connection, methods
from ccs.client.results import Agreement
from ccs.model.errors import InvalidInput
from ccs.model.time import HOUR
from ccs.rpc.v1 import access_pb2 as pb
from ccs.rpc.v1.access_pb2_grpc import AccessServiceStub

ACCESS = methods(AccessServiceStub)

_GROUPINGS = {
    None: pb.GROUPING_UNSPECIFIED,
    "user": pb.GROUPING_USER,
    "account": pb.GROUPING_ACCOUNT,
    "request": pb.GROUPING_REQUEST,
}


@dataclass(frozen=True, slots=True)
class Total:
    user: str | None
    account: str | None
    jobs: int
    reservations: int
    cpu_hours: float
    gpu_hours: float
    """The CPU hours and GPU hours were held, and are charged."""
    cpu_time_hours: float | None
    peak_memory_mib: int | None
    """The CPU time and the peak memory were measured."""
    met: int
    violated: int

    id: int | None
    name: str | None
    start: datetime | None
    end: datetime | None
    deadline: datetime | None
    agreement: Agreement | None
    """The fields from `id` on are set only in the total of a single request."""


@dataclass(frozen=True, slots=True)
class Usage:
    totals: tuple[Total, ...]
    agreements: tuple[Total, ...]
    """Each request that has met or violated its deadline."""


async def read_usage(connection: Connection, by: str | None, **filters: Any) -> Usage:
    if by not in _GROUPINGS:
        raise InvalidInput(f"Usage is by user, account or request, not by {by!r}.")
    query = pb.GetUsageRequest(by=_GROUPINGS[by], **filters)
    totals = await _totals(connection, query)
    query.by, query.only_agreements = pb.GROUPING_REQUEST, True
    has_agreements = any(total.met or total.violated for total in totals)
    return Usage(totals, await _totals(connection, query) if has_agreements else ())


async def _totals(connection: Connection, query: pb.GetUsageRequest) -> tuple[Total, ...]:
    totals = await connection.read_pages(ACCESS.GetUsage, query, lambda page: page.totals)
    return tuple(map(_total, totals))


def _total(it: pb.Total) -> Total:
    agreement = Agreement(it.agreement.met, it.agreement.cause or None)
    return Total(
        user=it.user or None,
        account=it.account or None,
        jobs=it.jobs,
        reservations=it.reservations,
        cpu_hours=it.cpu_seconds / HOUR,
        gpu_hours=it.gpu_seconds / HOUR,
        cpu_time_hours=it.cpu_time_seconds / HOUR if it.HasField("cpu_time_seconds") else None,
        peak_memory_mib=decode.optional(it, "peak_memory_mib"),
        met=it.met,
        violated=it.violated,
        id=it.id or None,
        name=it.name if it.id else None,
        start=decode.optional_time(it, "start"),
        end=decode.optional_time(it, "end"),
        deadline=decode.optional_time(it, "deadline"),
        agreement=agreement if it.HasField("agreement") else None,
    )
