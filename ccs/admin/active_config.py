"""Which config file a home's island has, and putting it in force."""

import os
from pathlib import Path

from ccs.admin.daemons import AMEND_SECONDS, role, supervisor
from ccs.config.cluster_config import ClusterConfig
from ccs.config.detect import this_machine
from ccs.config.home import Home
from ccs.config.snapshot import from_json, to_json
from ccs.managers.island import config_registry
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.machine import Island, Partition
from ccs.model.slot import nodes_of
from ccs.rpc.internal import supervisor_pb2


def remembered_config(home: Home) -> Path | None:
    """Return the config file of the last start."""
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
    in_force = ClusterConfig.load(home)
    return in_force.as_declared(read_config(config)) == in_force.declared


def is_only_a_member(home: Home, config: Path | None) -> bool:
    """Whether this host has joined a cluster, and is not one of its heads."""
    if home.snapshot.exists() or not home.view_file.exists():
        return False
    if config:
        raise InvalidInput("This host has its config from its cluster's head. Leave out --config.")
    return True


def cluster_config_of(home: Home, config: Path | None) -> ClusterConfig:
    """Return the cluster config that the file `config` would give."""
    declared, is_head = read_config(config), home.cluster_config.exists()
    if declared.head.addresses and not is_head:
        raise InvalidInput(
            f"{config} describes a cluster. Found it with `ccs admin init --config {config}`."
        )
    if not is_head:
        return ClusterConfig(declared)
    old = ClusterConfig.load(home)
    if not old.as_declared(declared).head.addresses:
        raise InvalidInput("This host heads a cluster, so its config needs addresses in [head].")
    return old.with_config(declared, config.read_bytes() if config else b"")


def save(home: Home, config: Path | None, cluster_config: ClusterConfig) -> None:
    if cluster_config.shared_in:  # Another head may lead, so `share` does the rest.
        cluster_config = ClusterConfig.load(home).on_host_of(cluster_config)
    cluster_config.save(home)
    remember_config(home, config)


def share(home: Home, config: Path | None) -> None:
    """Put an edit of the file in force for all heads, if this one leads."""
    if home.cluster_config.exists() and role(home)[0] == "head" and not is_in_force(home, config):
        send(home, cluster_config_of(home, config))


def send(home: Home, cluster_config: ClusterConfig) -> list[str]:
    file = cluster_config.file.encode("latin-1")
    asked = supervisor_pb2.ReloadRequest(declared=to_json(cluster_config.declared), file=file)
    with supervisor(home) as stub:
        return list(stub.Reload(asked, timeout=AMEND_SECONDS).late)


def objection_to(home: Home, cluster_config: ClusterConfig) -> Refused | None:
    """Return the refusal, if the new cluster config would end running work."""
    try:
        config_registry.spare_running_work(home, ClusterConfig.load(home), cluster_config)
    except Refused as refusal:
        return refusal
    except CcsError:  # A new island has no work, and a broken one must still be restarted.
        return None
    return None


def check_hosts(home: Home) -> None:
    """Refuse a start after a restore if it would lose work on hosts that may not attach yet."""
    cluster_config = ClusterConfig.load(home) if home.cluster_config.exists() else None
    if not (cluster_config and cluster_config.unconfirmed):
        return
    from ccs.store.backends import backend_of
    from ccs.store.config_check import running_in
    from ccs.store.lease import load_document

    if cluster_config.shared_in and (text := load_document(cluster_config.shared_in, "charter")):
        cluster_config = from_json(ClusterConfig, text)
    running = running_in(backend_of(home, "planning"))
    busy = {name for request in running for name in nodes_of(request.placement)}
    if hosts := fold_hosts(name for name in cluster_config.unconfirmed if name in busy):
        raise Refused(
            f"The backup has work running on {hosts}, which a start would lose. First say which "
            "of these hosts have been revoked since.\n"
            "  ccs admin revoke HOSTS     shuts those out again\n"
            "  ccs admin readmit HOSTS    lets the others in"
        )
