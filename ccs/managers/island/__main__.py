"""`python -m ccs.managers.island HOME`. SIGTERM ends it and its daemons; jobs go on.

On each host of a cluster it keeps that host's agent. The rest it does only while it is the head.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from typing import NoReturn

from ccs.config.home import Home
from ccs.managers.island.crew import Crew
from ccs.managers.island.idle import until_long_empty
from ccs.managers.island.processes import (
    CAMPAIGNS,
    HOST_AGENT,
    end,
    find_daemons,
    services,
)
from ccs.managers.island.registry import Registry
from ccs.managers.island.standby import leading
from ccs.managers.island.supervisor import Supervisor
from ccs.model.errors import Unreachable
from ccs.model.head import Port
from ccs.rpc.internal.supervisor_pb2_grpc import add_SupervisorServicer_to_server
from ccs.rpc.server import Service, run_manager
from ccs.store.errors import Deposed

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.2


async def main(service: Service) -> None:
    home = service.home
    try:
        async with asyncio.TaskGroup() as tasks:
            crew = Crew(home, tasks)
            supervisor = Supervisor(home, crew)
            add_SupervisorServicer_to_server(supervisor, service.server)
            await service.start(reflect=["ccs.internal.Supervisor"])
            await service.ready()
            if home.view_file.exists():
                crew.keep(HOST_AGENT)
            if not home.snapshot.exists():
                supervisor.role = "host"
                await asyncio.Event().wait()
            elif url := service.island.head.database:
                await _take_turns(service, crew, supervisor, url)
            else:
                home.forget_term()
                await _lead(service, crew, supervisor)
            await crew.dismiss(lambda name: True)
    finally:
        end(daemon for daemon in find_daemons(home) if daemon.pid != os.getpid())


async def _take_turns(service: Service, crew: Crew, supervisor: Supervisor, url: str) -> None:
    def stand_by(why: str | Unreachable) -> None:
        is_known = isinstance(why, str)
        supervisor.role = "standby" if is_known else "waiting"
        supervisor.detail = f"The head is {why}." if is_known else str(why)

    home = service.home
    while True:
        try:
            async with leading(home, url, home.save_term, stand_by):
                try:
                    await _lead(service, crew, supervisor)
                    return
                finally:  # Before the lease is handed on.
                    await crew.dismiss(lambda name: name not in HOST_AGENT)
        except Deposed:
            log.warning("This host is no longer the head.")
        except Unreachable as error:
            log.warning("%s", error)
            await asyncio.sleep(1)


async def _lead(service: Service, crew: Crew, supervisor: Supervisor) -> None:
    """Returns only if the island started by itself, and has long been empty."""
    home, registry = service.home, Registry(service.home)
    await asyncio.to_thread(registry.take_over)
    if registry.island.head.database:  # Another head may have left campaigns unfinished.
        home.campaigns_wanted.touch()
    async with _open_to_hosts(service, registry), asyncio.TaskGroup() as tasks:
        crew.keep(services(registry.island))
        chores = map(tasks.create_task, (registry.run(), _keep_in_step(home, crew, registry)))
        running = list(chores)
        supervisor.role, supervisor.detail, supervisor.registry = "head", "", registry
        try:
            await until_long_empty(home)
        finally:
            supervisor.role, supervisor.registry = "", None
        log.info("The island started by itself, and has long been empty.")
        for chore in running:
            chore.cancel()


@contextlib.asynccontextmanager
async def _open_to_hosts(service: Service, registry: Registry) -> AsyncIterator[None]:
    if not registry.island.head.addresses:
        yield
        return
    # A personal island starts sooner without these.
    from ccs.managers.island.joining import Joining
    from ccs.rpc.internal.joining_pb2_grpc import add_JoiningServicer_to_server

    server = service.new_server()
    add_JoiningServicer_to_server(Joining(service.home, registry), server)
    service.listen_publicly(server, Port.JOINING)
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)


async def _keep_in_step(home: Home, crew: Crew, registry: Registry) -> NoReturn:
    """A reload adds and removes local agents. The campaign service starts when it is first used."""
    island, wanted = registry.island, dict(CAMPAIGNS)
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if registry.island is not island:
            island = registry.island
            crew.keep(needed := services(island))
            await crew.dismiss(lambda name: name.startswith("agent-") and name not in needed)
        # It waits for the managers, which a takeover needs first.
        if wanted and home.campaigns_wanted.exists() and crew.runs("access"):
            crew.keep(wanted)
            wanted.clear()


if __name__ == "__main__":
    run_manager("island", main)
