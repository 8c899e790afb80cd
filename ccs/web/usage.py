"""The usage page, with hours, shares, budgets and agreements."""

from collections.abc import Sequence
from datetime import timedelta

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs import Standing
from ccs.display import accounts as words
from ccs.web.pages import client_of, identity_of, page

_PERIODS = {
    "day": timedelta(days=-1),
    "week": timedelta(days=-7),
    "month": timedelta(days=-30),
    "year": timedelta(days=-365),
}
_MOST_ROWS = 200


async def _usage(request: Request) -> Response:
    client, period = client_of(request), request.query_params.get("period", "")
    period = period if period in _PERIODS else "month"
    usage = await client.usage(since=_PERIODS[period])
    shares = await client.access.shares()
    return page(
        request,
        "usage.html",
        period=period,
        periods=_PERIODS,
        totals=sorted(usage.totals, key=lambda total: -total.cpu_hours),
        agreements=usage.agreements[::-1],
        shares=shares,
        standings=_nearest(shares.standings, identity_of(request).user),
        words=words,
        accounts=await client.access.accounts(),
        most=_MOST_ROWS,
    )


def _nearest(standings: Sequence[Standing], user: str) -> list[Standing]:
    """Of a large tree, keep the way down to this user, and then the highest levels."""
    lineages = words.lineages(standings)
    above = {name for it in standings if it.user == user for name in lineages[it.account]}

    def distance(it: Standing) -> int:
        return -1 if it.user == user or (not it.user and it.account in above) else it.depth

    kept = set(sorted(standings, key=distance)[:_MOST_ROWS])
    return [it for it in standings if it in kept]


ROUTES = [Route("/usage", _usage)]
