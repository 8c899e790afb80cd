"""Puts the parts together, and turns errors into pages."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ccs.client.access import Identity
from ccs.client.aio import AsyncClient
from ccs.model.errors import CcsError, Denied, InvalidInput, NotFound, Refused, Unreachable
from ccs.web import (
    campaigns,
    downloads,
    new_campaign,
    new_request,
    nodes,
    plan,
    requests,
    sessions,
    top,
    usage,
)
from ccs.web.authentication import Authentication, Endpoint
from ccs.web.confirm import Unconfirmed
from ccs.web.double_submit import DoubleSubmitFilter
from ccs.web.pages import html, page
from ccs.web.plan_feed import PlanFeed

MAX_FORM_BYTES = 1024 * 1024

_PARTS = (
    *(plan, top, new_request, requests, new_campaign),
    *(campaigns, downloads, sessions, nodes, usage),
)
_STATUS = {NotFound: 404, InvalidInput: 400, Denied: 403, Refused: 409, Unreachable: 503}


def make_app(
    island: str | None, client: AsyncClient, identity: Identity, endpoint: Endpoint
) -> ASGIApp:
    routes: list[BaseRoute] = [route for part in _PARTS for route in part.ROUTES]
    routes.append(Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))))
    app = Starlette(
        routes=routes,
        exception_handlers={CcsError: _error, HTTPException: _error, Unconfirmed: _error},
        max_body_size=MAX_FORM_BYTES,  # A route that takes files states its own.
    )
    app.state.client, app.state.identity, app.state.endpoint = client, identity, endpoint
    app.state.island, app.state.feed = island, PlanFeed(client)
    return Authentication(DoubleSubmitFilter(app), endpoint)


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, Unconfirmed):
        return error.question
    if isinstance(error, HTTPException):
        status = error.status_code
        message = "There is no such page." if status == 404 else error.detail
    else:
        status = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 500)
        message = str(error)
    if request.scope["path"].startswith("/static/"):  # These requests are not authenticated.
        return PlainTextResponse(message, status)
    if request.method == "POST":
        return html("answer.html", status, message=message, choices=())
    return page(request, "error.html", status, message=message, code=status)
