"""A reverse proxy to the user's sessions: a port on loopback, with a host name for each session.

A name of its own keeps an app from the cookies of other apps. Browsers take any name under
`localhost` for loopback, without asking DNS.

The gateway itself takes no cookie, because a browser would send that to every other port of the
name. It makes the link's key a password of HTTP's Basic scheme, which a browser keeps to one port,
and sends with all that an app's page asks for, WebSockets included.

Each request is checked and rewritten. Responses and WebSockets pass as they are.
"""

import asyncio
import base64
import contextlib
import os
import secrets
import threading
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

import h11

from ccs.model.errors import CcsError
from ccs.sessions import streams
from ccs.sessions.loopback import is_own, listen
from ccs.sessions.transports import Transport

_LOGIN = "/.ccs/"
_CHALLENGE = "/.ccs"
"""This path is at the top, since a browser offers a password only below where it was asked."""
_USER = "ccs"
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 20
_AGAIN = "Open the session again, from `ccs web` or with `ccs session open`."


@dataclass(frozen=True, slots=True)
class _Route:
    transport: Transport
    key: str = field(default_factory=lambda: secrets.token_urlsafe(18))

    def authorizes(self, authorization: str) -> bool:
        """An app's page may put the app's own secret in place of the password, as Jupyter's do."""
        given = authorization.partition(" ")[2]
        password = base64.b64encode(f"{_USER}:{self.key}".encode()).decode()
        return _same(given, password) or _same(given, self.transport.registration.secret)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


class _Reply(Exception):
    """An answer of the gateway's own, which ends the connection."""

    def __init__(self, status: HTTPStatus, text: str, **headers: str) -> None:
        body = f"{text}\n".encode()
        headers |= {"content_type": "text/plain", "content_length": str(len(body))}
        headers |= {"cache_control": "no-store", "connection": "close"}
        pairs = [(name.replace("_", "-").encode(), it.encode()) for name, it in headers.items()]
        response = h11.Response(status_code=status, reason=status.phrase, headers=pairs)
        self.data = h11.Connection(h11.SERVER).send(response) + body


@dataclass(frozen=True, slots=True)
class _Request:
    route: _Route
    head: bytes
    length: int
    upgrades: bool


class Gateway:
    """The gateway serves from a thread of its own, until its `with` block ends."""

    def __init__(self, port: int = 0) -> None:
        self._routes: dict[str, _Route] = {}
        try:
            self._listeners = listen(port)
        except OSError as error:
            reason = os.strerror(error.errno or 0).lower()
            raise CcsError(f"Port {port} cannot be used: {reason}. Choose another.") from None
        self.port: int = self._listeners[0].getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def link(self, transport: Transport) -> str:
        """Return a link to the session, which works until this gateway is closed."""
        routes = [*self._routes.items()]
        known = (n for n, it in routes if it.transport.registration == transport.registration)
        name = next(known, None) or f"{secrets.token_hex(8)}.localhost"
        route = self._routes.setdefault(name, _Route(transport))
        return f"http://{name}:{self.port}{_LOGIN}{route.key}"

    def _run(self) -> None:
        async def serve() -> None:
            servers = [await asyncio.start_server(self._handle, sock=s) for s in self._listeners]
            await self._closing.wait()
            for server in servers:
                server.close()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        quiet = contextlib.suppress(OSError, EOFError, asyncio.CancelledError)
        with quiet, contextlib.closing(writer):
            try:
                head = await asyncio.wait_for(_read_head(reader), _HEAD_SECONDS)
                if not is_own(writer.get_extra_info("peername"), writer.get_extra_info("sockname")):
                    raise _Reply(HTTPStatus.FORBIDDEN, "This session is another user's.")
                await self._forward(self._admit(head), reader, writer)
            except _Reply as reply:
                writer.write(reply.data)
                await writer.drain()

    async def _forward(
        self, first: _Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        gone = _Reply(HTTPStatus.BAD_GATEWAY, "The session does not answer. It may have ended.")
        try:
            from_app, to_app = await asyncio.wait_for(
                first.route.transport.connect(), _CONNECT_SECONDS
            )
        except OSError:
            raise gone from None

        async def requests() -> None:
            request = first
            while request.route is first.route:
                to_app.write(request.head)
                if request.upgrades:
                    return await streams.copy(reader, to_app)
                for done in range(0, request.length, streams.PIECE):
                    to_app.write(
                        await reader.readexactly(min(streams.PIECE, request.length - done))
                    )
                    await to_app.drain()
                request = self._admit(await _read_head(reader))
            return None

        async def responses() -> None:
            if not (beginning := await from_app.read(streams.PIECE)):
                raise gone
            writer.write(beginning)
            await streams.copy(from_app, writer)

        with contextlib.closing(to_app):
            await streams.until_one_ends(requests(), responses())

    def _admit(self, request: h11.Request) -> _Request:
        """Check a request, and put the app's secret in place of the gateway's password."""
        target = request.target.decode()
        values = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        host = values.get("host", "")
        if (route := self._routes.get(host.partition(":")[0])) is None:
            raise _Reply(HTTPStatus.NOT_FOUND, f"This link is not valid any more. {_AGAIN}")
        if target.startswith(_LOGIN) and _same(target.removeprefix(_LOGIN), route.key):
            location = f"http://{_USER}:{route.key}@{host}{_CHALLENGE}"
            raise _Reply(HTTPStatus.SEE_OTHER, "", location=location)
        if not route.authorizes(values.get("authorization", "")):
            text = f"This browser has not been let in. {_AGAIN}"
            if target == _CHALLENGE:  # Anywhere else, the browser would ask the user.
                raise _Reply(HTTPStatus.UNAUTHORIZED, text, www_authenticate='Basic realm="ccs"')
            raise _Reply(HTTPStatus.FORBIDDEN, text)
        if target == _CHALLENGE:  # A relative address would keep the password in the URL.
            location = f"http://{host}{route.transport.registration.path}"
            raise _Reply(HTTPStatus.SEE_OTHER, "", location=location)
        if _is_cross_origin(values):
            raise _Reply(HTTPStatus.FORBIDDEN, "Another site's page may not use this session.")
        if "transfer-encoding" in values:
            raise _Reply(HTTPStatus.LENGTH_REQUIRED, "A request needs a Content-Length.")
        head = _with_secret(request, route.transport.registration.secret)
        return _Request(route, head, int(values.get("content-length", 0)), "upgrade" in values)


def _with_secret(request: h11.Request, secret: str) -> bytes:
    headers = [it for it in request.headers.raw_items() if it[0].lower() != b"authorization"]
    headers.append((b"Authorization", f"Bearer {secret}".encode()))
    rewritten = h11.Request(method=request.method, target=request.target, headers=headers)
    head = h11.Connection(h11.CLIENT).send(rewritten)
    # h11 writes only HTTP/1.1, to which the app may answer in chunks that an older client misreads.
    return head.replace(b" HTTP/1.1\r\n", b" HTTP/%s\r\n" % request.http_version, 1)


def _is_cross_origin(headers: dict[str, str]) -> bool:
    """A page of another origin may link to a session, but may not embed anything of it."""
    own = f"http://{headers['host']}"
    is_foreign = headers.get("sec-fetch-site") in ("same-site", "cross-site")
    is_link = headers.get("sec-fetch-dest") == "document"
    return headers.get("origin", own) != own or (is_foreign and not is_link)


async def _read_head(reader: asyncio.StreamReader) -> h11.Request:
    """Each head gets a new parser, since h11 would wait for the response, which it never sees."""
    parser = h11.Connection(h11.SERVER)
    try:
        parser.receive_data(await reader.readuntil(b"\r\n\r\n"))
    except asyncio.LimitOverrunError:
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        raise _Reply(status, "A request's head may have 64 KiB.") from None
    with contextlib.suppress(h11.RemoteProtocolError):
        request, (unread, _) = parser.next_event(), parser.trailing_data
        if isinstance(request, h11.Request) and request.target.startswith(b"/") and not unread:
            return request
    raise _Reply(HTTPStatus.BAD_REQUEST, "This is not HTTP.")
