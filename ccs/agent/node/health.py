"""Periodic checks of a node: its health script, its disks, and its GPUs."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ccs.agent.job.job_files import PUBLIC
from ccs.agent.node.gpus import unusable
from ccs.agent.node.job_environment import changed
from ccs.agent.node.prepare_job import NodeSetup
from ccs.agent.shepherd.hooks import run_hook
from ccs.agent.spool import DISK_TROUBLE, File
from ccs.config.gpus import Vendor, detect_gpus
from ccs.rpc.daemon import start_over
from ccs.rpc.internal import work_pb2 as pb

_GPU_SECONDS = 2
_ROOM_SECONDS = 2
_ROOM_BYTES = 4 * 1024 * 1024
"""This is enough room for the largest job's files."""


class HealthMonitor:
    def __init__(
        self,
        site: NodeSetup,
        spool: Path,
        on_report: Callable[[pb.Report], object],
        held_gpus: Callable[[], set[int]] | None,
    ) -> None:
        """Without `held_gpus`, another agent checks the node's GPUs."""
        self._site = site
        self._copy = File(spool / "health-check")
        self._disks = {"its spool": str(spool), PUBLIC: PUBLIC}
        self._full: str | None = None
        """The name of the disk that is full, if any."""
        self._awaiting_room: asyncio.Task[None] | None = None
        self._on_report = on_report
        self._settings_changed = asyncio.Event()
        self._problem: str | None = None
        """None until the first check. Meanwhile the island keeps the last reported state."""
        self._gpus, self._held_gpus = site.hardware.gpus if held_gpus else (), held_gpus or set
        self.unusable_gpus = unusable(self._gpus, self._held_gpus())
        """This is known from the start, so that not even the first job gets such a GPU."""
        self._tasks = [asyncio.create_task(w) for w in (self._check_health(), self._check_gpus())]

    def report(self) -> pb.Report:
        report, layout = pb.Report(), self._site.hardware.layout._asdict()
        report.devices.add(node=self._site.node, unusable_gpus=self.unusable_gpus, **layout)
        problem = f"the disk of {self._full} is full or broken" if self._full else self._problem
        if problem is not None:
            report.health.add(node=self._site.node, problem=problem)
        return report

    def check_now(self) -> None:
        self._settings_changed.set()

    def on_full_disk(self) -> None:
        """Report the node as unhealthy until the disk has room again."""
        if not self._full:
            self._full = "its spool"
            self._awaiting_room = asyncio.create_task(self._await_room())
            self._on_report(self.report())

    async def look_at_gpus(self) -> None:
        held = self._held_gpus()
        found = await asyncio.to_thread(unusable, self._gpus, held)
        # A job that has begun or ended meanwhile could pass for a stranger.
        if found != self.unusable_gpus and held == self._held_gpus():
            self.unusable_gpus = found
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
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._settings_changed.wait(), scripts.health_interval)

    async def _check_gpus(self) -> None:
        real = [device for device in self._gpus if device.vendor is not Vendor.DECLARED]
        is_short = not all(device.uuid for device in real)
        known = await asyncio.to_thread(_working_gpus) if is_short else set()
        while real:
            await asyncio.sleep(_GPU_SECONDS)
            await self.look_at_gpus()
            if is_short and await asyncio.to_thread(_working_gpus) - known:
                start_over()  # A GPU that was lost from the start has come back.

    async def _await_room(self) -> None:
        while self._full:
            await asyncio.sleep(_ROOM_SECONDS)
            if (full := await asyncio.to_thread(self._find_full_disk)) != self._full:
                self._full = full
                self._on_report(self.report())

    def _find_full_disk(self) -> str | None:
        return next((name for name, path in self._disks.items() if _refuses(path)), None)


def _working_gpus() -> set[str]:
    return {device.uuid for device in detect_gpus() if device.uuid}


def _refuses(directory: str) -> bool:
    """Test the disk by writing to it, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=directory) as probe:
            probe.write(os.urandom(_ROOM_BYTES))
    except OSError as error:
        return error.errno in DISK_TROUBLE
    return False
