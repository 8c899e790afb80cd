"""Looks at the node now and then: by the site's health check, and for strangers on its GPUs."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ccs.agent.environment import changed
from ccs.agent.gpus import in_foreign_use
from ccs.agent.hooks import run_hook
from ccs.agent.prepare import Site
from ccs.rpc.internal import work_pb2 as pb

_GPU_SECONDS = 10


class Lookout:
    def __init__(self, site: Site, spool: Path, on_report: Callable[[pb.Report], object]) -> None:
        self._site = site
        self._copy = spool / "health-check"
        self._on_report = on_report
        self._settings_changed = asyncio.Event()
        self._problem: str | None = None
        """None until it is known. The island keeps what it has last heard."""
        self.busy_gpus: list[int] = []
        self._tasks = [asyncio.create_task(w) for w in (self._check_health(), self._check_gpus())]

    def report(self) -> pb.Report:
        report = pb.Report(busy_gpus=[pb.BusyGpus(node=self._site.node, gpus=self.busy_gpus)])
        if self._problem is not None:
            report.health.add(node=self._site.node, problem=self._problem)
        return report

    def check_now(self) -> None:
        self._settings_changed.set()

    async def look_at_gpus(self) -> None:
        busy = await asyncio.to_thread(in_foreign_use, self._site.hardware.gpus)
        if busy != self.busy_gpus:
            self.busy_gpus = busy
            self._on_report(self.report())

    async def _check_health(self) -> NoReturn:
        await self._settings_changed.wait()
        while True:
            self._settings_changed.clear()
            scripts, problem = self._site.scripts, ""
            if scripts.health_check:
                environment = changed(os.environb, {"CCS_NODE": self._site.node})
                hook = self._site.hook("health check", scripts.health_check, environment)
                problem = await asyncio.to_thread(run_hook, hook, self._copy)
            if problem != self._problem:
                self._problem = problem
                self._on_report(self.report())
            try:
                async with asyncio.timeout(scripts.health_interval):
                    await self._settings_changed.wait()
            except TimeoutError:
                pass

    async def _check_gpus(self) -> None:
        while self._site.hardware.gpus:
            await self.look_at_gpus()
            await asyncio.sleep(_GPU_SECONDS)
