import asyncio
import gc
import time

from ccs.managers.access.accounts import AccountCalls
from ccs.managers.access.advice import Adviser
from ccs.managers.access.api import Api
from ccs.managers.access.authentication import Authenticator
from ccs.managers.access.booking import BookingCalls
from ccs.managers.access.bookkeeper import Bookkeeper
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.campaigns import Campaigns
from ccs.managers.access.forecasts import Forecasts
from ccs.managers.access.gate import Gate
from ccs.managers.access.owners import Owners
from ccs.managers.access.planning import PlanningLink
from ccs.managers.access.precedence import go_first
from ccs.managers.access.records import Records
from ccs.managers.access.reports import ReportCalls
from ccs.managers.access.streams import Streams
from ccs.managers.access.tasks import Tasks
from ccs.managers.access.tokens import TokenCalls
from ccs.rpc.channels import aio_channel
from ccs.rpc.internal.agent_pb2_grpc import FleetStub
from ccs.rpc.keys import Keys
from ccs.rpc.server import Service, run_manager
from ccs.rpc.v1 import access_pb2, campaign_pb2, island_pb2, tasks_pb2
from ccs.store.access.accounts import Accounts
from ccs.store.access.audit import Trail
from ccs.store.access.tokens import Tokens
from ccs.store.database import Database
from ccs.store.reader import Reader

_YOUNG_OBJECTS = 5_000
"""Fewer than in other daemons: gRPC leaves garbage at each call that only a collection frees."""


async def main(service: Service) -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    home, island, keys = service.home, service.island, Keys(service.home)
    own, plans = Database.for_writing(home, "access"), Database.for_reading(home, "planning")
    tokens, accounts, trail = Tokens(own, int(time.time())), Accounts(own), Trail(own)
    store, owners, bookkeeper = Reader(plans), Owners(plans), Bookkeeper(home, own)
    planning = PlanningLink(home.address("planning"))
    fleet = FleetStub(aio_channel(home.address("machine"), internal=True))

    authenticator = Authenticator(island, keys, tokens)
    budgets = Budgets(island, accounts, bookkeeper, store)
    forecasts = Forecasts(island, store, planning.slots)
    records = Records(island, store, planning.slots, forecasts)
    streams = Streams(store, records, planning, fleet)
    api = Api(island, store, records, planning, streams, owners, budgets)
    adviser = Adviser(forecasts)
    booking = BookingCalls(island, store, records, planning, owners, accounts, budgets, adviser)
    token_calls = TokenCalls(island, keys, tokens, authenticator, trail)
    account_calls = AccountCalls(island, accounts, budgets, authenticator)
    reports = ReportCalls(home, bookkeeper, trail)
    task_calls = Tasks(island, store, records, fleet)
    calls = api, booking, token_calls, account_calls, task_calls
    for part in (authenticator, budgets, forecasts, records, *calls):
        service.on_reload(part.configure)

    gate = Gate(service.server, authenticator, owners, trail)
    gate.serve(island_pb2.DESCRIPTOR, api, booking)
    gate.serve(access_pb2.DESCRIPTOR, token_calls, account_calls, reports)
    gate.serve(campaign_pb2.DESCRIPTOR, Campaigns(home))
    gate.serve(tasks_pb2.DESCRIPTOR, task_calls)
    service.listen_publicly()
    await service.start(gate.services)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(planning.run())
        await planning.attached.wait()  # By now the planning store exists, and is migrated.
        tasks.create_task(bookkeeper.run())
        tasks.create_task(forecasts.run())
        tasks.create_task(reports.run())
        await service.ready()


if __name__ == "__main__":
    go_first()
    run_manager("access", main)
