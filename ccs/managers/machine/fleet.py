"""Tracks which agents are attached or silent, and collects their news for the planning manager."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterable

from ccs.managers.machine.agent_link import AgentLink, Key, key_of
from ccs.managers.machine.attempts import Attempts
from ccs.managers.machine.idle_gpus import IdleGpus
from ccs.managers.machine.silent_nodes import SilentNodes
from ccs.managers.machine.use_queries import UseQueries
from ccs.model.errors import Refused, Unreachable
from ccs.model.hosts import fold_hosts
from ccs.model.machine import Island
from ccs.rpc.handshake import check_agent_version
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work
from ccs.rpc.internal.agent_pb2_grpc import FleetServicer

log = logging.getLogger(__name__)

_PINGS_PER_TIMEOUT = 20
_LONGEST_PAUSE_SECONDS = 3
_WIND_DOWN_SECONDS = 0.1


class Fleet(FleetServicer):
    def __init__(self, island: Island, old_leases_left: float = 0) -> None:
        """No node times out within `old_leases_left` seconds, since it may still run its jobs."""
        self._hosts: dict[str, AgentLink] = {}
        """The newest link of each joined host, by the name in the certificate."""
        self._nodes: frozenset[str] = frozenset()
        self._links: dict[str, AgentLink] = {}
        self._synced = False
        self._down: set[str] = set()
        # This clock counts the pauses between pings, so that a pause of this process is not held
        # against the agents. It is never ahead of theirs, which their leases rely on.
        self._now = 0.0
        self._deadlines: dict[AgentLink, float] = {}
        self._away: dict[str, float] = {}
        """The deadline of each node that has no link and has not timed out yet."""

        self._changed_nodes: set[str] = set()
        self._has_news = asyncio.Event()
        self._winding_down = 0
        self._silent = SilentNodes(island)
        self._attempts = Attempts(self._links, self._has_news.set, self._may_start)
        self.layouts = self._attempts.layouts
        self._idle_gpus = IdleGpus(self._has_news.set)
        self._use_queries = UseQueries(self._links)
        self.configure(island)
        self._away = {node: max(at, old_leases_left) for node, at in self._away.items()}

    def configure(self, island: Island) -> None:
        self._timeout = island.planning.node_timeout
        self._pause = min(self._timeout / _PINGS_PER_TIMEOUT, _LONGEST_PAUSE_SECONDS)
        before, self._nodes = self._nodes, frozenset(node.name for node in island.nodes)
        self._away |= dict.fromkeys(self._nodes - before, self._deadline())
        for node in before - self._nodes:
            if link := self._links.get(node):
                self.detach(link)

    # These methods serve the planning manager.

    def resync(self, orders: work.Orders, down: Iterable[str]) -> None:
        """Start afresh from the planning manager's running attempts and down nodes."""
        self._down = set(down)
        self._changed_nodes.clear()
        self._synced = True
        self._silent.drop_unknown(self._down)
        self._attempts.resync(orders)
        self._idle_gpus.repeat_all()
        for link in self._deadlines:
            self._review(link, [*link.running, *link.finished])
        self._lose(self._nodes.difference(self._links, self._away))

    def apply(self, orders: work.Orders) -> None:
        self._attempts.apply(orders)

    async def news(self) -> pb.News:
        """Wait for news, and return all that has accumulated."""
        attempts = self._attempts
        while self._winding_down or not (
            attempts.new_finishes
            or attempts.new_health
            or attempts.new_devices
            or attempts.users_back
            or self._idle_gpus.has_news
            or self._changed_nodes
        ):
            self._has_news.clear()
            await self._has_news.wait()
        news = pb.News(
            finishes=attempts.new_finishes.values(),
            health=attempts.new_health.values(),
            users_back=sorted(attempts.users_back),
            devices=attempts.new_devices.values(),
            idle=self._idle_gpus.take_news(),
            nodes_up=sorted(self._changed_nodes - self._down),
            nodes_down=sorted(self._changed_nodes & self._down),
        )
        attempts.new_finishes.clear()
        attempts.new_health.clear()
        attempts.new_devices.clear()
        attempts.users_back.clear()
        self._changed_nodes.clear()
        return news

    async def watch(self) -> None:
        """Ping the agents, and mark nodes down whose agents are away or silent for too long."""
        while True:
            await asyncio.sleep(pause := self._pause)
            self._now += pause
            for link, deadline in list(self._deadlines.items()):
                if deadline <= self._now:
                    self.detach(link)
                else:
                    link.ping()
            lost = {node for node, deadline in self._away.items() if deadline <= self._now}
            for node in lost:
                del self._away[node]
            self._lose(lost & self._nodes)
            self._silent.drop(lost)
            self._attempts.retry()

    def _deadline(self) -> float:
        """Return when an agent heard now times out. The clock may be up to one pause behind."""
        return self._now + self._timeout + self._pause

    # These methods serve the agents.

    async def Attach(
        self, request_iterator: AsyncIterator[pb.FromAgent], context: object
    ) -> AsyncIterator[pb.ToAgent]:
        first = await anext(aiter(request_iterator), pb.FromAgent())
        link = self.attach(first)
        async with contextlib.aclosing(self.serve(link, request_iterator)) as batches:
            async for batch in batches:
                yield batch

    def attach(self, first: pb.FromAgent, host: str = "", address: str = "") -> AgentLink:
        check_agent_version(first.hello.version)
        if unknown := set(first.hello.nodes) - self._nodes:
            raise Refused(f"The island has no node {min(unknown)}. Add it to the config.")
        link = AgentLink(first.hello)
        link.address, link.attached_at = address, first.sent_at
        # The hello of an agent that has died can arrive late. It lacks what has begun since.
        others = filter(None, map(self._links.get, link.nodes))
        if any(it.address == address and it.attached_at > link.attached_at for it in others):
            link.close()
            return link
        if host:
            if older := self._hosts.get(host):
                self.detach(older)
            self._hosts[host] = link
        for node in link.nodes:
            if older := self._links.get(node):
                self.detach(older)
            self._links[node] = link
            self._deadlines[link] = self._away.pop(node, 0)
        self._silent.drop(link.nodes)
        self._hear(link, first)
        self._review(link, [*link.running, *link.finished, *self._attempts.due_at(link)])
        return link

    async def serve(
        self, link: AgentLink, messages: AsyncIterator[pb.FromAgent]
    ) -> AsyncGenerator[pb.ToAgent]:
        listener = asyncio.create_task(self._listen(link, messages))
        try:
            async for batch in link.batches():
                yield batch
        finally:
            listener.cancel()
            self.detach(link)

    def detach(self, link: AgentLink) -> None:
        if not link.closed:
            link.close()
            deadline = self._deadlines.pop(link)
            for node in link.nodes:
                del self._links[node]
                self._away[node] = deadline
            self._silent.add(link)
            self._idle_gpus.drop(link, link.running)

    async def _listen(self, link: AgentLink, messages: AsyncIterator[pb.FromAgent]) -> None:
        try:
            async for message in messages:
                if link.closed:
                    break
                self._hear(link, message)
                if message.finishes:
                    self._review(link, [key_of(finish.attempt) for finish in message.finishes])
        finally:
            self.detach(link)

    def _hear(self, link: AgentLink, message: pb.FromAgent) -> None:
        # A reload may have lowered the time-out, but a lease already granted stays valid.
        self._deadlines[link] = max(self._deadline(), self._deadlines.get(link, 0))
        for answer in message.answers:
            link.on_answer(answer)
        for finish in message.finishes:
            link.on_finish(finish)
            self._idle_gpus.drop(link, [key_of(finish.attempt)])
        if message.HasField("report"):
            self._attempts.on_report(link, message.report)
            self._idle_gpus.on_report(link, message.report.idle)

    # These methods connect the two sides.

    def _review(self, link: AgentLink, keys: Iterable[Key]) -> None:
        """Act on what an agent has, and bring its nodes up once nothing stray runs there."""
        if not self._synced:
            return
        self._attempts.review(link, keys)
        self._attempts.retry()
        if self._down and not link.strays:
            back = self._down.intersection(link.nodes)
            self._down -= back
            self._announce(back)

    def _may_start(self, key: Key) -> bool:
        """Hold an attempt back while an earlier one, which an operator gave up, may still run."""
        id, number, chore = key
        if chore or number <= 1:
            return True
        if self._silent.may_run(id):
            return False
        links = (link for link in self._hosts.values() if not link.closed)
        running = (other for link in links for other in link.running)
        return not any(other[0] == id and other[1] < number for other in running)

    def _lose(self, nodes: Iterable[str]) -> None:
        if lost := set(nodes) - self._down:
            log.warning("No word for %d s from %s.", self._timeout, fold_hosts(sorted(lost)))
            self._attempts.on_lost(lost)
            self._down |= lost
            self._announce(lost)

    def _announce(self, nodes: set[str]) -> None:
        self._changed_nodes |= nodes
        self._has_news.set()

    # These methods serve the access manager and the commands on this host.

    async def ReadOutput(self, request: work.Read, context: object) -> work.Chunk:
        return (await self._link(request.node).call(work.Call(read=request))).chunk

    async def WriteInput(self, request: work.Write, context: object) -> work.Written:
        return (await self._link(request.node).call(work.Call(write=request))).written

    async def Relay(self, request: work.Call, context: object) -> work.Answer:
        if first := self._links.get(request.follow.first_node):
            request.follow.first_address = first.address
        return await self._link(request.node).call(request)

    async def ListUses(self, request: pb.ListUsesRequest, context: object) -> pb.ListUsesResponse:
        return await self._use_queries.answer(request)

    async def ListAgents(
        self, request: pb.ListAgentsRequest, context: object
    ) -> pb.ListAgentsResponse:
        hosts = {name: link.address for name, link in self._hosts.items() if not link.closed}
        users = {node: link.only_user for node, link in self._links.items() if link.only_user}
        colleagues = (it for link in self._deadlines for it in link.colleagues.values())
        return pb.ListAgentsResponse(
            attached=self._links, hosts=hosts, only_users=users, colleagues=colleagues
        )

    async def WindDown(
        self, request: pb.WindDownRequest, context: object
    ) -> AsyncIterator[pb.WindDownResponse]:
        self._winding_down += 1
        try:
            while True:
                ids = {key[0] for link in self._deadlines for key in link.running}
                yield pb.WindDownResponse(running=ids)
                await asyncio.sleep(_WIND_DOWN_SECONDS)
        finally:
            self._winding_down -= 1
            self._has_news.set()

    def _link(self, node: str) -> AgentLink:
        if node not in self._links:
            raise Unreachable(f"The agent of {node} is not connected. `ccs nodes` shows it.")
        return self._links[node]
