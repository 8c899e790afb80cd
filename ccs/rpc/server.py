"""The gRPC server of a manager, which turns errors into status codes."""

import asyncio
import contextlib
import inspect
import logging
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ccs.config.home import Home
from ccs.config.watch import ConfigWatch
from ccs.model.errors import CcsError
from ccs.model.head import Head, Port
from ccs.model.limits import MAX_OPEN_STREAMS
from ccs.model.machine import Island
from ccs.rpc.channels import EVERY_SERVER, UNLIMITED_MESSAGES
from ccs.rpc.daemon import run_daemon
from ccs.rpc.errors import abort
from ccs.rpc.keys import Keys

log = logging.getLogger(__name__)

_LEASE_CHECK_SECONDS = 0.25
_BACK_PRESSURE = ("grpc.max_concurrent_streams", MAX_OPEN_STREAMS + 1_000)
"""Calls beyond this wait in the client. Open streams alone can never reach the limit."""


class Service:
    """A manager's server. Add servicers, `start` it, recover, and then say `ready`."""

    def __init__(self, name: str, home: Home) -> None:
        self.name = name
        self.home = home
        self.config = ConfigWatch(home, name)
        self._servers: list[grpc.aio.Server] = []
        if name in ("access", "machine"):  # No child of theirs would inherit the raised limit.
            _allow_all_descriptors()
        self.server = self.new_server(_BACK_PRESSURE if name == "access" else UNLIMITED_MESSAGES)
        self._health: Any = health.aio.HealthServicer()
        self._services = [""]

    @property
    def island(self) -> Island:
        return self.config.island

    def on_reload(self, callback: Callable[[Island], None]) -> None:
        """Call `callback` with each new config, also when a host joins or is revoked."""
        self.config.callbacks.append(callback)

    def new_server(self, *more: tuple[str, int]) -> grpc.aio.Server:
        """Create a gRPC server that stops with the manager."""
        # Connections that took the last descriptor would keep the store and the log from opening.
        connections = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 2**20) * 3 // 4
        options = [*EVERY_SERVER, ("grpc.max_allowed_incoming_connections", connections), *more]
        server = grpc.aio.server(interceptors=[_ErrorsAsStatus(self.name)], options=options)
        self._servers.append(server)
        return server

    def listen_publicly(
        self, server: grpc.aio.Server | None = None, port: Port = Port.CLIENTS
    ) -> None:
        """Add a TLS port to a server that has yet to start, if the island has addresses."""
        head = self.island.head
        if not head.addresses:
            return
        credentials = Keys(self.home).server_credentials(mutual=port is Port.AGENTS)
        endpoint = head.endpoint(_interface(head), port)
        try:
            (server or self.server).add_secure_port(endpoint, credentials)
        except RuntimeError as error:
            raise CcsError(
                f"It cannot listen on {endpoint}. Is the port in use? Set another in [head]."
            ) from error

    async def start(self, reflect: Iterable[str] = ()) -> None:
        """Listen, and report NOT_SERVING. `reflect` are the full names of the services."""
        self._services += reflect
        await self._report(health_pb2.HealthCheckResponse.NOT_SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        names = [*self._services[1:], health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self.server)
        try:
            self.server.add_insecure_port(self.home.address(self.name))
        except RuntimeError as error:
            socket = self.home.socket(self.name)
            raise CcsError(f"The socket {socket} cannot be made. Is /tmp full?") from error
        await self.server.start()

    async def ready(self) -> None:
        await self._report(health_pb2.HealthCheckResponse.SERVING)
        log.info("Ready.")

    async def _report(self, status: int) -> None:
        for service in self._services:
            await self._health.set(service, status)

    async def stop(self) -> None:
        await asyncio.gather(*(server.stop(0.1) for server in self._servers))


def _allow_all_descriptors() -> None:
    """Raise the limit on open files. Each connection takes one, and the default is often 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _interface(head: Head) -> str:
    """Default to all interfaces, since a host's own name often resolves to loopback."""
    if head.listen:
        return head.listen
    own = [a for a in head.addresses if a in ("localhost", "::1") or a.startswith("127.")]
    return own[0] if len(own) == len(head.addresses) else "::"


def run_manager(name: str, main: Callable[[Service], Awaitable[None]]) -> NoReturn:
    """The body of `python -m ccs.managers.NAME HOME`. SIGTERM cancels `main`."""

    async def serve(home: Home) -> None:
        service = Service(name, home)
        try:
            async with asyncio.TaskGroup() as tasks:
                watchers = [tasks.create_task(service.config.follow())]
                if name != "island" and home.epoch():
                    watchers.append(tasks.create_task(_fail_when_deposed(home)))
                await main(service)
                for watcher in watchers:
                    watcher.cancel()
        finally:
            await service.stop()

    run_daemon(name, serve)


async def _fail_when_deposed(home: Home) -> NoReturn:
    """Fail when the lease runs out. The island manager, which should act, may be frozen."""
    epoch = home.epoch()
    while home.epoch() == epoch and not home.term_is_over():
        await asyncio.sleep(_LEASE_CHECK_SECONDS)
    raise CcsError("This head's lease has run out, and a standby may have taken over.")


def address_of(context: grpc.aio.ServicerContext[Any, Any]) -> str:
    """The IP address that a call over TCP comes from."""
    return unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")


_HANDLERS: dict[str, Callable[..., Any]] = {
    "unary_unary": grpc.unary_unary_rpc_method_handler,
    "unary_stream": grpc.unary_stream_rpc_method_handler,
    "stream_unary": grpc.stream_unary_rpc_method_handler,
    "stream_stream": grpc.stream_stream_rpc_method_handler,
}


class _ErrorsAsStatus(grpc.aio.ServerInterceptor):
    """The one place where an exception in a handler becomes a status."""

    def __init__(self, manager: str) -> None:
        self._manager = manager
        self._known: dict[str, Any] = {}

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        name = handler_call_details.method
        if known := self._known.get(name):
            return known
        handler = await continuation(handler_call_details)
        for kind, make in _HANDLERS.items():
            if method := getattr(handler, kind, None):
                codecs = handler.request_deserializer, handler.response_serializer
                return self._known.setdefault(name, make(self._guarded(method), *codecs))
        return None

    def _guarded(self, method: Any) -> Any:
        async def call(request: Any, context: Any) -> Any:
            try:
                return await method(request, context)
            except Exception as error:
                await self._fail(context, error)

        async def stream(request: Any, context: Any) -> AsyncIterator[Any]:
            try:
                async with contextlib.aclosing(method(request, context)) as responses:
                    async for response in responses:
                        yield response
            except Exception as error:
                await self._fail(context, error)

        if inspect.isasyncgenfunction(method):
            return stream
        return call if inspect.iscoroutinefunction(method) else method

    async def _fail(self, context: Any, error: Exception) -> None:
        if isinstance(error, grpc.aio.BaseError):  # The handler aborted, or its peer has gone.
            raise error
        if isinstance(error, CcsError):
            await abort(context, error)
        log.error("A call failed.", exc_info=error)
        await context.abort(
            grpc.StatusCode.INTERNAL,
            f"The {self._manager} manager hit a fault in ccs. Its log has the details.",
        )
