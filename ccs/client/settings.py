"""Which config file a home's island has, and putting it in force."""

import os
from pathlib import Path

from ccs.client.client import Client
from ccs.client.daemons import AMEND_SECONDS, CALL_SECONDS, role, supervisor
from ccs.config.charter import Charter
from ccs.config.detect import this_machine
from ccs.config.home import Home
from ccs.config.locks import holder
from ccs.config.snapshot import to_json
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.machine import Island, Partition, Sharing
from ccs.model.notation import listing
from ccs.rpc.internal import supervisor_pb2


def remembered_config(home: Home) -> Path | None:
    """The file of the last start."""
    if not home.config_link.is_symlink():
        return None
    config = home.config_link.readlink()
    if not config.exists():
        raise InvalidInput(
            f"This island was last started with {config}, which is gone. Run "
            "`ccs restart --config FILE`, or `ccs restart --no-config` for just this machine."
        )
    return config


def remember_config(home: Home, config: Path | None) -> None:
    home.config_link.unlink(missing_ok=True)
    if config is not None and config.is_file():  # A pipe cannot be read again.
        home.config_link.symlink_to(os.path.abspath(config))


def read_config(config: Path | None) -> Island:
    if config is None:
        node = this_machine()
        return Island(node.name, (Partition(node.partition),), (node,))
    from ccs.config.file import read_island  # Only an island with a config pays for pydantic.

    return read_island(config)


def is_in_force(home: Home, config: Path | None) -> bool:
    return read_config(config) == Charter.load(home).declared


def is_only_a_member(home: Home, config: Path | None) -> bool:
    """Whether this host has joined a cluster, and is none of its heads."""
    if home.snapshot.exists() or not home.view_file.exists():
        return False
    if config:
        raise InvalidInput("This host has its config from its cluster's head. Leave out --config.")
    return True


def charter_of(home: Home, config: Path | None) -> Charter:
    """The one that `config` would make."""
    declared, is_head = read_config(config), home.charter.exists()
    if declared.head.addresses and not is_head:
        raise InvalidInput(
            f"{config} describes a cluster. Found it with `ccs admin init --config {config}`."
        )
    if not is_head:
        return Charter(declared)
    if not (config and declared.head.addresses):
        raise InvalidInput("This host heads a cluster, so its config needs addresses in [head].")
    return Charter.load(home).with_config(declared, config.read_bytes())


def save(home: Home, config: Path | None, charter: Charter) -> None:
    if charter.shared_in:  # Another head may lead, so `share` sees to the rest.
        charter = Charter.load(home).on_host_of(charter)
    charter.save(home)
    remember_config(home, config)


def share(home: Home, config: Path | None) -> None:
    """Put an edit of the file in force for all heads, if this one leads."""
    if home.charter.exists() and role(home)[0] == "head" and not is_in_force(home, config):
        send(home, charter_of(home, config))


def send(home: Home, charter: Charter) -> list[str]:
    file = charter.file.encode("latin-1")
    asked = supervisor_pb2.ReloadRequest(declared=to_json(charter.declared), file=file)
    with supervisor(home) as stub:
        return list(stub.Reload(asked, timeout=AMEND_SECONDS).late)


def spare_running_work(home: Home, island: Island) -> None:
    """Recovery ends work whose nodes have gone, shrunk, left their partition or changed sharing."""
    if not holder(home, "access"):
        return
    try:
        with Client(home=home.path, timeout=CALL_SECONDS) as client:
            busy = [node for node in client.nodes() if node.request_ids]
        old, new = _memberships(home.island()), _memberships(island)
    except CcsError:  # A broken island must still be restarted.
        return
    sizes = {node.name: node for node in island.nodes}
    hit = [
        node
        for node in busy
        if not old[node.name] <= new.get(node.name, set())
        or sizes[node.name].cpus < node.cpus_used
        or sizes[node.name].memory_mib < node.memory_used_mib
        or len(sizes[node.name].gpus) < node.gpus_used
    ]
    if hit:
        ids = sorted({id for node in hit for id in node.request_ids})
        raise Refused(
            f"The config changes {fold_hosts(node.name for node in hit)}, which would end what "
            f"runs there: {listing(ids)}. Wait for that, or cancel it, and try again then."
        )


def _memberships(island: Island) -> dict[str, set[tuple[str, Sharing]]]:
    """For each node: the partitions that it is in, and how it is shared."""
    sharing = {partition.name: partition.sharing for partition in island.partitions}
    return {
        node.name: {(name, sharing[node.partition]) for name in (node.partition, *node.also_in)}
        for node in island.nodes
    }
