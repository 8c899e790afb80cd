"""Converts errors to gRPC status codes and back, by the table at the top of island.proto."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, NoReturn, TypeVar, cast

import grpc

from ccs.model.errors import (
    Busy,
    CcsError,
    Denied,
    InvalidInput,
    NotFound,
    Refused,
    Unauthenticated,
    Unreachable,
)
from ccs.rpc.convert import offer_from_proto, offer_to_proto
from ccs.rpc.v1.request_pb2 import Error, Refusal

T = TypeVar("T")

_CODES: dict[type[CcsError], grpc.StatusCode] = {  # Subclasses come first.
    NotFound: grpc.StatusCode.NOT_FOUND,
    InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    Denied: grpc.StatusCode.PERMISSION_DENIED,
    Refused: grpc.StatusCode.FAILED_PRECONDITION,
    Busy: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unreachable: grpc.StatusCode.UNAVAILABLE,
    CcsError: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_KINDS = {code: kind for kind, code in _CODES.items()}
_BY_NUMBER = {code.value[0]: kind for code, kind in _KINDS.items()}
_NO_ANSWER = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)
_REFUSAL = "ccs-refusal-bin"
_RETRY_AFTER = "ccs-retry-after-ms"
_RETRY_AFTER_MS = 500
_FOR_PEOPLE = "ccs-for-people"  # This tells our own UNAVAILABLE from the transport's.

# Text and offers travel as metadata, which fails from 8 KB, and a byte of text may take three.
_MAX_TEXT_BYTES = 2000
_MAX_OFFERS = 16


async def abort(context: grpc.aio.ServicerContext[Any, Any], error: CcsError) -> NoReturn:
    metadata: list[tuple[str, str | bytes]] = [(_FOR_PEOPLE, "1")]
    if isinstance(error, Refused):
        refusal = Refusal(offers=map(offer_to_proto, error.offers[:_MAX_OFFERS]))
        metadata.append((_REFUSAL, refusal.SerializeToString()))
    if isinstance(error, Busy):
        metadata.append((_RETRY_AFTER, str(_RETRY_AFTER_MS)))
    await context.abort(_code(error), _shortened(str(error)), tuple(metadata))


async def relayed(call: Awaitable[T]) -> T:
    """Await another daemon's answer, and raise its error as a CcsError."""
    try:
        return await call
    except grpc.aio.AioRpcError as error:
        raise error_from(error) from error


def error_from(rpc_error: grpc.RpcError) -> CcsError:
    code, text = rpc_error.code(), rpc_error.details() or ""
    metadata = _trailers(rpc_error)
    if _RETRY_AFTER in metadata:
        return Busy(text)
    if code in _NO_ANSWER and _FOR_PEOPLE not in metadata:
        return Unreachable("The island does not answer. `ccs status` shows what runs.")
    if code is grpc.StatusCode.FAILED_PRECONDITION:
        refusal = Refusal.FromString(metadata.get(_REFUSAL, b""))
        return Refused(text, map(offer_from_proto, refusal.offers))
    return _KINDS.get(code, CcsError)(text or f"The island answered {code.name}.")


def error_to_proto(error: CcsError) -> Error:
    """Convert the error of one item in a batch call, which succeeds as a whole."""
    offers = map(offer_to_proto, error.offers[:_MAX_OFFERS] if isinstance(error, Refused) else ())
    return Error(code=_code(error).value[0], message=_shortened(str(error)), offers=offers)


def error_from_proto(error: Error) -> CcsError:
    if (kind := _BY_NUMBER.get(error.code, CcsError)) is Refused:
        return Refused(error.message, map(offer_from_proto, error.offers))
    return kind(error.message)


def seconds_to_retry(rpc_error: grpc.RpcError) -> float | None:
    """Return how long to wait if the island was too busy to begin the call, or else None."""
    wait = _trailers(rpc_error).get(_RETRY_AFTER)
    return None if wait is None else int(wait) / 1000


def _code(error: CcsError) -> grpc.StatusCode:
    return next(code for kind, code in _CODES.items() if isinstance(error, kind))


def _trailers(rpc_error: grpc.RpcError) -> dict[str, Any]:
    return dict(tuple(cast(Any, rpc_error.trailing_metadata()) or ()))


def _shortened(text: str) -> str:
    data = text.encode(errors="replace")
    ellipsis = "..." if len(data) > _MAX_TEXT_BYTES else ""
    return data[:_MAX_TEXT_BYTES].decode(errors="ignore") + ellipsis
