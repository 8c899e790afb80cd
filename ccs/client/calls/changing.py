"""Calls that change a request."""

from __future__ import annotations

import builtins
from typing import Protocol, TypeVar, Unpack

import grpc
from google.protobuf.field_mask_pb2 import FieldMask

from ccs.client import decode, encode
from ccs.client.calls.base import ISLAND
from ccs.client.calls.reading import Reading
from ccs.client.options import Duration, Options, Ref, Words, seconds
from ccs.client.results import Record
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.limits import MAX_DURATION, MAX_PAGE_SIZE
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb


class _WithRecord(Protocol):
    @property
    def record(self) -> pb.Record: ...


_Order = TypeVar("_Order")
_Answer = TypeVar("_Answer", bound=_WithRecord)


class Changing(Reading):
    async def cancel(self, request: Ref) -> Record:
        """Running work stays `RUNNING` until its processes are gone: `wait` for that."""
        order = api.CancelRequest(target=encode.target(request))
        return await self._change(ISLAND.Cancel, order)

    async def hold(self, request: Ref) -> Record:
        order = api.HoldRequest(target=encode.target(request))
        return await self._change(ISLAND.Hold, order)

    async def withdraw(
        self, *requests: Ref, hold: bool = False
    ) -> builtins.list[Record | CcsError]:
        """Cancel or `hold` several at once, so that none starts in the room that another leaves.

        For each, in order: its record, or the error that `cancel` or `hold` would have raised.
        """
        targets = [encode.target(request) for request in requests]
        # If one call is not enough, the youngest go first: they are the last to get that room.
        places = sorted(
            range(len(targets)), key=lambda place: (targets[place].id, targets[place].array_index)
        )
        outcomes: dict[int, Record | CcsError] = {}
        while places:
            places, some = places[:-MAX_PAGE_SIZE], places[-MAX_PAGE_SIZE:]
            order = api.WithdrawRequest(targets=[targets[place] for place in some], hold=hold)
            answers = (await self._call(ISLAND.Withdraw, order)).outcomes
            outcomes.update(zip(some, map(decode.withdrawn, answers), strict=True))
        return [outcomes[place] for place in range(len(targets))]

    async def release(self, request: Ref) -> Record:
        order = api.ReleaseRequest(target=encode.target(request))
        return await self._change(ISLAND.Release, order)

    async def alter(self, request: Ref, **options: Unpack[Options]) -> Record:
        """Change the options that are given; None clears one. If refused, nothing changes."""
        # Some options make sense only beside others, which the request may already have.
        before = convert.terms_from_proto((await self._get(request)).record.terms)
        terms, paths = await self._read_terms(options, before)
        order = api.AlterRequest(
            target=encode.target(request),
            terms=convert.terms_to_proto(terms),
            update_mask=FieldMask(paths=paths),
        )
        return await self._change(ISLAND.Alter, order)

    async def confirm(self, request: Ref) -> Record:
        order = api.ConfirmRequest(target=encode.target(request))
        return await self._change(ISLAND.Confirm, order)

    async def extend(self, request: Ref, by: Duration) -> Record:
        """Raise its time limit. The offer of a refusal has the latest end that is possible."""
        if not 1 <= (more := seconds(by)) <= MAX_DURATION:
            raise InvalidInput("An extension must be from 1s to 5 years.")
        total = (await self._get(request)).record.time_limit.seconds + more
        order = api.ExtendRequest(target=encode.target(request), duration=convert.duration(total))
        return await self._change(ISLAND.Extend, order)

    async def resize(
        self, request: Ref, nodes: int | str | None = None, *, drop: Words = (), replace: Words = ()
    ) -> Record:
        """Change the nodes of running work: to a number, by `"+2"` or `"-2"`, or by name."""
        order = encode.resize(await self.get(request), nodes, drop, replace)
        return await self._change(ISLAND.Resize, order, repeatable=not order.drop)

    async def retry(self, request: Ref, *, failed: bool = False, key: str | None = None) -> Record:
        """Submit a finished job or array anew; with `failed`, only what did not complete."""
        order = api.RetryRequest(
            target=encode.target(request), only_failed=failed, idempotency_key=encode.key(key)
        )
        return await self._change(ISLAND.Retry, order)

    async def requeue(self, job: Ref) -> Record:
        """Stop a running job, and have it planned anew under the same id."""
        record = await self.get(job)
        attempt = None if record.elements else record.attempt
        order = api.RequeueRequest(target=encode.target(job), attempt=attempt)
        return await self._change(ISLAND.Requeue, order, repeatable=bool(attempt))

    async def signal(self, request: Ref, signal: int, *, if_caught: bool = False) -> Record:
        """Sent at most once: after `Unreachable` it may or may not have arrived."""
        await self._get(request)  # This call can wait for a restart, and the next cannot.
        order = api.SignalRequest(target=encode.target(request), signal=signal, if_caught=if_caught)
        return await self._change(ISLAND.Signal, order, repeatable=False)

    async def _change(
        self,
        method: grpc.UnaryUnaryMultiCallable[_Order, _Answer],
        order: _Order,
        *,
        repeatable: bool = True,
    ) -> Record:
        return decode.record((await self._call(method, order, repeatable=repeatable)).record)
