import time

from ccs.config.cluster_config import ClusterConfig
from ccs.managers.machine.fleet import Fleet
from ccs.managers.machine.mapping_service import MappingService
from ccs.managers.machine.remote_fleet import RemoteFleet
from ccs.model.head import Port
from ccs.rpc.channels import PROBING_CALLERS, UNLIMITED_MESSAGES
from ccs.rpc.internal.agent_pb2_grpc import (
    add_FleetServicer_to_server,
    add_RemoteFleetServicer_to_server,
)
from ccs.rpc.internal.machine_pb2_grpc import add_MachineServicer_to_server
from ccs.rpc.server import Service, run_manager
from ccs.store.lease import epoch_of


async def main(service: Service) -> None:
    home, island = service.home, service.island
    fleet = Fleet(island, ClusterConfig.load(home).old_leases_end - time.time())
    service.on_reload(fleet.configure)
    add_FleetServicer_to_server(fleet, service.server)
    add_MachineServicer_to_server(MappingService(fleet), service.server)
    if island.head.addresses:
        remote = RemoteFleet(home, island, fleet, epoch_of(home))
        service.on_reload(remote.configure)
        public = service.new_server(UNLIMITED_MESSAGES, *PROBING_CALLERS)
        add_RemoteFleetServicer_to_server(remote, public)
        service.listen_publicly(public, Port.AGENTS)
        await public.start()
    await service.start()
    await service.ready()
    await fleet.watch()


if __name__ == "__main__":
    run_manager("machine", main)
