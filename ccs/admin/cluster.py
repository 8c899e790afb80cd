"""A cluster's head: founding it, inviting and revoking hosts, and taking in a new config."""

import contextlib
import json
import random
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import grpc

from ccs.admin import active_config, daemons, lifecycle
from ccs.agent.connection.membership import save_view
from ccs.config.cluster_config import ClusterConfig, check_host_name, view_of
from ccs.config.current_user import own_name
from ccs.config.detect import host_name
from ccs.config.home import Home, make_private, make_public, write_atomically
from ccs.config.locks import holders
from ccs.config.snapshot import to_json
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable
from ccs.model.head import DEFAULT_PORT, LOOPBACK, Member, Port
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind, Island
from ccs.model.time import HOUR, Seconds
from ccs.rpc import audit, certificates
from ccs.rpc.internal import supervisor_pb2
from ccs.rpc.invitation import FINGERPRINT_DIGITS, Invitation, new_secret
from ccs.rpc.keys import Keys, read
from ccs.store.lease import epoch_of, save_document


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    roles: list[str]
    joined: int
    address: str | None
    """The address that the host's agent dials from. None if the agent is not attached."""
    confirmed: bool
    """False after a restore, until the host is readmitted."""


def init(
    home: Home,
    config: Path | None = None,
    *,
    name: str | None = None,
    address: str | None = None,
    port: int | None = None,
    database: str | None = None,
    host: str | None = None,
) -> None:
    """Make this host the head of a new cluster, and start it. Port 0 picks free ones.

    `host` is the name that this host has among the members, if not its own.
    """
    if config and (name or address or port is not None or database):
        raise InvalidInput("With --config, the file says all: leave the other options out.")
    with lifecycle.exclusive(home):
        if home.view_file.exists():
            raise Refused(
                f"This host is already in the cluster {home.view().name}. `ccs up` starts it, "
                "and `ccs admin invite` prints a new invitation."
            )
        if holders(home):
            raise Refused(f"An island runs in {home.path}. Stop it first: `ccs down`.")
        written = None
        if config is None:
            config = written = _write_config(home, name, address, port, database)
        try:
            _create_cluster(home, config, host or host_name())
        except InvalidInput as error:
            if not written:
                raise
            written.unlink()  # The mistake is in an option.
            raise InvalidInput(str(error).removeprefix(f"{written}: ")) from None
    try:
        lifecycle.up(home, config)
    except CcsError as error:
        error.add_note(f"The keys and {config} are made. Mend that, and run `ccs up`.")
        raise


def invite(home: Home, valid: Seconds = HOUR, *, standby: bool = False) -> str:
    """Make an invitation for any number of hosts, valid until it expires or a host is revoked."""
    cluster_config = _cluster_config(home)
    island, keys = cluster_config.island(), Keys(home)
    if island.head.shared_by and island.head.addresses == (LOOPBACK,):
        raise Refused(
            "Only this host can reach the island. First name the address at which others find "
            f"this host: ccs up --shared --address {socket.gethostname()}"
        )
    if standby and not island.head.database:
        raise Refused("A standby needs a store that both heads reach: set `database` in [head].")
    if standby and any(node.agent is AgentKind.LOCAL for node in island.nodes):
        raise Refused(
            'Nodes with agent = "local" would move with the head, and leave their jobs behind. '
            "Remove them. To run jobs on a head, run `ccs agent join` on it."
        )
    secret = new_secret(keys, cluster_config.revocations, int(time.time()) + valid, standby=standby)
    fingerprint = certificates.fingerprint_of(read(keys.authority))[:FINGERPRINT_DIGITS]
    audit.report(home, own_name(), "InviteHosts", "a standby" if standby else "hosts")
    return str(Invitation(island.head, fingerprint, secret))


def hosts(home: Home) -> list[Host]:
    load = ClusterConfig.load if _is_down_after_a_restore(home) else _cluster_config
    config = load(home)
    try:
        attached = dict(daemons.agents(home, timeout=5).hosts)
    except grpc.RpcError:
        attached = {}
    return [
        Host(it.name, it.roles, it.joined, attached.get(it.name), it.name not in config.unconfirmed)
        for it in config.members
    ]


def revoke(home: Home, names: list[str]) -> None:
    """Remove hosts from the cluster. Their jobs lose them, as if they had gone down."""
    if not _amend_while_down(home, names, lambda old: old.without(names)):
        with daemons.supervisor(home) as stub:
            stub.Revoke(supervisor_pb2.RevokeRequest(names=names), timeout=daemons.AMEND_SECONDS)
    audit.report(home, own_name(), "RevokeHosts", fold_hosts(names))


def readmit(home: Home, names: list[str], *, rights: bool = False) -> None:
    """Confirm that these hosts, and the users' rights, still hold as a restored backup has them."""
    if not _amend_while_down(home, [], lambda old: old.confirming(names, rights=rights)):
        _cluster_config(home)
        with daemons.supervisor(home) as stub:
            asked = supervisor_pb2.ReadmitRequest(names=names, rights=rights)
            stub.Readmit(asked, timeout=daemons.AMEND_SECONDS)
    audit.report(home, own_name(), "Readmit", f"{fold_hosts(names)}{' --rights' * rights}".strip())


def _is_down_after_a_restore(home: Home) -> bool:
    if not home.cluster_config.exists() or holders(home):
        return False
    cluster_config = ClusterConfig.load(home)
    return bool(cluster_config.unconfirmed or cluster_config.rights_unconfirmed)


def _amend_while_down(
    home: Home, hosts: list[str], change: Callable[[ClusterConfig], ClusterConfig]
) -> bool:
    """Change the cluster config after a restore, so that nodes can attach before jobs are lost.

    Return False if the island manager must do it, as it must when any of `hosts` is confirmed.
    """
    if not _is_down_after_a_restore(home):
        return False
    with lifecycle.exclusive(home):
        old = ClusterConfig.load(home)
        if holders(home) or not set(hosts) <= set(old.unconfirmed):
            return False
        new = change(old)
        if new.shared_in:  # This is refused if another head has led since.
            save_document(new.shared_in, epoch_of(home), "charter", to_json(new))
        new.save(home)
    return True


def _cluster_config(home: Home) -> ClusterConfig:
    """Load the cluster config on the leading head only, since a standby's copy may be stale."""
    if not home.cluster_config.exists():
        raise Refused(
            "This host is not the head of a cluster: run it there. `ccs admin init` makes one."
        )
    role, detail = daemons.role(home)
    if not role:
        raise Unreachable("The island is not running here. `ccs up` starts it.")
    if role != "head":
        raise Refused(f"This host is not the head: run it there. {detail}")
    return ClusterConfig.load(home)


def _write_config(
    home: Home, name: str | None, address: str | None, port: int | None, database: str | None
) -> Path:
    file = home.config_file
    if file.exists():
        raise Refused(f"{file} exists. Give it as --config, or move it away.")
    lines = [
        "# After a change, run `ccs admin reload`. Nodes that join need no entry here.",
        f"name = {json.dumps(name or host_name(), ensure_ascii=False)}",
        "",
        "[head]",
        f"addresses = {json.dumps([address or socket.gethostname()])}",
        f"port = {DEFAULT_PORT if port is None else port or free_ports()}",
        *([f"database = {json.dumps(database, ensure_ascii=False)}"] if database else []),
    ]
    make_public(home.settings)
    write_atomically(file, "\n".join(lines) + "\n", 0o600)
    return file


def _create_cluster(home: Home, config: Path, name: str) -> None:
    declared = active_config.read_config(config)
    if not declared.head.addresses:
        raise InvalidInput(
            f'{config} does not say where nodes find the head. Add [head] and addresses = ["NAME"].'
        )
    found(home, declared, config.read_bytes(), name)
    active_config.remember_config(home, config)


def found(home: Home, declared: Island, file: bytes, name: str) -> None:
    """Make the keys and the cluster config, with this host as the one member."""
    check_host_name(name)
    keys, authority_key, key = Keys(home), certificates.new_key(), certificates.new_key()
    authority = certificates.new_authority(authority_key)
    request = certificates.new_request(name, key)
    certificate = certificates.Authority(authority, authority_key).for_host(
        request, declared.head.certificate_lifetime
    )
    make_private(home.keys)
    write_atomically(keys.authority_key, authority_key, 0o600)
    write_atomically(keys.authority, authority)
    write_atomically(keys.key, key, 0o600)
    write_atomically(keys.certificate, certificate)
    member = Member(name, certificates.requester(request)[1], int(time.time()), is_head=True)
    first = ClusterConfig(declared, members=(member,))
    cluster_config = first.with_config(declared, file)
    cluster_config.save(home)
    save_view(home, to_json(view_of(cluster_config.island(), member, None)))


def free_ports() -> int:
    """Return the first of as many consecutive free ports as a head needs.

    They lie below the ephemeral ports, which a connection could take while the head is down.
    """
    while True:
        first = random.SystemRandom().randrange(10_000, 19_990)
        with contextlib.ExitStack() as stack:
            probes = [stack.enter_context(socket.socket()) for _ in Port]
            with contextlib.suppress(OSError):
                for offset, probe in enumerate(probes):
                    probe.bind(("", first + offset))
                return first
