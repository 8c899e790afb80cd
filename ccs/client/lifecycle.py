"""Starting, restarting and reloading the island of a home on this machine."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from ccs.client import daemons, settings
from ccs.client.readiness import wait_until_ready
from ccs.config.home import Home, write_atomically
from ccs.config.locks import StartMutex, holder, holders
from ccs.config.owner import own_name
from ccs.managers.island import processes
from ccs.model.errors import CcsError, Refused, Unreachable
from ccs.model.time import MINUTE
from ccs.rpc import audit


def ensure_island(home: Home, *, linger: float = 30 * MINUTE) -> bool:
    """Start an island that ends after `linger` empty seconds, unless one runs. True if it did."""
    with exclusive(home):
        if holder(home, "island"):
            return False
        cold = not holders(home)
        if cold:
            settings.save(
                home, config := settings.remembered_config(home), settings.charter_of(home, config)
            )
            write_atomically(home.lease, str(linger))
        _start(home)
        return cold


def up(home: Home, config: Path | None) -> bool:
    """Return when the island takes requests. True if it was started, with `config`.

    One that already runs keeps its config, and gets a new island manager if it needs one.
    """
    with exclusive(home):
        if daemons.ask(home) is None:  # If it hangs, it must not take the others with it.
            processes.kill(_island_manager(home))
        cold = not holders(home)
        if cold and not settings.is_only_a_member(home, config):
            settings.save(home, config, settings.charter_of(home, config))
        home.lease.unlink(missing_ok=True)
        _start(home)
        if cold:
            settings.share(home, config)
        return cold


def revive(home: Home) -> bool:
    """Replace a dead island manager. False if the whole island is down."""
    with exclusive(home):
        running = holders(home)
        if running and "island" not in running:
            _start(home)
        return bool(running)


def restart(home: Home, config: Path | None) -> None:
    """New daemons under the running jobs. A mistake in `config` leaves the old ones alone."""
    with exclusive(home):
        if settings.is_only_a_member(home, config):
            stop_daemons(home)
        else:
            charter = settings.charter_of(home, config)
            settings.spare_running_work(home, charter.island())
            if home.charter.exists():
                with contextlib.suppress(Refused, Unreachable):  # A standby may take over now.
                    settings.share(home, config)
            stop_daemons(home)
            # A host may have joined meanwhile.
            settings.save(
                home, config, settings.charter_of(home, config) if charter.members else charter
            )
        home.lease.unlink(missing_ok=True)
        _start(home)
        settings.share(home, config)


def reload(home: Home) -> list[str]:
    """Put the remembered config in force. Returns the managers that have yet to take it in."""
    with exclusive(home):
        if (config := settings.remembered_config(home)) is None:
            raise Refused(
                "No config file was read on this host. Run it on the head, or for an island of "
                "your own, `ccs restart --config FILE`."
            )
        charter = settings.charter_of(home, config)
        settings.spare_running_work(home, charter.island())
        late = settings.send(home, charter)
    audit.report(home, own_name(), "ReloadConfig", str(config))
    return late


@contextlib.contextmanager
def exclusive(home: Home) -> Iterator[None]:
    """Nobody else starts or stops this island meanwhile."""
    if sys.platform != "linux":
        raise CcsError(
            "An island needs Linux, to pin jobs and to find all their processes. Run it in a "
            "Linux machine or container. `ccs simulate` and the Python client work here."
        )
    home.prepare()
    with StartMutex(home):
        yield


def stop_daemons(home: Home) -> None:
    """Jobs go on. The island manager goes first, or it would restart the others."""
    processes.end(_island_manager(home), patience=7)
    while left := processes.find_daemons(home):
        processes.end(left)


def _island_manager(home: Home) -> list[psutil.Process]:
    pid = holder(home, "island")
    return [daemon for daemon in processes.find_daemons(home) if daemon.pid == pid]


def _start(home: Home) -> None:
    cold, manager = not holders(home), None
    if not holder(home, "island"):
        manager = processes.spawn(home, "island", "ccs.managers.island")
        threading.Thread(target=manager.wait, daemon=True).start()  # Or it would stay a zombie.
    try:
        wait_until_ready(home, manager)
    except BaseException:
        if cold:
            stop_daemons(home)
        raise
