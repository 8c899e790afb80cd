"""The user's door to their sessions: a port on loopback, with a host name for each session.

Cookies ignore ports, so only a name of its own keeps an app from the cookies of the web pages and
of other apps. Browsers take any name under `localhost` for loopback, without asking DNS.

Each request is checked and rewritten. Responses and WebSockets pass as they are.
"""

import asyncio
import contextlib
import os
import re
import secrets
import threading
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

from ccs.model.errors import CcsError
from ccs.sessions import streams
from ccs.sessions.loopback import is_own, listen
from ccs.sessions.reach import Way

_COOKIE = "ccs-session"
_ENTRANCE = "/.ccs/"
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 20
_FIRST_LINE = re.compile(r"[A-Z]+ (/\S*) HTTP/1\.[01]")
_HEADER = re.compile(r"([\w-]+):([^\r\n\0]*)", re.ASCII)
_AGAIN = "Open the session again, from `ccs web` or with `ccs session open`."


@dataclass(frozen=True, slots=True)
class _Door:
    way: Way
    key: str = field(default_factory=lambda: secrets.token_urlsafe(18))

    def opens_to(self, key: str) -> bool:
        return secrets.compare_digest(key.encode(), self.key.encode())


class _Reply(Exception):
    """An answer of the gateway's own, which ends the connection."""

    def __init__(self, status: HTTPStatus, text: str, *headers: str) -> None:
        body = f"{text}\n"
        lines = (
            *(f"HTTP/1.1 {status.value} {status.phrase}", *headers, "Content-Type: text/plain"),
            *(f"Content-Length: {len(body)}", "Cache-Control: no-store", "Connection: close"),
        )
        self.data = "\r\n".join((*lines, "", body)).encode()


@dataclass(frozen=True, slots=True)
class _Request:
    door: _Door
    head: bytes
    length: int
    upgrades: bool


class Gateway:
    """It serves from a thread of its own, until it is closed."""

    def __init__(self, port: int = 0) -> None:
        self._doors: dict[str, _Door] = {}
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
        self.close()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def link(self, way: Way) -> str:
        """It works as long as this gateway does."""
        known = (n for n, it in [*self._doors.items()] if it.way.registration == way.registration)
        name = next(known, None) or f"{secrets.token_hex(8)}.localhost"
        door = self._doors.setdefault(name, _Door(way))
        return f"http://{name}:{self.port}{_ENTRANCE}{door.key}"

    def _run(self) -> None:
        async def serve() -> None:
            servers = [await asyncio.start_server(self._attend, sock=s) for s in self._listeners]
            await self._closing.wait()
            for server in servers:
                server.close()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        quiet = contextlib.suppress(OSError, EOFError, asyncio.CancelledError)
        with quiet, contextlib.closing(writer):
            try:
                head = await asyncio.wait_for(_read_head(reader), _HEAD_SECONDS)
                if not is_own(writer.get_extra_info("peername"), writer.get_extra_info("sockname")):
                    raise _Reply(HTTPStatus.FORBIDDEN, "This session is another user's.")
                await self._pass_on(self._admit(*head), reader, writer)
            except _Reply as reply:
                writer.write(reply.data)
                await writer.drain()

    async def _pass_on(
        self, first: _Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        gone = _Reply(HTTPStatus.BAD_GATEWAY, "The session does not answer. It may have ended.")
        try:
            from_app, to_app = await asyncio.wait_for(first.door.way.connect(), _CONNECT_SECONDS)
        except OSError:
            raise gone from None

        async def requests() -> None:
            request = first
            while request.door is first.door:
                to_app.write(request.head)
                if request.upgrades:
                    return await streams.copy(reader, to_app)
                for done in range(0, request.length, streams.PIECE):
                    to_app.write(
                        await reader.readexactly(min(streams.PIECE, request.length - done))
                    )
                    await to_app.drain()
                request = self._admit(*await _read_head(reader))
            return None

        async def responses() -> None:
            if not (beginning := await from_app.read(streams.PIECE)):
                raise gone
            writer.write(beginning)
            await streams.copy(from_app, writer)

        with contextlib.closing(to_app):
            await streams.until_one_ends(requests(), responses())

    def _admit(self, first: str, target: str, headers: list[tuple[str, str]]) -> _Request:
        """The request as the app is to get it: with its secret, and without our cookie."""
        values = {name.lower(): value for name, value in headers}
        host = values.get("host", "")
        if (door := self._doors.get(host.partition(":")[0])) is None:
            raise _Reply(HTTPStatus.NOT_FOUND, f"This link is not valid any more. {_AGAIN}")
        if target.startswith(_ENTRANCE) and door.opens_to(target.removeprefix(_ENTRANCE)):
            raise _Reply(
                *(HTTPStatus.SEE_OTHER, "", f"Location: {door.way.registration.path}"),
                f"Set-Cookie: {_COOKIE}={door.key}; Path=/; HttpOnly; SameSite=Lax",
            )
        cookies = [each.strip().partition("=") for each in values.get("cookie", "").split(";")]
        if not any(name == _COOKIE and door.opens_to(key) for name, _, key in cookies):
            raise _Reply(HTTPStatus.FORBIDDEN, f"This browser has not been let in. {_AGAIN}")
        if values.get("origin", f"http://{host}") != f"http://{host}":
            raise _Reply(HTTPStatus.FORBIDDEN, "Another site's page may not use this session.")
        length = values.get("content-length", "0")
        if "transfer-encoding" in values or not re.fullmatch("[0-9]{1,15}", length):
            raise _Reply(HTTPStatus.LENGTH_REQUIRED, "A request needs a Content-Length.")
        lines = [first, f"Authorization: Bearer {door.way.registration.secret}"]
        lines += (f"{n}: {v}" for n, v in headers if n.lower() not in ("cookie", "authorization"))
        if others := ["".join(each) for each in cookies if each[0] != _COOKIE]:
            lines.append(f"Cookie: {'; '.join(others)}")
        head = "\r\n".join((*lines, "", "")).encode("latin-1")
        return _Request(door, head, int(length), "upgrade" in values)


async def _read_head(reader: asyncio.StreamReader) -> tuple[str, str, list[tuple[str, str]]]:
    """The first line, its target, and the headers."""
    try:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    except asyncio.LimitOverrunError:
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        raise _Reply(status, "A request's head may have 64 KiB.") from None
    headers = [(found[1], found[2].strip()) for found in map(_HEADER.fullmatch, lines) if found]
    if len(headers) < len(lines) or not (request := _FIRST_LINE.fullmatch(first)):
        raise _Reply(HTTPStatus.BAD_REQUEST, "This is not HTTP.")
    return first, request[1], headers
