import asyncio
import gc
import time

from ccs.managers.access.accounting import Accounting
from ccs.managers.access.accounts import AccountCalls
from ccs.managers.access.api import Api
from ccs.managers.access.authentication import Authenticator
from ccs.managers.access.booking import BookingCalls
from ccs.managers.access.budgets import Budgets
from ccs.managers.access.campaigns import Campaigns
from ccs.managers.access.forecasts import Forecasts
from ccs.managers.access.interceptor import Interceptor
from ccs.managers.access.limit_advice import Adviser
from ccs.managers.access.nice import go_first
from ccs.managers.access.planning_link import PlanningLink
from ccs.managers.access.records import Records
from ccs.managers.access.reports import ReportCalls
from ccs.managers.access.shares import ShareCalls
from ccs.managers.access.streams import StreamCalls
from ccs.managers.access.tasks import Tasks
from ccs.managers.access.tokens import TokenCalls
from ccs.managers.access.top import TopCalls
from ccs.managers.access.usable_nodes import UsableNodes
from ccs.rpc.channels import aio_channel
from ccs.rpc.internal.agent_pb2_grpc import FleetStub
from ccs.rpc.keys import Keys
from ccs.rpc.server import Service, run_manager
from ccs.rpc.v1 import access_pb2, campaign_pb2, island_pb2, tasks_pb2
from ccs.store.access.accounts import Accounts
from ccs.store.access.audit import AuditTrail
from ccs.store.access.tokens import Tokens
from ccs.store.database import Database
from ccs.store.reader import Reader

_YOUNG_OBJECTS = 5_000
"""Garbage is collected sooner than in other daemons, since each gRPC call leaves cycles."""


async def main(service: Service) -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    home, island, keys = service.home, service.island, Keys(service.home)
    own, plans = Database.for_writing(home, "access"), Database.for_reading(home, "planning")
    tokens, accounts, trail = Tokens(own, int(time.time())), Accounts(own), AuditTrail(own)
    store, accounting = Reader(plans), Accounting(home, own)
    planning = PlanningLink(home.address("planning"))
    fleet = FleetStub(aio_channel(home.address("machine"), internal=True))

    authenticator = Authenticator(island, keys, tokens)
    budgets = Budgets(island, accounts, accounting, store)
    forecasts = Forecasts(island, store, planning.slots)
    records = Records(island, store, planning.slots, forecasts)
    usable_nodes = UsableNodes(island, fleet)
    booking = BookingCalls(
        island, store, records, planning, accounts, budgets, Adviser(forecasts), usable_nodes
    )
    for part in (authenticator, records, usable_nodes, booking):
        service.on_reload(part.configure)

    def add_accounts(_: object = None) -> None:
        with_accounts = accounts.add_to(service.config.island)
        budgets.configure(with_accounts)
        forecasts.configure(with_accounts)

    add_accounts()
    service.on_reload(add_accounts)

    api = Api(service.config, store, records, planning, fleet, budgets)
    streams = StreamCalls(store, records, planning, fleet)
    top = TopCalls(store, records, planning.slots, fleet)
    token_calls = TokenCalls(service.config, keys, tokens, authenticator, trail)
    account_calls = AccountCalls(
        service.config, accounts, budgets, authenticator, planning, add_accounts
    )
    shares = ShareCalls(service.config, accounts, accounting, budgets, planning)
    reports = ReportCalls(home, accounts, accounting, trail)
    interceptor = Interceptor(service.server, authenticator, store, trail)
    interceptor.serve(island_pb2.DESCRIPTOR, api, booking, streams, top)
    interceptor.serve(access_pb2.DESCRIPTOR, token_calls, account_calls, shares, reports)
    interceptor.serve(campaign_pb2.DESCRIPTOR, Campaigns(home))
    interceptor.serve(tasks_pb2.DESCRIPTOR, Tasks(service.config, store, records, fleet))
    service.listen_publicly()
    await service.start(interceptor.services)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(planning.run())
        await planning.attached.wait()  # By now the planning store exists, and is migrated.
        tasks.create_task(accounting.run())
        tasks.create_task(budgets.run(planning.call))
        tasks.create_task(forecasts.run())
        tasks.create_task(reports.run())
        await service.ready()


if __name__ == "__main__":
    go_first()
    run_manager("access", main)
