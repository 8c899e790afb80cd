"""The plan's page."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.web.pages import page


async def _plan(request: Request) -> Response:
    return page(request, "base.html")


ROUTES = [Route("/", _plan)]
