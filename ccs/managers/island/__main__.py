"""`python -m ccs.managers.island HOME`. SIGTERM ends it and its daemons; jobs go on."""

import asyncio
import logging
import os
import signal

from ccs.managers.island.idle import until_long_empty
from ccs.managers.island.keeper import Keeper
from ccs.managers.island.processes import end, find_daemons, services
from ccs.rpc.internal import supervisor_pb2 as pb
from ccs.rpc.internal import supervisor_pb2_grpc
from ccs.rpc.server import Service, run_manager

log = logging.getLogger(__name__)


class Supervisor(supervisor_pb2_grpc.SupervisorServicer):
    def __init__(self, keepers: list[Keeper]) -> None:
        self._keepers = keepers

    async def ListDaemons(
        self, request: pb.ListDaemonsRequest, context: object
    ) -> pb.ListDaemonsResponse:
        return pb.ListDaemonsResponse(daemons=[keeper.report for keeper in self._keepers])


async def main(service: Service) -> None:
    home, island = service.home, service.home.island()
    timeout = island.planning.node_timeout
    keepers = [Keeper(home, name, command, timeout) for name, command in services(island).items()]
    supervisor_pb2_grpc.add_SupervisorServicer_to_server(Supervisor(keepers), service.server)
    await service.start(reflect=["ccs.internal.Supervisor"])
    try:
        async with asyncio.TaskGroup() as tasks:
            keeping = [tasks.create_task(keeper.keep()) for keeper in keepers]
            await service.ready()
            await until_long_empty(home)
            log.info("The island started by itself, and has long been empty.")
            for task in keeping:
                task.cancel()
    finally:
        end(daemon for daemon in find_daemons(home) if daemon.pid != os.getpid())


if __name__ == "__main__":
    # What nohup or a shell's & has set to be ignored would stay so in every daemon and job.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    run_manager("island", main)
