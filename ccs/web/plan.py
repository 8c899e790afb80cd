"""The plan's page, and what its canvas draws."""

import time
from datetime import datetime

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.model.errors import InvalidInput
from ccs.parsing.times import local_zone_name
from ccs.web.pages import number, page
from ccs.web.plan_feed import PlanFeed

_FARTHEST_SECONDS = 20 * 365 * 86400


async def _plan(request: Request) -> Response:
    return page(request, "plan.html", zone=_zone())


async def _snapshot(request: Request) -> Response:
    feed: PlanFeed = request.app.state.feed
    until = number(request.query_params.get("until", "0"), "until")
    if "changed" in request.query_params:
        feed.outdate()
    snapshot = await feed.snapshot(max(0, min(until, int(time.time()) + _FARTHEST_SECONDS)))
    headers = {"ETag": snapshot.tag, "X-CCS-Now": str(time.time() + snapshot.skew)}
    if request.headers.get("if-none-match") == snapshot.tag:
        return Response(status_code=204, headers=headers)
    return Response(snapshot.body, 200, headers | {"Content-Encoding": "gzip"}, "application/json")


def _zone() -> str:
    """Return this host's time zone. Pages use it wherever the browser is, as the CLI does."""
    try:
        return local_zone_name()
    except InvalidInput:
        return datetime.now().astimezone().isoformat()[-6:]


ROUTES = [Route("/", _plan), Route("/plan.json", _snapshot)]
