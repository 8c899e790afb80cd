"""Lets a running daemon load a new config, by noticing that the snapshot has been replaced."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn

from ccs.config.home import Home, write_atomically
from ccs.model.errors import CcsError
from ccs.model.machine import Island

_LOOK_SECONDS = 0.25


class ConfigWatch:
    def __init__(self, home: Home, daemon: str) -> None:
        self.callbacks: list[Callable[[Island], None]] = []
        self._home = home
        self._receipt = home.runtime / f"{daemon}.config"
        self._edition = edition(home)
        self._island: Island | None = None

    @property
    def island(self) -> Island:
        if self._island is None:
            self._island = self._home.island()
        return self._island

    async def follow(self) -> NoReturn:
        while True:
            with contextlib.suppress(CcsError):  # On a full disk, a reload reports it as late.
                write_atomically(self._receipt, self._edition, durable=False)
            while (newest := edition(self._home)) in (self._edition, ""):
                await asyncio.sleep(_LOOK_SECONDS)
            self._edition, self._island = newest, None
            for callback in self.callbacks:
                callback(self.island)


def edition(home: Home) -> str:
    """Return a token that differs for each snapshot, or "" if there is no snapshot."""
    try:
        found = home.snapshot.stat()
    except FileNotFoundError:
        return ""
    return f"{found.st_ino} {found.st_mtime_ns}"


def is_up_to_date(home: Home, daemon: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return (home.runtime / f"{daemon}.config").read_text() == edition(home)
    return False
