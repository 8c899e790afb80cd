"""The live page: what each running job uses, and who is next."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.web.pages import client_of, identity_of, page

_MOST_ROWS = 100


async def _top(request: Request) -> Response:
    query = request.query_params
    user = identity_of(request).user if "mine" in query else query.get("user", "").strip()
    top = await client_of(request).top(user=user, most=_MOST_ROWS)
    return page(request, "top.html", top=top, query=query)


ROUTES = [Route("/top", _top)]
