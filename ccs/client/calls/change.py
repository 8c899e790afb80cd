"""Calls that change a request, or as an operator the nodes."""

from __future__ import annotations

from typing import Protocol, TypeVar, Unpack

import grpc
from google.protobuf.field_mask_pb2 import FieldMask

from ccs.client import decode, encode
from ccs.client.calls.base import ISLAND
from ccs.client.calls.query import QueryCalls
from ccs.client.results import Receipt, Record
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.limits import MAX_DURATION, MAX_PAGE_SIZE
from ccs.parsing.keywords import Duration, Options, Ref, Time, Words, hosts, seconds, text
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb


class _WithRecord(Protocol):
    @property
    def record(self) -> pb.Record: ...


_Order = TypeVar("_Order")
_Answer = TypeVar("_Answer", bound=_WithRecord)


class ChangeCalls(QueryCalls):
    async def cancel(self, request: Ref) -> Record:
        """Cancel a request. Running work stays `RUNNING` until its processes are gone."""
        order = api.CancelRequest(target=encode.target(request))
        return await self._change(ISLAND.Cancel, order)

    async def hold(self, request: Ref) -> Record:
        order = api.HoldRequest(target=encode.target(request))
        return await self._change(ISLAND.Hold, order)

    async def withdraw(self, *requests: Ref, hold: bool = False) -> list[Record | CcsError]:
        """Cancel or `hold` several at once, so that none starts in the room that another leaves.

        For each, in order: its record, or the error that `cancel` or `hold` would have raised.
        """
        targets = [encode.target(request) for request in requests]
        # Over several calls, the newest go first, since they are last in line for freed room.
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
        """Raise a request's time limit. A refusal offers the latest end that is possible."""
        return await self._change(ISLAND.Extend, await self._extension(request, by))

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
        """Send a signal at most once. After `Unreachable` it may or may not have arrived."""
        await self._get(request)  # Wait out a restart here, since the next call cannot.
        order = api.SignalRequest(target=encode.target(request), signal=signal, if_caught=if_caught)
        return await self._change(ISLAND.Signal, order, repeatable=False)

    async def maintain(
        self, time: Duration, *, on: Words = (), at: Time | None = None, force: bool = False
    ) -> list[Receipt]:
        """Book a maintenance window in each partition of the nodes, by default all that are up."""
        windows = []
        try:
            for request in encode.maintenance(await self.nodes(), time, on, at, force):
                windows.append(decode.receipt(await self._call(ISLAND.Submit, request)))
        except CcsError:
            for window in windows:
                await self.cancel(window)
            raise
        return windows

    async def drain(self, nodes: Words, reason: str, *, now: bool = False) -> None:
        """Give nodes no new work. Their jobs go on, or with `now` count as lost."""
        order = api.DrainNodesRequest(names=sorted(hosts(nodes)), reason=text(reason), now=now)
        await self._call(ISLAND.DrainNodes, order)

    async def resume(self, nodes: Words) -> None:
        """Bring back nodes that were drained."""
        await self._call(ISLAND.ResumeNodes, api.ResumeNodesRequest(names=sorted(hosts(nodes))))

    async def _extension(self, request: Ref, by: Duration) -> api.ExtendRequest:
        if not 1 <= (more := seconds(by)) <= MAX_DURATION:
            raise InvalidInput("An extension must be from 1s to 5 years.")
        total = (await self._get(request)).record.time_limit.seconds + more
        return api.ExtendRequest(target=encode.target(request), duration=convert.duration(total))

    async def _change(
        self,
        method: grpc.UnaryUnaryMultiCallable[_Order, _Answer],
        order: _Order,
        *,
        repeatable: bool = True,
    ) -> Record:
        return decode.record((await self._call(method, order, repeatable=repeatable)).record)
