"""The one place where the charter changes: by a reload, a join or a revocation."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn, TypeAlias

from ccs.config.charter import Charter
from ccs.config.home import Home, write_atomically
from ccs.config.locks import holder
from ccs.config.snapshot import from_json, to_json
from ccs.config.watch import is_up_to_date
from ccs.managers.island.processes import MANAGERS
from ccs.model.errors import CcsError, Unreachable
from ccs.store.lease import load_document, save_document

log = logging.getLogger(__name__)

_DOCUMENT = "charter"
_PATIENCE_SECONDS = 20
_Motion: TypeAlias = tuple[Callable[[Charter], Charter], asyncio.Future[list[str]]]


class Registry:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._motions: list[_Motion] = []
        self._stirred = asyncio.Event()
        self.charter = Charter.load(home)
        self.island = self.charter.island()
        self._database = self.charter.shared_in

    def take_over(self) -> None:
        """What another head has changed meanwhile wins over this host's copy. Blocks."""
        if not self._database:
            return
        if (text := load_document(self._database, _DOCUMENT)) is None:
            self._commit(self.charter)
            return
        own, shared = self.charter, from_json(Charter, text)
        self._adopt(shared.on_host_of(own))
        if shared.file != own.file:
            _update_config(self._home, own.file.encode("latin-1"), shared.file.encode("latin-1"))

    async def amend(self, change: Callable[[Charter], Charter]) -> list[str]:
        """Returns when it is stored and in force, with the managers that are late to take it in."""
        done: asyncio.Future[list[str]] = asyncio.get_running_loop().create_future()
        self._motions.append((change, done))
        self._stirred.set()
        return await asyncio.shield(done)

    async def run(self) -> NoReturn:
        """Changes that come together share one commit, and one replan."""
        try:
            while True:
                await self._stirred.wait()
                self._stirred.clear()
                await self._decide(self._motions[:])
                self._motions = [motion for motion in self._motions if not motion[1].done()]
        finally:
            for _, done in self._motions:
                if not done.done():
                    done.set_exception(Unreachable("This host is no longer the head."))

    async def _decide(self, motions: list[_Motion]) -> None:
        charter, carried = self.charter, []
        for change, done in motions:
            try:
                charter = change(charter)
                carried.append(done)
            except CcsError as error:
                done.set_exception(error)
        try:
            if charter != self.charter:
                await asyncio.to_thread(self._commit, charter)
        except CcsError as error:
            for done in carried:
                done.set_exception(error)
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (late := self._late()) and carried and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        for done in carried:
            done.set_result(late)

    def _commit(self, charter: Charter) -> None:
        if self._database:
            save_document(self._database, self._home.epoch(), _DOCUMENT, to_json(charter))
        self._adopt(charter)

    def _adopt(self, charter: Charter) -> None:
        if charter != self.charter:
            charter.save(self._home)
            self.charter, self.island = charter, charter.island()

    def _late(self) -> list[str]:
        running = (name for name in MANAGERS if holder(self._home, name))
        return [name for name in running if not is_up_to_date(self._home, name)]


def _update_config(home: Home, old: bytes, new: bytes) -> None:
    """So that the next reload here does not undo one that was made on another head."""
    file = home.config_link.resolve()
    try:
        if (found := file.read_bytes()) not in (old, new):
            write_atomically(aside := file.with_name(f"{file.name}.edited"), found, 0o600)
            log.warning("%s had edits that were never in force. They are in %s.", file, aside)
        write_atomically(file, new, file.stat().st_mode & 0o777)
    except (OSError, CcsError) as error:
        log.error("%s is not the config in force, and cannot be made so: %s", file, error)
