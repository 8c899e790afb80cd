"""How shepherds and ushers call the agent's attention to their directories."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

from ccs.agent.spool import AttemptDirectory

_LOOK_ANYWAY_SECONDS = 2


class Bell:
    """A ring is only a hint, and may be lost. What holds is in the files."""

    def __init__(self, fifo: Path, on_ring: Callable[[str], None]) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(fifo, 0o600)
        self._fifo = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        self._on_ring = on_ring
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        asyncio.get_running_loop().add_reader(self._fifo, self._hear)

    async def wait(self, directory: AttemptDirectory) -> None:
        rung = self._waiters.setdefault(directory.name, asyncio.Event())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_ANYWAY_SECONDS):
                await rung.wait()

    def _hear(self) -> None:
        for name in set(os.read(self._fifo, 2**20).decode(errors="replace").split()):
            if rung := self._waiters.pop(name, None):
                rung.set()
            self._on_ring(name)
