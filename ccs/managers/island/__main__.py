"""`python -m ccs.managers.island HOME`. SIGTERM ends it and its daemons; jobs go on.

On each host of a cluster it keeps that host's agent running. The managers run only on the head.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from typing import NoReturn

from ccs.config.home import Home
from ccs.managers.island import processes
from ccs.managers.island.config_registry import ConfigRegistry
from ccs.managers.island.control_service import ControlService
from ccs.managers.island.daemon_set import DaemonSet
from ccs.managers.island.idle_shutdown import until_long_empty
from ccs.managers.island.standby import leading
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
            daemon_set = DaemonSet(home, tasks)
            supervisor = ControlService(home, daemon_set)
            add_SupervisorServicer_to_server(supervisor, service.server)
            await service.start(reflect=["ccs.internal.Supervisor"])
            await service.ready()
            if home.view_file.exists():
                daemon_set.keep(processes.HOST_AGENT)
            if not home.snapshot.exists():
                supervisor.role = "host"
                await asyncio.Event().wait()
            elif url := service.island.head.database:
                await _lead_or_stand_by(service, daemon_set, supervisor, url)
            else:
                home.forget_term()
                await _lead(service, daemon_set, supervisor)
            await daemon_set.dismiss(lambda name: True)
    finally:
        processes.end(
            daemon for daemon in processes.find_daemons(home) if daemon.pid != os.getpid()
        )


async def _lead_or_stand_by(
    service: Service, daemon_set: DaemonSet, supervisor: ControlService, url: str
) -> None:
    def stand_by(role: str, detail: str) -> None:
        supervisor.role, supervisor.detail = role, detail

    home = service.home
    while True:
        try:
            async with leading(home, url, home.save_term, stand_by):
                try:
                    await _lead(service, daemon_set, supervisor)
                    return
                finally:  # The managers must stop before the lease is handed on.
                    await daemon_set.dismiss(lambda name: name not in processes.HOST_AGENT)
        except Deposed:
            log.warning("This host is no longer the head.")
        except Unreachable as error:
            log.warning("%s", error)
            await asyncio.sleep(1)


async def _lead(service: Service, daemon_set: DaemonSet, supervisor: ControlService) -> None:
    """Act as the head. This returns only when an auto-started island has long been empty."""
    home, registry = service.home, ConfigRegistry(service.home)
    await asyncio.to_thread(registry.take_over)
    if registry.island.head.database:  # Another head may have left campaigns unfinished.
        home.campaigns_wanted.touch()
    async with _open_to_hosts(service, registry), asyncio.TaskGroup() as tasks:
        daemon_set.keep(processes.services(registry.island))
        applying = tasks.create_task(registry.run())
        following = tasks.create_task(_follow_config(home, daemon_set, registry))
        supervisor.role, supervisor.detail, supervisor.registry = "head", "", registry
        try:
            await until_long_empty(home)
        finally:
            supervisor.role, supervisor.registry = "", None
        log.info("The island started by itself, and has long been empty.")
        applying.cancel()
        following.cancel()


@contextlib.asynccontextmanager
async def _open_to_hosts(service: Service, registry: ConfigRegistry) -> AsyncIterator[None]:
    if not registry.island.head.addresses:
        yield
        return
    # These imports are late so that a personal island starts sooner.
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


async def _follow_config(home: Home, daemon_set: DaemonSet, registry: ConfigRegistry) -> NoReturn:
    """Add and remove local agents after a reload, and start the campaign service on demand."""
    island, wanted = registry.island, dict(processes.CAMPAIGNS)
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if registry.island is not island:
            island = registry.island
            daemon_set.keep(needed := processes.services(island))
            await daemon_set.dismiss(lambda name: name.startswith("agent-") and name not in needed)
        # The campaign service waits for the managers, which a takeover needs first.
        if wanted and home.campaigns_wanted.exists() and daemon_set.runs("access"):
            daemon_set.keep(wanted)
            wanted.clear()


if __name__ == "__main__":
    run_manager("island", main)
