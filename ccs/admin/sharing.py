"""An island that its owner shares with the host's other users, without root.

To its owner it is a cluster whose head is a node. To a colleague it is an island that the
colleague's own home has joined, with an agent that runs only that user's jobs.
"""

import contextlib
import shutil
import time
from dataclasses import replace
from pathlib import Path

from ccs.admin import active_config, cluster, lifecycle
from ccs.agent.connection.membership import save_view
from ccs.config.client import SHARED, Entry, write_entry
from ccs.config.cluster_config import ClusterConfig, checked_address, view_of
from ccs.config.current_user import own_name
from ccs.config.detect import host_name
from ccs.config.home import Home, write_atomically
from ccs.config.locks import holder
from ccs.config.snapshot import to_json
from ccs.model.errors import InvalidInput, Refused, Unreachable
from ccs.model.head import LOOPBACK, Head
from ccs.model.machine import Island
from ccs.model.notation import listing

_ATTACH_SECONDS = 20


def share(home: Home, config: Path | None, address: str | None) -> None:
    """Prepare the island for its next start. If it runs and must change, stop it, not its jobs."""
    if home.view_file.exists() and not home.cluster_config.exists():
        raise Refused(f"{home.path} belongs to the island {home.view().name}. Set CCS_HOME anew.")
    declared = active_config.read_config(config)
    if declared.head.database:
        raise InvalidInput("A shared island keeps its data in its home. Remove `database`.")
    addresses = (checked_address(address),) if address else ()
    with lifecycle.exclusive(home):
        if not home.cluster_config.exists():
            lifecycle.stop_daemons(home)
            # The last config stays in force for now, in case the new one would end running work.
            last = home.island() if home.snapshot.exists() else declared
            head = Head(addresses or (LOOPBACK,), port=cluster.free_ports(), shared_by=own_name())
            cluster.found(home, replace(last, head=head), b"", host_name())
            return
        old = ClusterConfig.load(home)
        head = replace(old.declared.head, shared_by=own_name())
        head = replace(head, addresses=addresses or head.addresses)
        if head != old.declared.head:
            lifecycle.stop_daemons(home)
            new = replace(old, declared=replace(old.declared, head=head))
            new.save(home)
            save_view(home, to_json(view_of(new.island(), home.view().head.members[0], None)))


def stop_sharing(home: Home) -> None:
    """Make it a personal island again. Its records stay."""
    with lifecycle.exclusive(home):
        if not (home.cluster_config.exists() and home.island().head.shared_by):
            return
        old = ClusterConfig.load(home)
        if joined := [member.name for member in old.members if not member.is_head]:
            raise Refused(f"Other hosts have joined. First run: ccs admin revoke {listing(joined)}")
        if users := _colleagues_with_work(home):
            raise Refused(
                f"The work of {listing(users)} would fail. "
                "Wait for it, or cancel it: `ccs ls` lists it."
            )
        lifecycle.stop_daemons(home)
        home.save_island(replace(old.declared, head=Head()))
        for file in home.cluster_config, home.view_file, home.client_config, home.public_authority:
            file.unlink(missing_ok=True)
        shutil.rmtree(home.keys)


def _colleagues_with_work(home: Home) -> list[str]:
    from ccs.store.backends import backend_of
    from ccs.store.config_check import users_with_work

    return sorted(users_with_work(backend_of(home, "planning")) - {own_name()})


def join(home: Home, owner: str, *, as_default: bool = False) -> bool:
    """Start this user's agent on the island that `owner` shares. True if it was not running.

    The first such island becomes the user's default on this host, so that no other can replace it.
    """
    with lifecycle.exclusive(home):
        if not home.view_file.exists():
            write_entry(home.client_config, owner, Entry((SHARED + owner,)))
            view = Island(owner, (), (), head=Head(shared_by=owner))
            write_atomically(home.view_file, to_json(view))
        if as_default:
            home.default_link.unlink(missing_ok=True)
        with contextlib.suppress(FileExistsError):
            home.default_link.symlink_to(home.path.name)
        if not holder(home, "agent"):
            home.contact.unlink(missing_ok=True)
    started, give_up = lifecycle.up(home, None), time.monotonic() + _ATTACH_SECONDS
    while not home.contact.exists():
        if time.monotonic() > give_up:
            raise Unreachable(f"Your agent has not got ready. Its log is {home.log('agent')}")
        time.sleep(0.02)
    return started
