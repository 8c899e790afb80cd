"""The door for agents on other hosts. Each speaks for the host in its certificate, and no other."""

import contextlib
import ipaddress
import logging
from collections.abc import AsyncIterator
from typing import Any

from ccs.config.charter import view_of
from ccs.config.home import Home
from ccs.config.snapshot import to_json
from ccs.managers.machine.fleet import Fleet
from ccs.managers.machine.link import Link
from ccs.model.errors import Denied, Unreachable
from ccs.model.head import Member
from ccs.model.machine import AgentKind, Island
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal.agent_pb2_grpc import RemoteFleetServicer
from ccs.rpc.keys import Keys
from ccs.rpc.server import address_of

log = logging.getLogger(__name__)

_LEASE_SHARE = 0.9
"""Of the node time-out. The rest is for the killed processes to go, and for clocks that drift."""


class RemoteFleet(RemoteFleetServicer):
    def __init__(self, home: Home, island: Island, fleet: Fleet, epoch: int) -> None:
        self._home = home
        self._fleet = fleet
        self._epoch = epoch
        self._guests: dict[Link, _Guest] = {}
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._island = island
        self._nodes = {node.name: node for node in island.nodes if node.agent is AgentKind.REMOTE}
        members = {member.key: member for member in island.head.members}
        for link, guest in list(self._guests.items()):
            if member := members.get(guest.member.key):
                guest.view = self._view(member)
                link.ping()
            else:  # It learns why when it dials again.
                self._fleet.detach(link)

    async def Attach(
        self, request_iterator: AsyncIterator[pb.FromAgent], context: Any
    ) -> AsyncIterator[pb.ToAgent]:
        first = await anext(aiter(request_iterator), pb.FromAgent())
        self._check_term()
        member = Keys(self._home).member(self._island, context.auth_context()["x509_pem_cert"][0])
        guest, name = _Guest(member, self._view(member)), member.name
        if others := set(first.hello.nodes) - {name}:
            raise Denied(f"The host {name} cannot speak for {min(others)[:100]}.")
        first.hello.nodes[:] = self._nodes.keys() & first.hello.nodes
        link = self._fleet.attach(guest.vetted(first), name, self._address(member, context))
        self._guests[link] = guest
        log.info("%s has attached, from %s.", name, link.address)
        link.ping()
        messages = (guest.vetted(message) async for message in request_iterator)
        try:
            async with contextlib.aclosing(self._fleet.serve(link, messages)) as batches:
                async for batch in batches:
                    yield self._stamped(batch, guest)
        finally:
            log.info("%s has gone.", name)
            del self._guests[link]

    def _stamped(self, batch: pb.ToAgent, guest: "_Guest") -> pb.ToAgent:
        """The lease runs from when the agent spoke, and the time-out from when it was heard."""
        self._check_term()
        batch.epoch = self._epoch
        earned = guest.sent_at + _LEASE_SHARE * self._island.planning.node_timeout
        batch.lease_until = guest.lease_until = max(earned, guest.lease_until)
        if guest.view != guest.told:
            batch.view = guest.told = guest.view
        return batch

    def _check_term(self) -> None:
        """The next head counts its time-outs from its own start, and knows of no later lease."""
        if self._home.term_is_over():
            raise Unreachable("This host is no longer the head.")

    def _address(self, member: Member, context: Any) -> str:
        """Where other nodes find it. A head's own name may lead its agent over loopback."""
        address = address_of(context)
        if member.is_head and ipaddress.ip_address(address).is_loopback:
            return member.address or self._island.head.addresses[0]
        return address

    def _view(self, member: Member) -> str:
        node = self._nodes.get(member.name) if member.cpus else None
        return to_json(view_of(self._island, member, node))


class _Guest:
    def __init__(self, member: Member, view: str) -> None:
        self.member = member
        self.view = view
        self.told = ""
        self.sent_at = self.lease_until = 0.0

    def vetted(self, message: pb.FromAgent) -> pb.FromAgent:
        """Drops what it says of other nodes. Attempts and answers count only on their own link."""
        self.sent_at, name = message.sent_at, self.member.name
        for finish in message.finishes:
            for node in set(finish.unfit) - {name}:
                del finish.unfit[node]
        for findings in (message.report.health, message.report.busy_gpus):
            for index in reversed(range(len(findings))):
                if findings[index].node != name:
                    del findings[index]
        return message
