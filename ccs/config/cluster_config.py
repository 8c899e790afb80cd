"""The cluster config: the config file, and the hosts that have joined.

The island that the managers see is made from both, so a join needs no edit of the config file.
"""

import ipaddress
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from ccs.config.home import Home, write_atomically
from ccs.config.snapshot import from_json, to_json
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.head import DEFAULT_PORT, Head, Member
from ccs.model.machine import AgentKind, Gpu, Island, Node, Topology
from ccs.model.time import MINUTE, Instant

UNKNOWN_GPU = Gpu("gpu", 0)
ALL_ITS_GPUS = (Gpu("", 0),)
"""Marks GPUs that a [[nodes]] table leaves to detection. For CPUs and memory, the mark is zero."""

_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_CLOCK_SKEW = 2 * MINUTE


@dataclass(frozen=True, slots=True)
class ClusterConfig:
    declared: Island
    file: str = ""
    """The config file's bytes, as Latin-1, so that a standby can have the same file."""
    members: tuple[Member, ...] = ()
    revocations: int = 0
    """The count of revocations. Each voids all invitations, so a revoked host cannot rejoin."""
    unconfirmed: tuple[str, ...] = ()
    """Members from a backup that may have been revoked since. They are nodes, but locked out."""
    rights_unconfirmed: bool = False
    """The roles and the accounts' members are from a backup, and may have been removed since."""
    old_leases_end: Instant = 0
    """Until then a node may hold a lease that it was given under a longer `node_timeout`."""

    @classmethod
    def load(cls, home: Home) -> "ClusterConfig":
        if not home.cluster_config.exists():
            return cls(home.island())
        try:
            return from_json(cls, home.cluster_config.read_bytes())
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise CcsError(
                f"{home.cluster_config} cannot be read ({error}). Restore it from a backup."
            ) from error

    def save(self, home: Home) -> None:
        if self.members:
            write_atomically(home.cluster_config, to_json(self))
        home.save_island(self.island())

    def island(self) -> Island:
        declared = self.declared
        if not declared.head.addresses:
            return declared
        joined = {member.name: member for member in self.members if member.cpus}
        nodes = [_filled(node, joined.pop(node.name, None)) for node in declared.nodes]
        if partition := self._open_partition():
            for name in sorted(joined, key=_in_natural_order):
                nodes.append(_filled(Node(name, partition, 0, 0, ALL_ITS_GPUS), joined[name]))
        standbys = (member.address for member in self.members if member.address)
        addresses = tuple(dict.fromkeys((*declared.head.addresses, *standbys)))
        unconfirmed = set(self.unconfirmed)
        members = tuple(member for member in self.members if member.name not in unconfirmed)
        return replace(
            declared,
            nodes=tuple(node for node in nodes if node.cpus and node.memory_mib),
            head=replace(declared.head, addresses=addresses, members=members),
        )

    def with_config(self, declared: Island, file: bytes) -> Self:
        declared = self.as_declared(declared)
        end, old = self.old_leases_end, self.declared.planning.node_timeout
        if declared.planning.node_timeout < old and any(member.cpus for member in self.members):
            end = max(end, int(time.time()) + old + _CLOCK_SKEW)
        return replace(self, declared=declared, file=file.decode("latin-1"), old_leases_end=end)

    def as_declared(self, in_file: Island) -> Island:
        """Add what `ccs up --shared` has set, which the config file need not say."""
        old, new = self.declared.head, in_file.head
        if not old.shared_by:
            return in_file
        if not new.addresses:
            new = replace(
                new,
                addresses=old.addresses,
                port=old.port if new.port == DEFAULT_PORT else new.port,
            )
        return replace(in_file, head=replace(new, shared_by=old.shared_by))

    def on_host_of(self, other: "ClusterConfig") -> Self:
        """Take from `other` the settings that each head reads from its own config file."""
        its = other.declared.head
        head = replace(self.declared.head, database=its.database, port=its.port, listen=its.listen)
        return replace(self, declared=replace(self.declared, head=head))

    @property
    def shared_in(self) -> str | None:
        """The database in which the heads keep the authoritative copy, if there is one."""
        return self.declared.head.database if self.members else None

    def needs_restart_for(self, new: Island) -> str | None:
        """Return the first changed key that daemons read only when they start, if any."""
        old = self.declared
        differences = {
            "name": old.name != new.name,
            "head.addresses": bool(old.head.addresses) != bool(new.head.addresses),
            "head.port": old.head.port != new.head.port,
            "head.listen": old.head.listen != new.head.listen,
            "head.database": old.head.database != new.head.database,
        }
        return next((key for key, differs in differences.items() if differs), None)

    def with_member(self, new: Member) -> Self:
        """Add a host. It may join again with its own key, to add a role or correct hardware."""
        check_host_name(new.name)
        for twin in self.members:
            if twin.key == new.key and twin.name != new.name:
                raise Refused(
                    f"This host has joined as {twin.name}. To rename it, first run "
                    f"`ccs admin revoke {twin.name}` on the head."
                )
        old = next((member for member in self.members if member.name == new.name), None)
        if old and (old.key == new.key or old.name not in self.unconfirmed):
            if old.key != new.key:
                raise Refused(
                    f"Another host has joined as {new.name}. Choose another --name, or if this "
                    f"one replaces it, run `ccs admin revoke {new.name}` on the head."
                )
            if new.is_head:
                new = replace(old, is_head=True, address=new.address)
            else:
                new = replace(new, joined=old.joined, is_head=old.is_head, address=old.address)
        if new.cpus:
            self._check_place(new.name)
        others = (member for member in self.members if member is not old)
        unconfirmed = tuple(name for name in self.unconfirmed if name != new.name)
        return replace(self, members=(*others, new), unconfirmed=unconfirmed)

    def without(self, names: Iterable[str]) -> Self:
        gone = set(names)
        members = tuple(member for member in self.members if member.name not in gone)
        return replace(self.confirming(gone), members=members, revocations=self.revocations + 1)

    def confirming(self, names: Iterable[str], *, rights: bool = False) -> Self:
        named = set(names)
        if unknown := named.difference(member.name for member in self.members):
            raise InvalidInput(
                f"No host has joined as {min(unknown)[:100]!r}. `ccs admin hosts` lists them."
            )
        return replace(
            self,
            unconfirmed=tuple(name for name in self.unconfirmed if name not in named),
            rights_unconfirmed=self.rights_unconfirmed and not rights,
        )

    def _check_place(self, name: str) -> None:
        listed = next((node for node in self.declared.nodes if node.name == name), None)
        if listed and listed.agent is not AgentKind.REMOTE:
            raise Refused(f"The island has a {listed.agent} node {name}. Choose another --name.")
        if not listed and not self._open_partition():
            raise Refused(
                f"No partition takes {name} unasked. Name it in a [[nodes]] table, "
                "and run `ccs admin reload`."
            )

    def _open_partition(self) -> str | None:
        """Return the first partition that can take nodes which the config does not name."""
        emulated = {n.partition for n in self.declared.nodes if n.agent is AgentKind.EMULATED}
        for each in self.declared.partitions:
            if not (each.within or each.name in emulated or each.topology is Topology.SWITCH):
                return each.name
        return None


def view_of(island: Island, member: Member, node: Node | None) -> Island:
    """Return what one host is told. Users can read some of it, so it has no head's secrets."""
    head = island.head
    return Island(
        island.name,
        island.partitions,
        (replace(node, resources=()),) if node else (),  # Only the plan counts them.
        island.planning,
        deployments=island.deployments,
        head=Head(head.addresses, port=head.port, members=(member,), shared_by=head.shared_by),
        scripts=island.scripts,
        isolation=island.isolation,
    )


def check_host_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name == "emulated":
        raise InvalidInput(
            f"A host cannot be called {name[:100]!r}. "
            "Give it a --name of up to 64 letters, digits, dots and dashes."
        )


def checked_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        if len(text) < 254 and re.fullmatch(r"\w[\w-]{0,62}(\.[\w-]{1,63})*", text, re.ASCII):
            return text
    raise InvalidInput(f"{text[:80]!r} is no host name or IP address. Write one, without a port.")


def _filled(node: Node, member: Member | None) -> Node:
    """Fill in a node's detected hardware. Values in the config take precedence."""
    real = member.gpus if member else ()
    if node.gpus == ALL_ITS_GPUS:
        node = replace(node, gpus=real)
    if member is None or node.agent is not AgentKind.REMOTE:
        return node
    known = (
        Gpu(
            (its if gpu.model == UNKNOWN_GPU.model else gpu).model, gpu.memory_mib or its.memory_mib
        )
        for gpu, its in zip(node.gpus, real, strict=False)
    )
    return replace(
        node,
        cpus=node.cpus or member.cpus,
        memory_mib=node.memory_mib or member.memory_mib,
        gpus=(*known, *node.gpus[len(real) :]),
    )


def _in_natural_order(name: str) -> list[str | int]:
    """Return a sort key by which n2 comes before n10."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
