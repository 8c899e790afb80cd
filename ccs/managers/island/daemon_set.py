"""The set of daemons that the island manager keeps running."""

import asyncio
import os
from collections.abc import Callable

from ccs.config.home import Home
from ccs.config.locks import holders
from ccs.managers.island import processes
from ccs.managers.island.watchdog import Watchdog
from ccs.rpc.internal.supervisor_pb2 import Daemon


class DaemonSet:
    def __init__(self, home: Home, tasks: asyncio.TaskGroup) -> None:
        self._home = home
        self._tasks = tasks
        self._kept: dict[str, tuple[Watchdog, asyncio.Task[None]]] = {}

    @property
    def reports(self) -> list[Daemon]:
        return [watchdog.report for watchdog, _ in self._kept.values()]

    def runs(self, name: str) -> bool:
        return self._kept[name][0].report.state == "running"

    def keep(self, services: dict[str, list[str]]) -> None:
        timeout = self._home.island().planning.node_timeout
        for name in [name for name in services if name not in self._kept]:
            watchdog = Watchdog(self._home, name, services[name], timeout)
            self._kept[name] = watchdog, self._tasks.create_task(watchdog.keep())

    async def dismiss(self, is_meant: Callable[[str], bool]) -> None:
        """Stop the matching daemons, including any left by an earlier island manager."""
        pids = {pid for name, pid in holders(self._home, but="island").items() if is_meant(name)}
        for name in list(filter(is_meant, self._kept)):
            watchdog, task = self._kept.pop(name)
            task.cancel()
            pids.add(watchdog.report.pid)
        if pids := pids - {0, os.getpid()}:
            found = await asyncio.to_thread(processes.find_daemons, self._home)
            await asyncio.to_thread(processes.end, [each for each in found if each.pid in pids])
