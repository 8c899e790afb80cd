"""Lets in only the browser that has opened the link, and sets the headers of every answer.

There is no cookie, because a browser would send it to every other port of the host. The page keeps
the link's key in its origin's storage, which no other port can read, and sends it in a header.

A browser adds no header when it follows a link or downloads a file. For that, the page trades the
key for a ticket, which goes into the address and is good for one look. A request with neither gets
a page that holds nothing, whose script fetches a ticket and asks again.
"""

import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ccs.sessions.loopback import is_own
from ccs.web.pages import html

KEY_HEADER = "X-CCS-Key"
LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")

_TICKET_PATH = "/ticket"
_TICKET_SECONDS = 60
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _secret() -> str:
    return secrets.token_urlsafe(24)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The address of one `ccs web`, and the key that is valid as long as it runs."""

    host: str
    port: int
    has_tls: bool
    key: str = field(default_factory=_secret, repr=False)

    @property
    def scheme(self) -> str:
        return "https" if self.has_tls else "http"

    @property
    def link(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}/?key={self.key}"


class Authentication:
    def __init__(self, app: ASGIApp, endpoint: Endpoint) -> None:
        self._app = app
        self._endpoint = endpoint
        self._tickets: dict[str, float] = {}
        """When each unused ticket expires."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._stop(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _stop(self, request: Request) -> Response | None:
        """Return the response that ends a request here, or None to let the request through."""
        endpoint = self._endpoint
        host, path = request.headers.get("host", ""), request.scope["path"]
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        # Another site can point its own name at loopback. With TLS, the certificate prevents that.
        if not endpoint.has_tls and name not in (*LOOPBACK_NAMES, endpoint.host):
            return PlainTextResponse("Open the link that `ccs web` has printed.", 421)
        # Other users can read the link on the command line of a browser that was started with it.
        if not endpoint.has_tls and not is_own(request.client, request.scope["server"]):
            return PlainTextResponse("This is another user's. Start your own `ccs web`.", 403)
        given = request.headers.get(KEY_HEADER, "")
        has_key = secrets.compare_digest(given.encode(), endpoint.key.encode())
        if request.method not in ("GET", "HEAD"):
            origin = f"{endpoint.scheme}://{host}"
            if request.headers.get("origin", origin) != origin:
                return PlainTextResponse("Changes are taken only from the pages of ccs.", 403)
            if not has_key:
                return PlainTextResponse("Open the link that `ccs web` has printed again.", 403)
            return PlainTextResponse(self._new_ticket()) if path == _TICKET_PATH else None
        if path.startswith("/static/") or has_key:
            return None
        if self._tickets.pop(request.query_params.get("ticket", ""), 0) > time.monotonic():
            query = [pair for pair in request.query_params.multi_items() if pair[0] != "ticket"]
            request.scope["query_string"] = urlencode(query).encode()
            return None
        return html("signed_out.html", status=401)

    def _new_ticket(self) -> str:
        now = time.monotonic()
        self._tickets = {ticket: end for ticket, end in self._tickets.items() if end > now}
        self._tickets[ticket := _secret()] = now + _TICKET_SECONDS
        return ticket
