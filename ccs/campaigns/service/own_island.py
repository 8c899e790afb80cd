"""Submits pilots to the service's own island, through the public API and in their owner's name."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from ccs.client import decode
from ccs.client.blocking import BlockingConnection, run
from ccs.client.calls.base import ISLAND
from ccs.client.calls.island import IslandCalls
from ccs.client.locate import locate
from ccs.client.results import Partition
from ccs.config.home import Home
from ccs.launchers import JobState, JobStatus, Order
from ccs.launchers.island import statuses_of, submit_order, usable
from ccs.model.states import State
from ccs.parsing.keywords import Options, read_terms
from ccs.rpc import convert
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.island_pb2 import SubmitRequest

_TIMEOUT_SECONDS = 30


class OwnIsland:
    """Starts pilots like the `ccs` launcher, whose script the service must not run."""

    def __init__(self, home: Home, campaign: pb.Campaign, settings: pb.PilotSettings) -> None:
        location = locate(home=home.path, user=campaign.user)
        self._connection = BlockingConnection(location, _TIMEOUT_SECONDS, patient=True)
        self._calls = IslandCalls(self._connection)
        self._settings, self._campaign = settings, campaign
        self._base = convert.terms_from_proto(settings.terms)
        self._partitions: Sequence[Partition] = ()

    def start(self, order: Order) -> str:
        self._partitions = run(self._calls.island()).partitions
        partitions = usable(self._partitions, self._base.demand.partition)
        allowed = int(max(each.max_time for each in partitions).total_seconds())
        order = replace(
            order,
            seconds=min(order.seconds, allowed),
            most_seconds=min(order.most_seconds, allowed),
            exclude=[*order.exclude, *self._base.demand.exclude],
        )
        return submit_order(order, partitions, partial(self._submit, order))

    def _submit(self, order: Order, options: dict[str, Any], environment: dict[str, str]) -> int:
        terms, _ = read_terms(cast(Options, options), self._base)
        terms = replace(terms, labels=frozenset({("campaign", str(self._campaign.id))}))
        request = SubmitRequest(
            terms=convert.terms_to_proto(terms),
            command=self._settings.command,
            idempotency_key=f"campaign {self._campaign.created} {os.path.basename(order.output)}",
        )
        request.command.arguments[:] = map(os.fsencode, order.command)
        request.command.directory = os.fsencode(order.directory)
        request.command.output = os.fsencode(order.output.replace("%", "%%"))
        request.command.environment.extend(
            os.fsencode(f"{name}={value}") for name, value in environment.items()
        )
        return decode.receipt(run(self._connection.call(ISLAND.Submit, request))).id

    def status(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        records = run(self._calls.list(label={"campaign": str(self._campaign.id)}))
        if ended := set(ids) - {str(record.id) for record in records}:
            records += run(self._calls.list(*ended, all=True))
        self._partitions = self._partitions or run(self._calls.island()).partitions
        found = statuses_of(
            records,
            self._partitions,
            lambda most: run(self._calls.list(states=[State.PLANNED], newest=most)),
        )
        return {id: found.get(id, JobStatus(JobState.ENDED)) for id in ids}

    def log(self, id: str, output: str) -> str:
        return f"`ccs logs {id}` may say more."

    def terminate(self, ids: Sequence[str]) -> None:
        run(self._calls.withdraw(*ids))

    def terminate_all(self) -> None:
        label, user = {"campaign": str(self._campaign.id)}, self._campaign.user
        if pilots := run(self._calls.list(label=label, user=user)):
            run(self._calls.withdraw(*pilots))

    def close(self) -> None:
        run(self._connection.close())
