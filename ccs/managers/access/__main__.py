import asyncio

from ccs.managers.access.api import Api
from ccs.managers.access.planning import PlanningLink
from ccs.managers.access.records import Records
from ccs.managers.access.streams import Streams
from ccs.rpc.channels import aio_channel
from ccs.rpc.internal.agent_pb2_grpc import FleetStub
from ccs.rpc.server import Service, run_manager
from ccs.rpc.v1 import island_pb2
from ccs.rpc.v1.island_pb2_grpc import add_IslandServiceServicer_to_server
from ccs.store.database import open_for_reading
from ccs.store.reader import Reader


async def main(service: Service) -> None:
    home = service.home
    island = home.island()
    planning = PlanningLink(home.address("planning"))
    store = Reader()
    records = Records(island, store, planning.slots)
    fleet = FleetStub(aio_channel(home.address("machine"), internal=True))
    api = Api(island, store, records, planning, Streams(store, records, planning, fleet))
    add_IslandServiceServicer_to_server(api, service.server)
    await service.start([island_pb2.DESCRIPTOR.services_by_name["IslandService"].full_name])
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(planning.run())
        await planning.attached.wait()  # By now the store exists, and is migrated.
        store.connection = open_for_reading(home.database)
        await service.ready()


if __name__ == "__main__":
    run_manager("access", main)
