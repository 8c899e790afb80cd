"""A cluster's head: founding it, inviting and revoking hosts, and taking in a new config."""

import json
import random
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import grpc

from ccs.agent.membership import save_view
from ccs.client import daemons, lifecycle, settings
from ccs.config.charter import Charter, check_host_name, view_of
from ccs.config.detect import host_name
from ccs.config.home import Home, make_private, make_public, write_atomically
from ccs.config.locks import holders
from ccs.config.owner import own_name
from ccs.config.snapshot import to_json
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable
from ccs.model.head import DEFAULT_PORT, Member, Port
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind
from ccs.model.time import HOUR, Seconds
from ccs.rpc import audit, certificates
from ccs.rpc.channels import channel
from ccs.rpc.internal import agent_pb2, agent_pb2_grpc, supervisor_pb2
from ccs.rpc.invitation import FINGERPRINT_DIGITS, Invitation, new_secret
from ccs.rpc.keys import Keys, read


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    roles: list[str]
    joined: int
    address: str | None
    """Where its agent dials from. None if it is not attached."""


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
            _found(home, config, host or host_name())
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
    """It serves any number of hosts, until it runs out or a host is revoked."""
    charter = _charter(home)
    island, keys = charter.island(), Keys(home)
    if standby and not island.head.database:
        raise Refused("A standby needs a store that both heads reach: set `database` in [head].")
    if standby and any(node.agent is AgentKind.LOCAL for node in island.nodes):
        raise Refused(
            'Nodes with agent = "local" would move with the head, and leave their jobs behind. '
            "Remove them. To run jobs on a head, run `ccs agent join` on it."
        )
    secret = new_secret(keys, charter.revocations, int(time.time()) + valid, standby=standby)
    fingerprint = certificates.fingerprint_of(read(keys.authority))[:FINGERPRINT_DIGITS]
    audit.report(home, own_name(), "InviteHosts", "a standby" if standby else "hosts")
    return str(Invitation(island.head, fingerprint, secret))


def hosts(home: Home) -> list[Host]:
    members = _charter(home).members
    with channel(home.address("machine")) as machine:
        try:
            asked = agent_pb2.ListAgentsRequest()
            attached = dict(agent_pb2_grpc.FleetStub(machine).ListAgents(asked, timeout=5).hosts)
        except grpc.RpcError:
            attached = {}
    return [Host(each.name, each.roles, each.joined, attached.get(each.name)) for each in members]


def revoke(home: Home, names: list[str]) -> None:
    """Their jobs lose them, as if they had gone down."""
    with daemons.supervisor(home) as stub:
        stub.Revoke(supervisor_pb2.RevokeRequest(names=names), timeout=daemons.AMEND_SECONDS)
    audit.report(home, own_name(), "RevokeHosts", fold_hosts(names))


def _charter(home: Home) -> Charter:
    """A standby's copy may be out of date."""
    if not home.charter.exists():
        raise Refused(
            "This host is not the head of a cluster: run it there. `ccs admin init` makes one."
        )
    role, detail = daemons.role(home)
    if not role:
        raise Unreachable("The island is not running here. `ccs up` starts it.")
    if role != "head":
        raise Refused(f"This host is not the head: run it there. {detail}")
    return Charter.load(home)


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


def _found(home: Home, config: Path, name: str) -> None:
    declared = settings.read_config(config)
    if not declared.head.addresses:
        raise InvalidInput(
            f'{config} does not say where nodes find the head. Add [head] and addresses = ["NAME"].'
        )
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
    charter = Charter(declared, members=(member,)).with_config(declared, config.read_bytes())
    charter.save(home)
    settings.remember_config(home, config)
    save_view(home, to_json(view_of(charter.island(), member, None)))


def free_ports() -> int:
    """The first of as many in a row as a head needs.

    They lie below those of outgoing connections, which could take one while the head is down.
    """
    while True:
        first = random.SystemRandom().randrange(10_000, 19_990)
        probes = [socket.socket() for _ in Port]
        try:
            for offset, probe in enumerate(probes):
                probe.bind(("", first + offset))
            return first
        except OSError:
            continue
        finally:
            for probe in probes:
                probe.close()
