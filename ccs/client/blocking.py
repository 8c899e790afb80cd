"""Runs the SDK's coroutines to their end in the calling thread, with no event loop.

Over a `BlockingConnection` nothing that they await is ever pending, so one step finishes them.
"""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

import grpc

from ccs.client.connection import Connection

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Wrapped = TypeVar("_Wrapped")
_Calls = TypeVar("_Calls")


class BlockingConnection(Connection):
    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], _T]) -> _T:
        return work()

    async def finish(self, work: Awaitable[_T], undo: Callable[[_T], Awaitable[object]]) -> _T:
        return await work

    def _dial(self) -> grpc.Channel:
        return self._route.channel()

    async def _answer(self, call: Any) -> Any:
        return call

    async def _each(self, responses: Any) -> AsyncIterator[Any]:
        for response in responses:
            yield response


class Blocking(Generic[_Calls]):
    """The blocking wrapper of a class of coroutines, which lists `get = blocking(Calls.get)`."""

    def __init__(self, calls: _Calls) -> None:
        self._calls = calls


def run(work: Awaitable[_T]) -> _T:
    try:
        next(work.__await__())
    except StopIteration as end:
        return cast(_T, end.value)
    raise RuntimeError("A blocking call has awaited something that needs an event loop.")


def blocking(
    call: Callable[Concatenate[Any, _P], Awaitable[_T]],
) -> Callable[Concatenate[Blocking[Any], _P], _T]:
    @functools.wraps(call)
    def method(self: Blocking[Any], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return run(call(self._calls, *args, **kwargs))

    return method


def blocking_stream(
    call: Callable[Concatenate[Any, _P], AsyncIterator[_T]],
) -> Callable[Concatenate[Blocking[Any], _P], Iterator[_T]]:
    @functools.wraps(call)
    def method(self: Blocking[Any], /, *args: _P.args, **kwargs: _P.kwargs) -> Iterator[_T]:
        stream = call(self._calls, *args, **kwargs)
        if isinstance(stream, Awaitable):
            run(stream)
        return _iterate(stream)

    return method


def blocking_context(
    call: Callable[Concatenate[Any, _P], AbstractAsyncContextManager[_T]],
    wrap: Callable[[_T], _Wrapped],
) -> Callable[Concatenate[Blocking[Any], _P], AbstractContextManager[_Wrapped]]:
    """`wrap` makes the blocking form of the value that the `with` block gets."""

    @functools.wraps(call)
    @contextlib.contextmanager
    def method(self: Blocking[Any], /, *args: _P.args, **kwargs: _P.kwargs) -> Iterator[_Wrapped]:
        context = call(self._calls, *args, **kwargs)
        with contextlib.ExitStack() as stack:
            value = run(context.__aenter__())
            stack.push(lambda *exception: run(context.__aexit__(*exception)))
            yield wrap(value)

    return method


def _iterate(stream: AsyncIterator[_T]) -> Iterator[_T]:
    with contextlib.suppress(StopAsyncIteration):
        while True:
            yield run(anext(stream))
