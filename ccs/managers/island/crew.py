"""The daemons that the island manager keeps at present."""

import asyncio
import os
from collections.abc import Callable

from ccs.config.home import Home
from ccs.config.locks import holders
from ccs.managers.island import processes
from ccs.managers.island.keeper import Keeper
from ccs.rpc.internal.supervisor_pb2 import Daemon


class Crew:
    def __init__(self, home: Home, tasks: asyncio.TaskGroup) -> None:
        self._home = home
        self._tasks = tasks
        self._kept: dict[str, tuple[Keeper, asyncio.Task[None]]] = {}

    @property
    def reports(self) -> list[Daemon]:
        return [keeper.report for keeper, _ in self._kept.values()]

    def runs(self, name: str) -> bool:
        return self._kept[name][0].report.state == "running"

    def keep(self, services: dict[str, list[str]]) -> None:
        timeout = self._home.island().planning.node_timeout
        for name in [name for name in services if name not in self._kept]:
            keeper = Keeper(self._home, name, services[name], timeout)
            self._kept[name] = keeper, self._tasks.create_task(keeper.keep())

    async def dismiss(self, is_meant: Callable[[str], bool]) -> None:
        """Also those that an earlier island manager has left."""
        pids = {pid for name, pid in holders(self._home, but="island").items() if is_meant(name)}
        for name in list(filter(is_meant, self._kept)):
            keeper, task = self._kept.pop(name)
            task.cancel()
            pids.add(keeper.report.pid)
        if pids := pids - {0, os.getpid()}:
            found = await asyncio.to_thread(processes.find_daemons, self._home)
            await asyncio.to_thread(processes.end, [each for each in found if each.pid in pids])
