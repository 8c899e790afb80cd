"""The plan's page, and what its canvas draws."""

import time
from datetime import datetime

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.client.times import local_zone_name
from ccs.model.errors import InvalidInput
from ccs.web.feed import Feed
from ccs.web.pages import number, page

_FARTHEST_SECONDS = 20 * 365 * 86400


async def _plan(request: Request) -> Response:
    return page(request, "plan.html", zone=_zone())


async def _picture(request: Request) -> Response:
    feed: Feed = request.app.state.feed
    until = number(request.query_params.get("until", "0"), "until")
    if "changed" in request.query_params:
        feed.outdate()
    picture = await feed.picture(max(0, min(until, int(time.time()) + _FARTHEST_SECONDS)))
    headers = {"ETag": picture.tag, "X-CCS-Now": str(time.time() + picture.skew)}
    if request.headers.get("if-none-match") == picture.tag:
        return Response(status_code=204, headers=headers)
    return Response(picture.body, 200, headers | {"Content-Encoding": "gzip"}, "application/json")


def _zone() -> str:
    """All times are those of this host, as on the command line, wherever the browser is."""
    try:
        return local_zone_name()
    except InvalidInput:
        return datetime.now().astimezone().isoformat()[-6:]


ROUTES = [Route("/", _plan), Route("/plan.json", _picture)]
