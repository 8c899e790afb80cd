"""Makes the agents run what the planning manager has ordered, and tells it what became of that.

Nothing here is stored, and no message is acknowledged. The planning manager says all that it wants
when it connects, an agent says all that it has when it attaches, and `_reconcile` mends the
difference. Ordinary orders and finishes take the same path.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

from ccs.managers.machine.link import Key, Link, key_of
from ccs.model.errors import Refused, Unreachable
from ccs.model.machine import Island
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal.agent_pb2_grpc import FleetServicer

log = logging.getLogger(__name__)

_PINGS_PER_TIMEOUT = 4


@dataclass(slots=True)
class _Wanted:
    """An attempt that the planning manager holds to be running."""

    start: pb.Start
    stopping: bool = False
    unsent_signals: list[pb.Signal] = field(default_factory=list)
    finish: pb.Finish | None = None

    @property
    def node(self) -> str:
        return self.start.seats[0].node


class Fleet(FleetServicer):
    def __init__(self, island: Island) -> None:
        self._timeout = island.planning.node_timeout
        self._nodes = frozenset(node.name for node in island.nodes)
        self._links: dict[str, Link] = {}
        self._synced = False
        self._wanted: dict[Key, _Wanted] = {}
        self._down = set(self._nodes)
        # Silence is counted in pings and not by the clock, so that a pause of this process is not
        # held against the agents. For each node and link: the last ping that it answered.
        self._pings = 0
        self._heard_until = dict.fromkeys(self._nodes, 0)
        self._heard: dict[Link, int] = {}

        self._new_finishes: dict[Key, pb.Finish] = {}
        self._changed_nodes: set[str] = set()
        self._has_news = asyncio.Event()

    # The planning manager's side.

    def resync(self, orders: pb.Orders, down: Iterable[str]) -> None:
        """Start afresh from all that runs, and the nodes that are held to be down."""
        before, self._wanted = self._wanted, {}
        for start in orders.starts:
            key = key_of(start.attempt)
            self._wanted[key] = before.get(key) or _Wanted(start)
        self._down = set(down) & self._nodes
        self._new_finishes.clear()
        self._changed_nodes.clear()
        self._synced = True
        self.apply(orders)
        for link in self._heard:
            self._review(link, [*link.running, *link.finished])

    def apply(self, orders: pb.Orders) -> None:
        for key in map(key_of, orders.forgets):
            self._new_finishes.pop(key, None)
            if (wanted := self._wanted.pop(key, None)) and (link := self._links.get(wanted.node)):
                link.forget(key)
        for start in orders.starts:
            self._wanted.setdefault(key_of(start.attempt), _Wanted(start)).start = start
        for attempt in orders.stops:
            if wanted := self._wanted.get(key_of(attempt)):
                wanted.stopping = True
            else:
                self._report(_never_began(attempt))
        for signal in orders.signals:
            if wanted := self._wanted.get(key_of(signal.attempt)):
                wanted.unsent_signals.append(signal)

        touched = [*(s.attempt for s in orders.starts), *(s.attempt for s in orders.signals)]
        for key in dict.fromkeys(map(key_of, [*touched, *orders.stops])):
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted)

    def compare(self, down: Iterable[str]) -> None:
        """An operator may have resumed a node whose agent has gone since it was taken out."""
        self._announce(self._down.difference(down))

    async def news(self) -> pb.News:
        """Wait for something to tell, and hand over all of it."""
        while not (self._new_finishes or self._changed_nodes):
            self._has_news.clear()
            await self._has_news.wait()
        news = pb.News(
            finishes=self._new_finishes.values(),
            nodes_up=sorted(self._changed_nodes - self._down),
            nodes_down=sorted(self._changed_nodes & self._down),
        )
        self._new_finishes.clear()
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
        its_own = [
            key for key, wanted in self._wanted.items() if self._links.get(wanted.node) is link
        ]
        self._review(link, [*link.running, *link.finished, *its_own])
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
        for key in dict.fromkeys(keys):
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted)
            else:
                link.forget(key)
        if self._down and not link.strays:
            back = self._down.intersection(link.nodes)
            self._down -= back
            self._announce(back)

    def _reconcile(self, key: Key, wanted: _Wanted) -> None:
        link = self._links.get(wanted.node)
        if link and not wanted.finish:
            wanted.finish = link.finished.get(key)
            if wanted.stopping and not wanted.finish and key not in link.running:
                wanted.finish = _never_began(wanted.start.attempt)
        if wanted.finish:
            self._report(wanted.finish)
        elif link:
            link.start(wanted.start)
            while wanted.unsent_signals:
                link.signal(wanted.unsent_signals.pop(0))
            if wanted.stopping:
                link.stop(key)

    def _report(self, finish: pb.Finish) -> None:
        self._new_finishes[key_of(finish.attempt)] = finish
        self._has_news.set()

    def _announce(self, nodes: set[str]) -> None:
        self._changed_nodes |= nodes
        self._has_news.set()

    # The access manager's side.

    async def ReadOutput(self, request: pb.Read, context: object) -> pb.Chunk:
        return (await self._link(request.node).call(pb.Call(read=request))).chunk

    async def WriteInput(self, request: pb.Write, context: object) -> pb.Written:
        return (await self._link(request.node).call(pb.Call(write=request))).written

    async def ListAgents(
        self, request: pb.ListAgentsRequest, context: object
    ) -> pb.ListAgentsResponse:
        return pb.ListAgentsResponse(attached=self._links)

    def _link(self, node: str) -> Link:
        if node not in self._links:
            raise Unreachable(f"The agent of {node} is not connected. `ccs status` shows it.")
        return self._links[node]


def _never_began(attempt: pb.Attempt) -> pb.Finish:
    return pb.Finish(attempt=attempt, outcome=pb.OUTCOME_EXITED, ended=int(time.time()))
