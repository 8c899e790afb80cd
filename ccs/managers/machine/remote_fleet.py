"""The service for agents on other hosts. Each may speak only for the host in its certificate."""

import contextlib
import ipaddress
import logging
from collections.abc import AsyncIterator
from typing import Any

from ccs.config.cluster_config import view_of
from ccs.config.home import Home
from ccs.config.snapshot import to_json
from ccs.managers.machine.agent_link import AgentLink
from ccs.managers.machine.fleet import Fleet
from ccs.model.errors import Denied, Unreachable
from ccs.model.head import Member
from ccs.model.machine import AgentKind, Island
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal.agent_pb2_grpc import RemoteFleetServicer
from ccs.rpc.keys import Keys
from ccs.rpc.server import address_of

log = logging.getLogger(__name__)

_LEASE_SHARE = 0.9
"""A lease's share of the node time-out. The rest allows for killing jobs and for clock drift."""


class RemoteFleet(RemoteFleetServicer):
    def __init__(self, home: Home, island: Island, fleet: Fleet, epoch: int) -> None:
        self._home = home
        self._fleet = fleet
        self._epoch = epoch
        self._agents: dict[AgentLink, _RemoteAgent] = {}
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._island = island
        self._nodes = {node.name: node for node in island.nodes if node.agent is AgentKind.REMOTE}
        members = {member.key: member for member in island.head.members}
        for link, agent in list(self._agents.items()):
            if member := members.get(agent.member.key):
                agent.view = self._view(member)
                link.ping()
            else:  # The agent learns the reason when it reconnects.
                self._fleet.detach(link)

    async def Attach(
        self, request_iterator: AsyncIterator[pb.FromAgent], context: Any
    ) -> AsyncIterator[pb.ToAgent]:
        first = await anext(aiter(request_iterator), pb.FromAgent())
        self._check_term()
        member = Keys(self._home).member(self._island, context.auth_context()["x509_pem_cert"][0])
        agent, name = _RemoteAgent(member, self._view(member)), member.name
        if others := set(first.hello.nodes) - {name}:
            raise Denied(f"The host {name} cannot speak for {min(others)[:100]}.")
        first.hello.nodes[:] = self._nodes.keys() & first.hello.nodes
        link = self._fleet.attach(agent.vetted(first), name, self._address(member, context))
        self._agents[link] = agent
        log.info("%s has attached, from %s.", name, link.address)
        link.ping()
        messages = (agent.vetted(message) async for message in request_iterator)
        try:
            async with contextlib.aclosing(self._fleet.serve(link, messages)) as batches:
                async for batch in batches:
                    yield self._stamped(batch, agent)
        finally:
            log.info("%s has gone.", name)
            del self._agents[link]

    def _stamped(self, batch: pb.ToAgent, agent: "_RemoteAgent") -> pb.ToAgent:
        """Add the lease. It counts from the agent's send time, so it ends before the time-out."""
        self._check_term()
        batch.epoch = self._epoch
        earned = agent.sent_at + _LEASE_SHARE * self._island.planning.node_timeout
        batch.lease_until = agent.lease_until = max(earned, agent.lease_until)
        if agent.view != agent.told:
            batch.view = agent.told = agent.view
        return batch

    def _check_term(self) -> None:
        """Grant no lease after this head's term: the next head's time-outs would not cover it."""
        if self._home.term_is_over():
            raise Unreachable("This host is no longer the head.")

    def _address(self, member: Member, context: Any) -> str:
        """Return the address by which other nodes reach a host. A head may dial over loopback."""
        address = address_of(context)
        if member.is_head and ipaddress.ip_address(address).is_loopback:
            return member.address or self._island.head.addresses[0]
        return address

    def _view(self, member: Member) -> str:
        node = self._nodes.get(member.name) if member.cpus else None
        return to_json(view_of(self._island, member, node))


class _RemoteAgent:
    def __init__(self, member: Member, view: str) -> None:
        self.member = member
        self.view = view
        self.told = ""
        self.sent_at = self.lease_until = 0.0

    def vetted(self, message: pb.FromAgent) -> pb.FromAgent:
        """Drop claims about other nodes. Attempts and answers already count only on their link."""
        self.sent_at, name = message.sent_at, self.member.name
        for finish in message.finishes:
            for node in set(finish.unfit) - {name}:
                del finish.unfit[node]
        for findings in (message.report.health, message.report.devices):
            for index in reversed(range(len(findings))):
                if findings[index].node != name:
                    del findings[index]
        return message
