"""An operator's calls."""

from __future__ import annotations

import builtins

from ccs.client import decode, encode, results
from ccs.client.calls.base import ISLAND
from ccs.client.calls.changing import Changing
from ccs.client.options import Duration, Time, Words, hosts, text
from ccs.client.results import Receipt
from ccs.model.errors import CcsError
from ccs.rpc.v1 import island_pb2 as api


class Operating(Changing):
    async def maintain(
        self, time: Duration, *, on: Words = (), at: Time | None = None, force: bool = False
    ) -> builtins.list[Receipt]:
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

    async def losses(
        self, time: Duration, *, on: Words = (), at: Time
    ) -> builtins.list[results.Loss]:
        """Who would lose what to `maintain` with `force`. Nothing changes."""
        losses: builtins.list[results.Loss] = []
        for request in encode.maintenance(await self.nodes(), time, on, at, force=True):
            answer = await self._call(ISLAND.ListLosses, api.ListLossesRequest(submit=request))
            losses += map(decode.loss, answer.losses)
        return losses

    async def drain(self, nodes: Words, reason: str, *, now: bool = False) -> None:
        """Give them no new work. What runs there goes on, or with `now` counts as lost."""
        order = api.DrainNodesRequest(names=sorted(hosts(nodes)), reason=text(reason), now=now)
        await self._call(ISLAND.DrainNodes, order)

    async def resume(self, nodes: Words) -> None:
        """Bring back nodes that were drained."""
        await self._call(ISLAND.ResumeNodes, api.ResumeNodesRequest(names=sorted(hosts(nodes))))
