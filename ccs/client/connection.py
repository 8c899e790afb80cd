"""Calls and streams that ride out the restart of a manager."""

import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import grpc

from ccs.client import decode
from ccs.client.locate import Location
from ccs.client.results import Denied, Refused
from ccs.model import errors
from ccs.rpc.channels import channel
from ccs.rpc.errors import error_from
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub

_Request = TypeVar("_Request")
_Response = TypeVar("_Response")

_PAUSE_SECONDS = 0.05
_STREAM_SECONDS = 300.0
"""A stream is opened anew this often, so that a dead one cannot hang for ever."""
_SETTLED_SECONDS = 1.0
"""A silent stream that lasted this long had reached the island."""
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class Connection:
    """A `patient` call also waits for an island that is not running at all, as in `ccs restart`."""

    def __init__(self, location: Location, timeout: float, *, patient: bool) -> None:
        self.location = location
        self._timeout = timeout
        self._patient = patient
        self._channel: grpc.Channel | None = None
        self._closed = False

    @cached_property
    def stub(self) -> IslandServiceStub:
        self._channel = channel(self.location.address)
        return IslandServiceStub(self._channel)

    def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            self._channel.close()

    def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[_Request, _Response]",
        request: _Request,
        *,
        repeatable: bool = True,
        patient: bool = False,
    ) -> _Response:
        give_up = time.monotonic() + (self._timeout if repeatable else 0)
        while True:
            try:
                return method(request, timeout=self._timeout)
            except grpc.RpcError as error:
                self._pause_or_raise(error, give_up, patient)

    def stream(
        self,
        method: "grpc.UnaryStreamMultiCallable[_Request, _Response]",
        request: _Request,
        advance: Callable[[_Response], None],
        timeout: float | None = None,
    ) -> Iterator[_Response]:
        """`advance` moves `request` past a response, so that sending it again resumes."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        give_up, reached = time.monotonic() + self._timeout, False
        while (opened := time.monotonic()) < end:
            responses = method(request, timeout=min(_STREAM_SECONDS, end - opened))
            heard = False
            try:
                for response in responses:
                    heard = True
                    advance(response)
                    yield response
                return
            except grpc.RpcError as error:
                if heard or time.monotonic() - opened > _SETTLED_SECONDS:
                    give_up, reached = time.monotonic() + self._timeout, True
                if error.code() is not grpc.StatusCode.DEADLINE_EXCEEDED:
                    self._pause_or_raise(error, give_up, reached)
            finally:
                responses.cancel()
        raise TimeoutError(f"Gave up after {timeout} s.")

    def _pause_or_raise(self, failure: grpc.RpcError, give_up: float, patient: bool) -> None:
        if failure.code() in _TRANSIENT and not self._closed:
            in_time = time.monotonic() < give_up
            if not (in_time and (patient or self._patient)) and not self.location.seems_running():
                raise errors.Unreachable(self.location.absence) from None
            if in_time:
                time.sleep(_PAUSE_SECONDS)
                return
        error = error_from(failure)
        if isinstance(error, errors.Denied):
            error = Denied(str(error))
        elif isinstance(error, errors.Refused):
            error = Refused(str(error), map(decode.offer, error.offers))
        raise error from None
