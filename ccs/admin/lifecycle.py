"""Starting, restarting and reloading the island of a home on this machine."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from ccs.admin import active_config, daemons
from ccs.admin.logout import outlive_logout
from ccs.admin.readiness import wait_until_ready
from ccs.agent.spool import AttemptDirectory
from ccs.config.cluster_config import ClusterConfig
from ccs.config.current_user import own_name
from ccs.config.home import Home, write_atomically
from ccs.config.locks import StartMutex, holder, holders
from ccs.managers.island import processes
from ccs.model.errors import CcsError, Refused, Unreachable
from ccs.model.time import MINUTE
from ccs.rpc import audit

_COLLECT_SECONDS = 10
_STAYS = "The island has started with the config that it last had."


class OldConfigStays(Refused):
    """The island has started, but not with the config that was asked for."""


def ensure_island(home: Home, *, linger: float = 30 * MINUTE) -> bool:
    """Unless an island runs, start one that ends after `linger` idle seconds. True if started."""
    with exclusive(home):
        if holder(home, "island"):
            return False
        cold = not holders(home)
        if cold:
            active_config.check_hosts(home)
            _start_with(home, active_config.remembered_config(home), linger=linger)
        else:
            _start(home)
        return cold


def up(home: Home, config: Path | None) -> bool:
    """Return when the island takes requests. True if it was started, with `config`.

    An island that already runs keeps its config, and gets a new island manager if needed.
    """
    with exclusive(home):
        if daemons.ask(home) is None:  # Kill a hung island manager alone, not its daemons.
            processes.kill(_island_manager(home))
        cold = not holders(home)
        if cold and not active_config.is_only_a_member(home, config):
            active_config.check_hosts(home)
            _start_with(home, config)
        else:
            home.lease.unlink(missing_ok=True)
            _start(home)
        return cold


def revive(home: Home) -> bool:
    """Replace a dead island manager. False if the whole island is down."""
    with exclusive(home):
        running = holders(home)
        if running and "island" not in running:
            _start(home)
        return bool(running)


def restart(home: Home, config: Path | None) -> None:
    """Restart the daemons under the running jobs. A mistake in `config` restarts nothing."""
    with exclusive(home):
        if active_config.is_only_a_member(home, config):
            stop_daemons(home)
            _start(home)
            return
        cluster_config = active_config.cluster_config_of(home, config)
        if not holders(home):
            active_config.check_hosts(home)
        elif holder(home, "planning"):  # A standby's file does not come into force.
            if refusal := active_config.objection_to(home, cluster_config):
                raise refusal
            with contextlib.suppress(Refused, Unreachable):  # A standby may take over now.
                active_config.share(home, config)
        stop_daemons(home)
        # A cluster config is made anew, since a host may have joined meanwhile.
        _start_with(home, config, None if cluster_config.members else cluster_config)


def reload(home: Home) -> list[str]:
    """Put the remembered config in force. Returns the managers that have yet to take it in."""
    with exclusive(home):
        if (config := active_config.remembered_config(home)) is None:
            raise Refused(
                "No config file was read on this host. Run it on the head, or for an island of "
                "your own, `ccs restart --config FILE`."
            )
        late = active_config.send(home, active_config.cluster_config_of(home, config))
    audit.report(home, own_name(), "ReloadConfig", str(config))
    return late


@contextlib.contextmanager
def exclusive(home: Home) -> Iterator[None]:
    """Lock the home, so that nobody else starts or stops this island meanwhile."""
    if sys.platform != "linux":
        raise CcsError(
            "An island needs Linux, to pin jobs and to find all their processes. Run it in a "
            "Linux machine or container. `ccs simulate` and the Python client work here."
        )
    home.prepare()
    with StartMutex(home):
        yield


def stop_daemons(home: Home) -> None:
    """Stop the daemons but not the jobs. The island manager goes first, or it restarts the rest."""
    processes.end(_island_manager(home), patience=7)
    while left := processes.find_daemons(home):
        processes.end(left)


def _island_manager(home: Home) -> list[psutil.Process]:
    pid = holder(home, "island")
    return [daemon for daemon in processes.find_daemons(home) if daemon.pid == pid]


def _start_with(
    home: Home,
    config: Path | None,
    cluster_config: ClusterConfig | None = None,
    *,
    linger: float | None = None,
) -> None:
    """Start a stopped island with `config`. Raise OldConfigStays if that would end running work.

    The island is then up with its last config, since nobody could wait for that work or cancel it
    if the island stayed down.
    """
    cluster_config = cluster_config or active_config.cluster_config_of(home, config)
    home.make_room()
    home.lease.unlink(missing_ok=True)
    if linger is not None:
        write_atomically(home.lease, str(linger))
    if not cluster_config.shared_in and active_config.objection_to(home, cluster_config):
        try:
            _start(home)
        except CcsError as error:
            error.add_note("That is with the last config, as the new one would end running work.")
            raise
        _collect_results(home)
        if refusal := active_config.objection_to(home, cluster_config):
            raise OldConfigStays(f"{refusal}\n{_STAYS}")
        stop_daemons(home)
        _start_with(home, config, None if cluster_config.members else cluster_config, linger=linger)
        return
    active_config.save(home, config, cluster_config)
    _start(home)
    try:
        active_config.share(home, config)
    except Refused as error:
        raise OldConfigStays(f"{error}\n{_STAYS}") from None


def _collect_results(home: Home) -> None:
    """Wait until the island has heard of the local jobs that ended while it was down."""
    directories = map(AttemptDirectory, home.spool.glob("*/attempts/*"))
    ended = [each.path for each in directories if each.attempt and not each.is_attended()]
    deadline = time.monotonic() + _COLLECT_SECONDS
    while any(path.exists() for path in ended) and time.monotonic() < deadline:
        time.sleep(0.05)


def _start(home: Home) -> None:
    cold, manager = not holders(home), None
    if not holder(home, "island"):
        prefix = outlive_logout("island")
        manager = processes.spawn(home, "island", "ccs.managers.island", prefix=prefix)
        threading.Thread(target=manager.wait, daemon=True).start()  # This reaps the zombie.
    try:
        wait_until_ready(home, manager)
    except BaseException:
        if cold:
            stop_daemons(home)
        raise
