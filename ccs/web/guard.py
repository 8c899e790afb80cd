"""Lets in only the browser that has opened the link, and sets the headers of every answer.

The link's key is exchanged for a cookie, which is enough to look. A change needs the key itself,
in a header. The page keeps it in its origin's storage, which unlike a cookie no other port can
read, and another site can neither know it nor send such a header.
"""

import secrets
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ccs.sessions.loopback import is_own
from ccs.web.pages import html

KEY_HEADER = "X-CCS-Key"
LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")

_KEY_CHECK = "/key"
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
class Door:
    """Where one `ccs web` is found, and the secrets that last as long as it does."""

    host: str
    port: int
    has_tls: bool
    key: str = field(default_factory=_secret, repr=False)
    cookie: str = field(default_factory=_secret, repr=False)

    @property
    def scheme(self) -> str:
        return "https" if self.has_tls else "http"

    @property
    def link(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}/?key={self.key}"

    @property
    def cookie_name(self) -> str:
        return f"ccs-web-{self.port}"  # Browsers share cookies among a host's ports.


class Guard:
    def __init__(self, app: ASGIApp, door: Door) -> None:
        self._app = app
        self._door = door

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
        """The answer to a request that goes no further."""
        door, host, path = self._door, request.headers.get("host", ""), request.scope["path"]
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        # Another site can point its own name at loopback. With TLS, the certificate prevents that.
        if not door.has_tls and name not in (*LOOPBACK_NAMES, door.host):
            return PlainTextResponse("Open the link that `ccs web` has printed.", 421)
        # The browser also sends the cookie to whatever another user serves on this host.
        if not door.has_tls and not is_own(request.client, request.scope["server"]):
            return PlainTextResponse("This is another user's. Start your own `ccs web`.", 403)
        if request.method not in ("GET", "HEAD"):
            origin = f"{door.scheme}://{host}"
            if request.headers.get("origin", origin) != origin:
                return PlainTextResponse("Changes are taken only from the pages of ccs.", 403)
            if not _same(request.headers.get(KEY_HEADER), door.key):
                return PlainTextResponse("Open the link that `ccs web` has printed again.", 403)
            return Response(status_code=204) if path == _KEY_CHECK else None
        if path.startswith("/static/"):
            return None
        if _same(request.query_params.get("key"), door.key):
            return self._sign_in(request)
        if _same(request.cookies.get(door.cookie_name), door.cookie):
            return None
        return html("signed_out.html", status=401, has_tried="key" in request.query_params)

    def _sign_in(self, request: Request) -> Response:
        door = self._door
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "key"])
        path = quote("/" + request.scope["path"].lstrip("/"))  # `//host` would leave the site.
        response = RedirectResponse(f"{path}{query and '?'}{query}#key={door.key}", 303)
        response.set_cookie(door.cookie_name, door.cookie, httponly=True, secure=door.has_tls)
        return response


def _same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(), secret.encode())
