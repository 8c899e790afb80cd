"""The usage page, with hours, shares, budgets and agreements."""

from datetime import timedelta

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.display import accounts as words
from ccs.web.pages import client_of, page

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
    return page(
        request,
        "usage.html",
        period=period,
        periods=_PERIODS,
        totals=sorted(usage.totals, key=lambda total: -total.cpu_hours),
        agreements=usage.agreements[::-1],
        shares=await client.access.shares(),
        words=words,
        accounts=await client.access.accounts(),
        most=_MOST_ROWS,
    )


ROUTES = [Route("/usage", _usage)]
