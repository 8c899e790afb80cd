"""The FIFO through which shepherds tell the agent that their directories have changed."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

from ccs.agent.spool import AttemptDirectory

_LOOK_ANYWAY_SECONDS = 2


class Wakeup:
    """A wakeup is only a hint, and may be lost. The files hold the real state."""

    def __init__(self, fifo: Path, on_wakeup: Callable[[str], None]) -> None:
        self._path = fifo
        self._on_wakeup = on_wakeup
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._open()

    def repair(self) -> None:
        if not self._path.exists():
            old = self._fifo
            self._open()
            asyncio.get_running_loop().remove_reader(old)
            os.close(old)

    async def wait(self, directory: AttemptDirectory) -> None:
        woken = self._waiters.setdefault(directory.name, asyncio.Event())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_ANYWAY_SECONDS):
                await woken.wait()

    def _open(self) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self._path, 0o600)
        self._fifo = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._fifo, self._read)

    def _read(self) -> None:
        for name in set(os.read(self._fifo, 2**20).decode(errors="replace").split()):
            if woken := self._waiters.pop(name, None):
                woken.set()
            self._on_wakeup(name)
