from ccs.managers.machine.fleet import Fleet
from ccs.managers.machine.mapping import Mapping
from ccs.rpc.internal.agent_pb2_grpc import add_FleetServicer_to_server
from ccs.rpc.internal.machine_pb2_grpc import add_MachineServicer_to_server
from ccs.rpc.server import Service, run_manager


async def main(service: Service) -> None:
    island = service.home.island()
    fleet = Fleet(island)
    add_FleetServicer_to_server(fleet, service.server)
    add_MachineServicer_to_server(Mapping(island, fleet), service.server)
    await service.start()
    await service.ready()
    await fleet.watch()


if __name__ == "__main__":
    run_manager("machine", main)
