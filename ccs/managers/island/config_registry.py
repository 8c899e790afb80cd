"""Applies every change of the cluster config: reloads, joins, revocations and the like."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ccs.config.cluster_config import ClusterConfig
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


class _Change(NamedTuple):
    apply: Callable[[ClusterConfig], ClusterConfig]
    ends_work: bool
    done: asyncio.Future[list[str]]


class ConfigRegistry:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._changes: list[_Change] = []
        self._has_changes = asyncio.Event()
        self.cluster_config = ClusterConfig.load(home)
        self.island = self.cluster_config.island()
        self._database = self.cluster_config.shared_in

    def take_over(self) -> None:
        """Adopt the shared cluster config, which another head may have changed. This blocks."""
        if not self._database:
            return
        if (text := load_document(self._database, _DOCUMENT)) is None:
            self._commit(self.cluster_config)
            return
        own, shared = self.cluster_config, from_json(ClusterConfig, text)
        self._adopt(shared.on_host_of(own))
        if shared.file != own.file:
            _update_config(self._home, own.file.encode("latin-1"), shared.file.encode("latin-1"))

    async def amend(
        self, change: Callable[[ClusterConfig], ClusterConfig], *, ends_work: bool = False
    ) -> list[str]:
        """Store a change and put it in force. Return the managers that are late to load it.

        Without `ends_work`, the change is refused if running work could not go on.
        """
        done: asyncio.Future[list[str]] = asyncio.get_running_loop().create_future()
        self._changes.append(_Change(change, ends_work, done))
        self._has_changes.set()
        return await asyncio.shield(done)

    async def run(self) -> NoReturn:
        """Apply the queued changes. Changes that arrive together share a commit and a replan."""
        try:
            while True:
                await self._has_changes.wait()
                self._has_changes.clear()
                await self._apply(self._changes[:])
                self._changes = [change for change in self._changes if not change.done.done()]
        finally:
            for *_, done in self._changes:
                if not done.done():
                    done.set_exception(Unreachable("This host is no longer the head."))

    async def _apply(self, changes: list[_Change]) -> None:
        cluster_config, accepted = self.cluster_config, []
        for change, ends_work, done in changes:
            try:
                new = change(cluster_config)
                members = cluster_config.members
                only_adds_a_host = members and new.members[:-1] == members
                if not (ends_work or only_adds_a_host):
                    await asyncio.to_thread(spare_running_work, self._home, cluster_config, new)
                cluster_config = new
                accepted.append(done)
            except CcsError as error:
                done.set_exception(error)
        try:
            if cluster_config != self.cluster_config:
                await asyncio.to_thread(self._commit, cluster_config)
        except CcsError as error:
            for done in accepted:
                done.set_exception(error)
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (late := self._late()) and accepted and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        for done in accepted:
            done.set_result(late)

    def _commit(self, cluster_config: ClusterConfig) -> None:
        if self._database:
            save_document(self._database, self._home.epoch(), _DOCUMENT, to_json(cluster_config))
        self._adopt(cluster_config)

    def _adopt(self, cluster_config: ClusterConfig) -> None:
        if cluster_config != self.cluster_config:
            cluster_config.save(self._home)
            self.cluster_config, self.island = cluster_config, cluster_config.island()

    def _late(self) -> list[str]:
        running = (name for name in MANAGERS if holder(self._home, name))
        return [name for name in running if not is_up_to_date(self._home, name)]


def spare_running_work(home: Home, old: ClusterConfig, new: ClusterConfig) -> None:
    """Refuse a change from `old` to `new` that would end running work. Blocks."""
    before, after = old.island(), new.island()
    if before.partitions == after.partitions and set(before.nodes) <= set(after.nodes):
        return
    # This import is late, since most starts change nothing and are faster without SQLAlchemy.
    from ccs.store import config_check
    from ccs.store.backends import backend_for

    config_check.spare(config_check.running_in(backend_for(home, after, "planning")), after)


def _update_config(home: Home, old: bytes, new: bytes) -> None:
    """Update this host's config file, so that a reload here does not undo another head's."""
    file = home.config_link.resolve()
    try:
        if (found := file.read_bytes()) not in (old, new):
            write_atomically(aside := file.with_name(f"{file.name}.edited"), found, 0o600)
            log.warning("%s had edits that were never in force. They are in %s.", file, aside)
        write_atomically(file, new, file.stat().st_mode & 0o777)
    except (OSError, CcsError) as error:
        log.error("%s is not the config in force, and cannot be made so: %s", file, error)
