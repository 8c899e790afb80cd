"""Calls and streams that ride out the restart of a manager.

They are coroutines, and so is all that is built on them. A subclass says how to wait: in an event
loop, or by blocking, in which case no coroutine is ever suspended.
"""

import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import grpc

from ccs.client import decode
from ccs.client.channel import Route
from ccs.client.locate import Location
from ccs.model import errors
from ccs.rpc.errors import error_from, seconds_to_retry
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub

if TYPE_CHECKING:
    from ccs.client.sealing import Sealing

_Request = TypeVar("_Request")
_Response = TypeVar("_Response")
_T = TypeVar("_T")

_PAUSE_SECONDS = 0.05
_STREAM_SECONDS = 300.0
"""A stream is opened anew this often, so that a dead one cannot hang for ever."""
_SETTLED_SECONDS = 1.0
"""A silent stream that lasted this long had reached the island."""
_AGENT_SECONDS = 3.0
_CLOSED = "This client is closed."
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class _NoChannel:
    """Records what a stub asks of its channel, to bind the call to a real channel later."""

    def __getattr__(self, shape: str) -> Callable[..., object]:
        return partial(methodcaller, shape)


def methods(stub: Callable[[grpc.Channel], _T]) -> _T:
    """Return a service's typed methods for `Connection.call` and `stream`, without a channel."""
    return stub(cast(grpc.Channel, _NoChannel()))


class Connection(ABC):
    """A `patient` call also waits for an island that is not running at all, as in `ccs restart`."""

    def __init__(self, location: Location, timeout: float, *, patient: bool) -> None:
        self.location = location
        self._route = Route(location)
        self._timeout = timeout
        self._patient = patient
        self._channel: Any = None
        self._bound: dict[object, Any] = {}
        self._dialling = threading.Lock()
        self._closed = False
        self._sealing: Sealing | None = None
        if location.agent_home and location.sharer:
            from ccs.client import sealing  # Only a colleague pays for loading the cipher.

            get = partial(self.call, methods(IslandServiceStub).GetRecord)
            self._sealing = sealing.Sealing(location.agent_home, location.sharer, get)

    def __copy__(self) -> Self:
        return type(self)(self.location, self._timeout, patient=self._patient)

    async def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[_Request, _Response]",
        request: _Request,
        *,
        repeatable: bool = True,
        patient: bool = False,
    ) -> _Response:
        give_up = time.monotonic() + self._timeout
        while True:
            try:
                sent = await self._send(method, request, self._timeout, patient)
                return cast(_Response, self._opened(request, await self._answer(sent)))
            except grpc.RpcError as error:
                is_safe = repeatable or seconds_to_retry(error) is not None
                await self._pause_or_raise(error, give_up if is_safe else 0, patient)

    async def read_pages(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Any, _Response]",
        query: Any,
        read: Callable[[_Response], Iterable[_T]],
        most: int | None = None,
    ) -> list[_T]:
        """Follow a listing's page tokens, and return the first `most` items that `read` finds."""
        items: list[_T] = []
        while True:
            page: Any = await self.call(method, query)
            items += read(page)
            query.page_token = page.next_page_token
            if not query.page_token or (most is not None and len(items) >= most):
                return items[:most]

    async def stream(
        self,
        method: "grpc.UnaryStreamMultiCallable[_Request, _Response]",
        request: _Request,
        advance: Callable[[_Response], None],
        timeout: float | None = None,
        *,
        renew: bool = True,
    ) -> AsyncGenerator[_Response]:
        """`advance` moves `request` past a response, so that sending it again resumes.

        Without `renew`, a stream is opened anew only when it has broken.
        """
        end = math.inf if timeout is None else time.monotonic() + timeout
        give_up, reached = time.monotonic() + self._timeout, False
        while (opened := time.monotonic()) < end:
            life = min(_STREAM_SECONDS if renew else math.inf, end - opened)
            responses = await self._send(method, request, life, reached)
            heard = False
            try:
                async for response in self._each(responses):
                    heard = True
                    advance(self._opened(request, response))
                    yield response
                return
            except grpc.RpcError as error:
                if heard or time.monotonic() - opened > _SETTLED_SECONDS:
                    give_up, reached = time.monotonic() + self._timeout, True
                if error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                    await self._pause_or_raise(error, give_up, reached)
            finally:
                responses.cancel()
        raise TimeoutError(f"Gave up after {timeout} s.")

    async def ensure_agent(self) -> bool:
        """Start a colleague's own agent, once the island is known to run. True if it did."""
        if self._sealing is None or not self._sealing.lacks_agent():
            return False
        await self._credentials(self._patient)
        await self.offload(self._sealing.start_agent)
        return True

    def _opened(self, request: object, response: _T) -> _T:
        if self._sealing:
            self._sealing.incoming(request, response)
        return response

    async def close(self) -> None:
        with self._dialling:
            self._closed = True
        if self._channel is not None:
            await self._answer(self._channel.close())

    @abstractmethod
    async def pause(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload(self, work: Callable[[], _T]) -> _T:
        """Do something that blocks."""

    @abstractmethod
    async def finish(self, work: Awaitable[_T], undo: Callable[[_T], Awaitable[object]]) -> _T:
        """Await `work`. If the task is cancelled meanwhile, see it through and `undo` it."""

    @abstractmethod
    def _dial(self) -> object: ...

    @abstractmethod
    async def _answer(self, call: Any) -> Any: ...

    @abstractmethod
    def _each(self, responses: Any) -> AsyncIterator[Any]: ...

    async def _send(self, method: object, request: object, timeout: float, patient: bool) -> Any:
        assert isinstance(method, methodcaller)
        metadata = await self._credentials(patient or self._patient)
        if self._sealing:
            # To look at an island is not yet to choose it.
            if self._sealing.has_joined() or type(request).__name__.startswith("Submit"):
                await self.ensure_agent()
            request = await self._sealing.outgoing(request)
        with self._dialling:
            if self._closed:
                raise errors.Unreachable(_CLOSED)
            if self._channel is None:
                self._channel = self._dial()
            if (bound := self._bound.get(method)) is None:
                bound = self._bound[method] = method(self._channel)
        try:
            return bound(
                request, timeout=None if math.isinf(timeout) else timeout, metadata=metadata
            )
        except ValueError:
            if not self._closed:  # Otherwise another thread has just closed the channel.
                raise
            raise errors.Unreachable(_CLOSED) from None

    async def _credentials(self, patient: bool) -> object:
        """Get the credentials, and wait out a restart of the host's agent, which may issue them."""
        give_up = time.monotonic() + min(self._timeout, math.inf if patient else _AGENT_SECONDS)
        while True:
            try:
                return self._route.metadata()
            except errors.Unreachable:
                if time.monotonic() > give_up:
                    raise
            await self.pause(_PAUSE_SECONDS)

    async def _pause_or_raise(self, failure: grpc.RpcError, give_up: float, patient: bool) -> None:
        self._route.check(failure)
        if (wait := seconds_to_retry(failure)) is not None and time.monotonic() < give_up:
            await self.pause(wait * (0.5 + os.urandom(1)[0] / 256))  # Jitter spreads retries.
            return
        if failure.code() in _TRANSIENT and not self._closed:
            in_time = time.monotonic() < give_up
            if not (in_time and (patient or self._patient)) and not self.location.seems_running():
                raise errors.Unreachable(self.location.absence) from None
            if in_time:
                await self.pause(_PAUSE_SECONDS)
                return
        error = error_from(failure)
        if isinstance(error, errors.Unreachable) and self.location.is_remote:
            is_its_own = str(error) == failure.details()
            error = error if is_its_own else errors.Unreachable(self.location.absence)
        raise decode.error(error) from None
