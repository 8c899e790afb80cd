"""The calls that only read."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from ccs.client import decode, encode, results
from ccs.client.calls.base import ISLAND, Calls
from ccs.client.results import Event, Explanation, Node, Plan, Record, Story
from ccs.model.errors import InvalidInput, Refused
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.notation import quoted
from ccs.model.states import State
from ccs.model.terms import Kind, Terms
from ccs.parsing.keywords import (
    JobsNamed,
    Options,
    PartitionAmong,
    Ref,
    ReservationNamed,
    Time,
    each,
    text,
)
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api

if TYPE_CHECKING:
    from ccs.client.accounting import Usage
    from ccs.client.top import Top, UseHistory


class QueryCalls(Calls):
    async def get(self, request: Ref) -> Record:
        return decode.record((await self._get(request)).record)

    async def story(self, request: Ref) -> Story:
        """The record, with its history, command and output file."""
        return decode.story(await self._get(request))

    async def usage(
        self,
        *,
        user: str | None = None,
        account: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
        by: Literal["user", "account", "request"] | None = None,
        subtree: bool = False,
    ) -> Usage:
        """Add up usage, by user and account unless `by` is given. Running work counts up to now.

        With `subtree`, an account includes those below it.
        """
        from ccs.client.accounting import read_usage  # Most commands need not load this.

        whose = {"user": text(user or ""), "account": text(account or "")}
        period = {"since": encode.timestamp(since), "until": encode.timestamp(until)}
        return await read_usage(self._connection, by, subtree=subtree, **whose, **period)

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
        fold_arrays: bool = False,
    ) -> builtins.list[Record]:
        """List unfinished requests, or `all`, in the order of ids. Array elements come singly.

        `name` is a part of the name. With `newest`, list only that many, newest first. With
        `fold_arrays`, an array comes as one summary of its elements in these `states`, without
        their usage. That is much quicker for a large array.
        """
        query = api.ListRecordsRequest(
            include_finished=all,
            states=[convert.STATE_TO_PROTO[State(state)] for state in states],
            ids=await self._ids(requests),
            user=text(user or ""),
            labels={text(key): text(value) for key, value in (label or {}).items()},
            ended_after=encode.timestamp(ended_after),
            name=text(name or ""),
            before_id=None if before is None else await self._id(before),
            newest_first=newest is not None,
            fold_arrays=fold_arrays,
            page_size=min(newest or 0, MAX_PAGE_SIZE),
        )
        return await self._read_pages(
            ISLAND.ListRecords, query, lambda page: map(decode.record, page.records), newest
        )

    async def starts(self, *, user: str | None = None) -> dict[int, datetime]:
        """Map waiting requests' ids to their starts. This is quicker than `list`, and current."""
        query = api.ListStartsRequest(user=text(user or ""))
        return decode.starts(await self._call(ISLAND.ListStarts, query))

    async def why(self, request: Ref) -> Explanation:
        query = api.ExplainRequest(target=encode.target(request))
        return decode.explanation(await self._call(ISLAND.Explain, query))

    async def plan(
        self, until: Time | None = None, partition: str | None = None, *, most_bars: int = 0
    ) -> Plan:
        """Return the plan's first 2,000 slots, or `most_bars` of them, up to 20,000."""
        query = api.GetPlanRequest(
            until=encode.timestamp(until),
            partition=text(partition or ""),
            most_bars=min(most_bars, 2**31 - 1),
        )
        return decode.plan(await self._call(ISLAND.GetPlan, query))

    async def top(self, *jobs: Ref, user: str | None = None, most: int | None = None) -> Top:
        """Measure what the running jobs use now, or the first `most` of them, and say who is next.

        For a job that has only just begun, this takes half a second.
        """
        from ccs.client.top import read_top  # Most commands need not load this.

        query = api.GetTopRequest(ids=await self._ids(jobs), user=text(user or ""))
        return await read_top(self._connection, query, most)

    async def use_history(self, job: Ref) -> UseHistory:
        """Return what a job's latest attempt has used over time, while its nodes remember that."""
        from ccs.client.top import use_history

        query = api.GetUseHistoryRequest(target=encode.target(job))
        return use_history(await self._call(ISLAND.GetUseHistory, query))

    async def nodes(self) -> builtins.list[Node]:
        return await self._read_pages(
            ISLAND.ListNodes, api.ListNodesRequest(), lambda page: map(decode.node, page.nodes)
        )

    async def island(self) -> results.Island:
        return decode.island(await self._call(ISLAND.GetIsland, api.GetIslandRequest()))

    async def _read_terms(self, options: Options, base: Terms) -> tuple[Terms, builtins.list[str]]:
        """Also resolve the requests that Slurm's options refer to by name."""
        options = options.copy()
        if isinstance(name := options.get("inside"), ReservationNamed):
            if not (found := await self._named(Kind.RESERVATION, name)):
                raise InvalidInput(
                    f"No reservation is named {quoted(name)}. `scontrol show res` lists them."
                )
            options["inside"] = found[0]
        if parents := [*each(options.get("after_any") or ())]:
            options["after_any"] = known = [it for it in parents if not isinstance(it, JobsNamed)]
            for name in (it for it in parents if isinstance(it, JobsNamed)):
                from ccs.client.access import AsyncAccess  # Few calls need it.

                me = await AsyncAccess(self._connection).whoami()
                known += await self._named(Kind.JOB, name, me.user)
        if isinstance(names := options.get("partition"), PartitionAmong):
            options["partition"] = await self._soonest(names.split(","), options, base)
        return await super()._read_terms(options, base)

    async def _soonest(self, partitions: builtins.list[str], options: Options, base: Terms) -> str:
        """Ties go to the first. An unknown name is returned too, so that the island refuses it."""
        starts: dict[str, int] = {}
        island = await self._call(ISLAND.GetIsland, api.GetIslandRequest())
        for name in dict.fromkeys(filter(None, partitions)):
            if name not in (it.name for it in island.partitions):
                return name
            terms, _ = await super()._read_terms(options | {"partition": name}, base)
            asked = api.ListOffersRequest(terms=convert.terms_to_proto(terms))
            with contextlib.suppress(Refused):
                for offer in (await self._call(ISLAND.ListOffers, asked)).offers[:1]:
                    starts[name] = offer.start.seconds
        return min(starts, key=starts.__getitem__, default=partitions[0])

    async def _named(self, kind: Kind, name: str, user: str | None = None) -> builtins.list[int]:
        same = (it for it in await self.list(name=name, user=user) if it.name == name)
        return [*dict.fromkeys(it.array_id or it.id for it in same if it.kind is kind)]
