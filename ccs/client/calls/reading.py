"""Calls that only look."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from datetime import datetime

from ccs.client import decode, encode, results
from ccs.client.calls.base import ISLAND, Calls
from ccs.client.options import Ref, Time, instant, text
from ccs.client.results import Event, Explanation, Node, Plan, Record, Story
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.states import State
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api


class Reading(Calls):
    async def get(self, request: Ref) -> Record:
        return decode.record((await self._get(request)).record)

    async def story(self, request: Ref) -> Story:
        """The record, with its history, command and output file."""
        return decode.story(await self._get(request))

    async def history(self, request: Ref) -> builtins.list[Event]:
        return [decode.event(event) for event in (await self._get(request)).history]

    async def list(
        self,
        *requests: Ref,
        all: bool = False,
        states: Iterable[State | str] = (),
        user: str | None = None,
        label: Mapping[str, str] | None = None,
        ended_after: Time | None = None,
        name: str | None = None,
        before: Ref | None = None,
        newest: int | None = None,
    ) -> builtins.list[Record]:
        """Unfinished requests, or `all`, in the order of their ids. Array elements come singly.

        `name` is a part of the name. With `newest`, only so many, and the newest comes first.
        """
        query = api.ListRecordsRequest(
            include_finished=all,
            states=[convert.STATE_TO_PROTO[State(state)] for state in states],
            ids=await self._ids(requests),
            user=text(user or ""),
            labels={text(key): text(value) for key, value in (label or {}).items()},
            ended_after=convert.timestamp(None if ended_after is None else instant(ended_after)),
            name=text(name or ""),
            before_id=None if before is None else await self._id(before),
            newest_first=newest is not None,
            page_size=min(newest or 0, MAX_PAGE_SIZE),
        )
        records: builtins.list[Record] = []
        while True:
            page = await self._call(ISLAND.ListRecords, query)
            records += map(decode.record, page.records)
            query.page_token = page.next_page_token
            if not query.page_token or (newest is not None and len(records) >= newest):
                return records[:newest]

    async def starts(self, *, user: str | None = None) -> dict[int, datetime]:
        """By id, for all that wait with a slot. Much quicker than `list`, and never behind."""
        query = api.ListStartsRequest(user=text(user or ""))
        return decode.starts(await self._call(ISLAND.ListStarts, query))

    async def why(self, request: Ref) -> Explanation:
        query = api.ExplainRequest(target=encode.target(request))
        return decode.explanation(await self._call(ISLAND.Explain, query))

    async def plan(
        self, until: Time | None = None, partition: str | None = None, *, most_bars: int = 0
    ) -> Plan:
        """The first 2,000 slots, or `most_bars`, up to 20,000."""
        query = api.GetPlanRequest(
            until=convert.timestamp(None if until is None else instant(until)),
            partition=text(partition or ""),
            most_bars=min(most_bars, 2**31 - 1),
        )
        return decode.plan(await self._call(ISLAND.GetPlan, query))

    async def nodes(self) -> builtins.list[Node]:
        query = api.ListNodesRequest()
        nodes: builtins.list[Node] = []
        while True:
            page = await self._call(ISLAND.ListNodes, query)
            nodes += map(decode.node, page.nodes)
            query.page_token = page.next_page_token
            if not query.page_token:
                return nodes

    async def island(self) -> results.Island:
        return decode.island(await self._call(ISLAND.GetIsland, api.GetIslandRequest()))
