"""Calls that change a request."""

from __future__ import annotations

import builtins
from typing import Unpack

from google.protobuf.field_mask_pb2 import FieldMask

from ccs.client import decode, encode
from ccs.client.calls.base import ISLAND
from ccs.client.calls.reading import Reading
from ccs.client.options import (
    Duration,
    Options,
    Ref,
    Words,
    seconds,
)
from ccs.client.results import Record
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.limits import MAX_DURATION, MAX_PAGE_SIZE
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api


class Changing(Reading):
    async def cancel(self, request: Ref) -> Record:
        """Running work stays `RUNNING` until its processes are gone: `wait` for that."""
        order = api.CancelRequest(target=encode.target(request))
        return decode.record((await self._call(ISLAND.Cancel, order)).record)

    async def hold(self, request: Ref) -> Record:
        order = api.HoldRequest(target=encode.target(request))
        return decode.record((await self._call(ISLAND.Hold, order)).record)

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
            answers = (await self._call(ISLAND.Withdraw, order)).withdrawals
            outcomes.update(zip(some, map(decode.withdrawal, answers), strict=True))
        return [outcomes[place] for place in range(len(targets))]

    async def release(self, request: Ref) -> Record:
        order = api.ReleaseRequest(target=encode.target(request))
        return decode.record((await self._call(ISLAND.Release, order)).record)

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
        return decode.record((await self._call(ISLAND.Alter, order)).record)

    async def confirm(self, request: Ref) -> Record:
        order = api.ConfirmRequest(target=encode.target(request))
        return decode.record((await self._call(ISLAND.Confirm, order)).record)

    async def extend(self, request: Ref, by: Duration) -> Record:
        """Raise its time limit. The offer of a refusal has the latest end that is possible."""
        if not 1 <= (more := seconds(by)) <= MAX_DURATION:
            raise InvalidInput("An extension must be from 1s to 5 years.")
        total = (await self._get(request)).record.duration.seconds + more
        order = api.ExtendRequest(target=encode.target(request), duration=convert.duration(total))
        return decode.record((await self._call(ISLAND.Extend, order)).record)

    async def resize(
        self, request: Ref, nodes: int | str | None = None, *, drop: Words = (), replace: Words = ()
    ) -> Record:
        """Change the nodes of running work: to a number, by `"+2"` or `"-2"`, or by name."""
        order = encode.resize(await self.get(request), nodes, drop, replace)
        return decode.record(
            (await self._call(ISLAND.Resize, order, repeatable=not order.drop)).record
        )

    async def retry(self, request: Ref, *, failed: bool = False, key: str | None = None) -> Record:
        """Submit a finished job or array anew; with `failed`, only what did not complete."""
        order = api.RetryRequest(
            target=encode.target(request), only_failed=failed, idempotency_key=encode.key(key)
        )
        return decode.record((await self._call(ISLAND.Retry, order)).record)

    async def requeue(self, job: Ref) -> Record:
        """Stop a running job, and have it planned anew under the same id."""
        record = await self.get(job)
        attempt = None if record.elements else record.attempt
        order = api.RequeueRequest(target=encode.target(job), attempt=attempt)
        return decode.record(
            (await self._call(ISLAND.Requeue, order, repeatable=bool(attempt))).record
        )

    async def signal(self, request: Ref, signal: int) -> Record:
        """Sent at most once: after `Unreachable` it may or may not have arrived."""
        await self._get(request)  # This call can wait for a restart, and the next cannot.
        order = api.SignalRequest(target=encode.target(request), signal=signal)
        return decode.record((await self._call(ISLAND.Signal, order, repeatable=False)).record)
