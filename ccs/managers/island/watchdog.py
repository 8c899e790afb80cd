"""The watchdog that keeps one daemon running, and restarts it if it dies or hangs."""

import asyncio
import contextlib
import logging
import time
from typing import Any, NoReturn

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ccs.config.home import Home
from ccs.config.locks import holder, last_beat
from ccs.logs import last_words
from ccs.managers.island.processes import is_alive, spawn
from ccs.rpc.channels import aio_channel
from ccs.rpc.internal.supervisor_pb2 import Daemon

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.1
_LAST_BACKOFF_SECONDS = 10
_STABLE_SECONDS = 20
_LOOK_SECONDS = 1
_LOOKS_PER_PROBE = 4  # A health probe costs far more than checking that the process lives.
# A silent manager that burns CPU is probably loading or planning a deep backlog.
_HANG_SECONDS = 10
_BUSY_HANG_SECONDS = 120
_LEAST_HANG_SECONDS = 3
# A daemon takes its lock once its modules are loaded. A new one would load no faster.
_LOADING_SECONDS = 600
_WAITING_FOR_THE_HOST = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


class Watchdog:
    def __init__(self, home: Home, name: str, command: list[str], node_timeout: int) -> None:
        self._home = home
        self._name = name
        self._command = command
        self._is_agent = name.startswith("agent")
        self._beat: int | None = None
        self._hang_seconds: float = _HANG_SECONDS
        if self._is_agent:  # A new agent must adopt the jobs before they count as lost.
            self._hang_seconds = min(max(node_timeout / 4, _LEAST_HANG_SECONDS), _HANG_SECONDS)
        self.report = Daemon(name=name, state="starting")

    async def keep(self) -> NoReturn:
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            began = time.monotonic()
            try:
                await self._run_once()
            except psutil.NoSuchProcess:
                log.warning("%s has gone.", self._name)
            except OSError as error:
                self.report.error = f"It cannot be started: {error}"
                log.error("%s: %s", self._name, self.report.error)
            self.report.ClearField("pid")
            self.report.state = "restarting"
            if time.monotonic() - began > _STABLE_SECONDS:
                backoff = _FIRST_BACKOFF_SECONDS
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _LAST_BACKOFF_SECONDS)
            self.report.restarts += 1

    async def _run_once(self) -> None:
        if pid := holder(self._home, self._name):
            log.info("Adopted %s, pid %d.", self._name, pid)
            await self._watch(psutil.Process(pid))
            log.warning("%s has gone.", self._name)
            return
        child = spawn(self._home, self._name, *self._command)
        log.info("Started %s, pid %d.", self._name, child.pid)
        await self._watch(psutil.Process(child.pid))
        status = child.wait()
        log.warning("%s ended with status %d.", self._name, status)
        # The child may only have lost the lock to a daemon of an earlier island manager.
        if status > 0 and not holder(self._home, self._name):
            self.report.error = last_words(self._home.log(self._name), status)

    async def _watch(self, process: psutil.Process) -> None:
        """Return when the process is dead, after killing it if it hangs."""
        self.report.pid, self.report.state = process.pid, "starting"
        pause = 0.02
        hung = 0.0  # Counted in probes and not by the clock, which jumps when a laptop wakes.
        async with aio_channel(self._home.address(self._name)) as channel:
            health = health_pb2_grpc.HealthStub(channel)
            while is_alive(process):
                process.cpu_percent()
                ready = await self._is_ready(health)
                if ready is None:
                    hung += _LOOK_SECONDS / self._patience(process)
                    if self.report.state == "running":
                        self.report.state = "unresponsive"
                    if hung >= 1:
                        log.error("%s does not answer. Killing it.", self._name)
                        with contextlib.suppress(psutil.NoSuchProcess):
                            process.kill()
                elif ready:
                    hung, self.report.state, self.report.error = 0, "running", ""
                    for _ in range(1 if self._is_agent else _LOOKS_PER_PROBE):
                        if is_alive(process):
                            await asyncio.sleep(_LOOK_SECONDS)
                else:
                    hung, self.report.state = 0, "starting"
                    pause = min(1.1 * pause, _LOOK_SECONDS)
                    await asyncio.sleep(pause)

    def _patience(self, process: psutil.Process) -> float:
        """Return for how many seconds the daemon may be silent, if it goes on as it does now."""
        is_busy = process.cpu_percent() > 2
        is_loading = holder(self._home, self._name) != process.pid
        if is_loading and (is_busy or process.status() in _WAITING_FOR_THE_HOST):
            return _LOADING_SECONDS
        return _BUSY_HANG_SECONDS if is_busy else self._hang_seconds

    async def _is_ready(self, health: Any) -> bool | None:
        """Tell whether the daemon is ready, or return None if it does not answer."""
        if self._is_agent:  # An agent has no server to probe.
            return await self._has_heartbeat() if holder(self._home, self._name) else False
        try:
            answer = await health.Check(
                health_pb2.HealthCheckRequest(), timeout=_LOOK_SECONDS, wait_for_ready=True
            )
        except grpc.RpcError:
            return None
        return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)

    async def _has_heartbeat(self) -> bool | None:
        before = self._beat
        if last_beat(self._home, self._name) == before:
            await asyncio.sleep(_LOOK_SECONDS)
        self._beat = last_beat(self._home, self._name)
        return None if self._beat == before else True
