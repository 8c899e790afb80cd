"""Runs the web server, on loopback, or on any address with TLS."""

import asyncio
import contextlib
import errno
import ipaddress
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn

from ccs.client.aio import AsyncClient
from ccs.model.errors import InvalidInput
from ccs.sessions import loopback
from ccs.web.app import make_app
from ccs.web.authentication import Endpoint

DEFAULT_PORT = 7480

_ISLAND_SECONDS = 20


def serve(
    island: str | None,
    host: str,
    port: int | None,
    tls: tuple[Path, Path] | None,
    on_ready: Callable[[Endpoint], None],
) -> None:
    """Serve until a signal arrives. `tls` names the files of a certificate and its key."""
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(it) for it in _listen(host, port, has_tls=tls is not None)]
        address, port = listeners[0].getsockname()[:2]
        name = socket.getfqdn() if ipaddress.ip_address(address).is_unspecified else host
        endpoint = Endpoint(f"[{name}]" if ":" in name else name, port, has_tls=tls is not None)
        asyncio.run(_run(island, listeners, endpoint, tls, on_ready))


async def _run(
    island: str | None,
    listeners: list[socket.socket],
    endpoint: Endpoint,
    tls: tuple[Path, Path] | None,
    on_ready: Callable[[Endpoint], None],
) -> None:
    async with AsyncClient(island, timeout=_ISLAND_SECONDS) as client:
        certificate, key = tls or (None, None)
        config = uvicorn.Config(
            make_app(island, client, await client.access.whoami(), endpoint),
            ssl_certfile=certificate,
            ssl_keyfile=key,
            log_level="warning",  # An access log would hold the key.
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        try:
            config.load()
        except OSError:
            raise InvalidInput(
                f"{certificate} and {key} are not a certificate and its key, in PEM format."
            ) from None
        on_ready(endpoint)
        await uvicorn.Server(config).serve(listeners)


def _listen(host: str, port: int | None, *, has_tls: bool) -> list[socket.socket]:
    if port is None:
        with contextlib.suppress(InvalidInput):
            return _listen(host, DEFAULT_PORT, has_tls=has_tls)
    try:
        family, *_, address = socket.getaddrinfo(host, port or 0, type=socket.SOCK_STREAM)[0]
        if not has_tls and not ipaddress.ip_address(address[0]).is_loopback:
            raise InvalidInput(
                "Beyond loopback it needs TLS: give --cert and --key. Or leave --host out, and "
                f"forward the port: ssh -L {port or DEFAULT_PORT}:localhost:{port or DEFAULT_PORT}"
                f" {socket.gethostname()}"
            )
        if address[0] in loopback.ADDRESSES:
            listeners = loopback.listen(port or 0)
        else:
            listeners = [socket.create_server(address, family=family)]
    except UnicodeError:
        raise InvalidInput(f"{host!r} is not a host's name or address.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InvalidInput(f"Port {port} is taken. Give another, or --port 0.") from None
        raise InvalidInput(f"Cannot listen on {host}: {error.strerror}.") from None
    for listener in listeners:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listeners
