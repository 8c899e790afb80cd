"""Submits pilots to the service's own island, through the public API and in their owner's name."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import cast

from ccs.client import decode
from ccs.client.blocking import BlockingConnection, run
from ccs.client.calls.base import ISLAND
from ccs.client.calls.island import IslandCalls
from ccs.client.locate import locate
from ccs.client.options import Options, read_terms
from ccs.config.home import Home
from ccs.launchers import JobState, JobStatus, Order
from ccs.launchers.island import status_of, terms_of
from ccs.rpc import convert
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.island_pb2 import SubmitRequest

_TIMEOUT_SECONDS = 30


class OwnIsland:
    """The `ccs` launcher does the same in a script, which the service must not run."""

    def __init__(self, home: Home, campaign: pb.Campaign, settings: pb.PilotSettings) -> None:
        location = locate(home=home.path, user=campaign.user)
        self._connection = BlockingConnection(location, _TIMEOUT_SECONDS, patient=True)
        self._calls = IslandCalls(self._connection)
        self._settings, self._campaign = settings, campaign

    def start(self, order: Order) -> str:
        base = convert.terms_from_proto(self._settings.terms)
        allowed = self._longest_allowed(base.demand.partition) or order.most_seconds
        order = replace(
            order,
            seconds=min(order.seconds, allowed),
            most_seconds=min(order.most_seconds, allowed),
            exclude=[*order.exclude, *base.demand.exclude],
        )
        terms, _ = read_terms(cast(Options, terms_of(order)), base)
        terms = replace(terms, labels=frozenset({("campaign", str(self._campaign.id))}))
        request = SubmitRequest(
            terms=convert.terms_to_proto(terms),
            command=self._settings.command,
            idempotency_key=f"campaign {self._campaign.created} {os.path.basename(order.output)}",
        )
        request.command.arguments[:] = map(os.fsencode, order.command)
        request.command.directory = os.fsencode(order.directory)
        request.command.output = os.fsencode(order.output.replace("%", "%%"))
        return str(decode.receipt(run(self._connection.call(ISLAND.Submit, request))).id)

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        found = dict.fromkeys(ids, JobStatus(JobState.ENDED))
        for record in run(self._calls.list(label={"campaign": str(self._campaign.id)})):
            if str(record.id) in found:
                found[str(record.id)] = status_of(record)
        if ended := [id for id, status in found.items() if status.state is JobState.ENDED]:
            records = run(self._calls.list(*ended, all=True))
            found |= {str(record.id): status_of(record) for record in records}
        return found

    def log(self, id: str, output: str) -> str:
        return f"`ccs logs {id}` may say more."

    def terminate(self, ids: Sequence[str]) -> None:
        run(self._calls.withdraw(*ids))

    def _longest_allowed(self, partition: str | None) -> int:
        partitions = run(self._calls.island()).partitions
        limits = (each.max_time for each in partitions if partition in (None, each.name))
        return int(max(limits, default=timedelta()).total_seconds())

    def close(self) -> None:
        run(self._connection.close())
