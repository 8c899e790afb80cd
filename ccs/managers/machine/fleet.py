"""The agents: who is attached, who has fallen silent, and the news of both."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable

from ccs.managers.machine.attempts import Attempts
from ccs.managers.machine.link import Key, Link, key_of
from ccs.model.errors import Refused, Unreachable
from ccs.model.machine import Island
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work
from ccs.rpc.internal.agent_pb2_grpc import FleetServicer

log = logging.getLogger(__name__)

_PINGS_PER_TIMEOUT = 4


class Fleet(FleetServicer):
    def __init__(self, island: Island) -> None:
        self._timeout = island.planning.node_timeout
        self._nodes = frozenset(node.name for node in island.nodes)
        self._links: dict[str, Link] = {}
        self._synced = False
        self._down = set(self._nodes)
        # Silence is counted in pings and not by the clock, so that a pause of this process is not
        # held against the agents. For each node and link: the last ping that it answered.
        self._pings = 0
        self._heard_until = dict.fromkeys(self._nodes, 0)
        self._heard: dict[Link, int] = {}

        self._changed_nodes: set[str] = set()
        self._has_news = asyncio.Event()
        self._attempts = Attempts(self._links, self._has_news.set)

    # The planning manager's side.

    def resync(self, orders: work.Orders, down: Iterable[str]) -> None:
        """Start afresh from all that runs, and the nodes that are held to be down."""
        self._down = set(down) & self._nodes
        self._changed_nodes.clear()
        self._synced = True
        self._attempts.resync(orders)
        for link in self._heard:
            self._review(link, [*link.running, *link.finished])

    def apply(self, orders: work.Orders) -> None:
        self._attempts.apply(orders)

    async def news(self) -> pb.News:
        """Wait for something to tell, and hand over all of it."""
        while not (self._attempts.new_finishes or self._changed_nodes):
            self._has_news.clear()
            await self._has_news.wait()
        news = pb.News(
            finishes=self._attempts.new_finishes.values(),
            nodes_up=sorted(self._changed_nodes - self._down),
            nodes_down=sorted(self._changed_nodes & self._down),
        )
        self._attempts.new_finishes.clear()
        self._changed_nodes.clear()
        return news

    async def watch(self) -> None:
        """Ping the agents, and take down the nodes of those that are away or silent too long."""
        while True:
            await asyncio.sleep(self._timeout / _PINGS_PER_TIMEOUT)
            deadline = self._pings - _PINGS_PER_TIMEOUT
            self._pings += 1
            for link, heard in list(self._heard.items()):
                if heard <= deadline:
                    self._detach(link)
                else:
                    link.ping()
            away = self._nodes - self._down - self._links.keys()
            if lost := {node for node in away if self._heard_until[node] <= deadline}:
                log.warning("No word for %d s from %s", self._timeout, ", ".join(sorted(lost)))
                self._down |= lost
                self._announce(lost)

    # The agents' side.

    async def Attach(
        self, request_iterator: AsyncIterator[pb.FromAgent], context: object
    ) -> AsyncIterator[pb.ToAgent]:
        first = await anext(aiter(request_iterator), pb.FromAgent())
        link = self._attach(first)
        listener = asyncio.create_task(self._listen(link, request_iterator))
        try:
            async for batch in link.batches():
                yield batch
        finally:
            listener.cancel()
            self._detach(link)

    def _attach(self, first: pb.FromAgent) -> Link:
        if first.hello.version != pb.PROTOCOL_VERSION:
            raise Refused(
                f"The agent speaks version {first.hello.version} and the island version "
                f"{pb.PROTOCOL_VERSION}. Install the same ccs on both, and restart them."
            )
        if unknown := set(first.hello.nodes) - self._nodes:
            raise Refused(f"The island has no node {min(unknown)}. Add it to the config.")
        link = Link(first.hello)
        for node in link.nodes:
            if older := self._links.get(node):
                self._detach(older)
            self._links[node] = link
        self._heard[link] = self._pings
        for finish in first.finishes:
            link.on_finish(finish)
        self._review(link, [*link.running, *link.finished, *self._attempts.due_at(link)])
        return link

    async def _listen(self, link: Link, messages: AsyncIterator[pb.FromAgent]) -> None:
        try:
            async for message in messages:
                if link.closed:
                    break
                self._heard[link] = self._pings
                for answer in message.answers:
                    link.on_answer(answer)
                for finish in message.finishes:
                    link.on_finish(finish)
                if message.finishes:
                    self._review(link, [key_of(finish.attempt) for finish in message.finishes])
        finally:
            self._detach(link)

    def _detach(self, link: Link) -> None:
        if not link.closed:
            link.close()
            heard = self._heard.pop(link)
            for node in link.nodes:
                del self._links[node]
                self._heard_until[node] = heard

    # Between the two.

    def _review(self, link: Link, keys: Iterable[Key]) -> None:
        """Act on what an agent has, and bring its nodes up once nothing stray runs there."""
        if not self._synced:
            return
        self._attempts.review(link, keys)
        if self._down and not link.strays:
            back = self._down.intersection(link.nodes)
            self._down -= back
            self._announce(back)

    def _announce(self, nodes: set[str]) -> None:
        self._changed_nodes |= nodes
        self._has_news.set()

    # The access manager's side.

    async def ReadOutput(self, request: work.Read, context: object) -> work.Chunk:
        return (await self._link(request.node).call(work.Call(read=request))).chunk

    async def WriteInput(self, request: work.Write, context: object) -> work.Written:
        return (await self._link(request.node).call(work.Call(write=request))).written

    async def ListAgents(
        self, request: pb.ListAgentsRequest, context: object
    ) -> pb.ListAgentsResponse:
        return pb.ListAgentsResponse(attached=self._links)

    def _link(self, node: str) -> Link:
        if node not in self._links:
            raise Unreachable(f"The agent of {node} is not connected. `ccs status` shows it.")
        return self._links[node]
