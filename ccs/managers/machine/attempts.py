"""Makes the agents run what the planning manager has ordered, and collects what became of that.

Nothing here is stored, and no message is acknowledged. The planning manager says all that it wants
when it connects, an agent says all that it has when it attaches, and `_reconcile` mends the
difference. Ordinary orders and finishes take the same path.

An attempt has a part at each agent that has one of its nodes. All parts are held until all are
ready. When the first node's is over, or any has failed, the others are stopped. The attempt has
finished when all have.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ccs.managers.machine.finishes import by_decree, is_fatal, sum_up
from ccs.managers.machine.link import Key, Link, key_of
from ccs.rpc.internal import work_pb2 as pb

_FORGOTTEN = "it ended after the backup that the island was restored from, and its result is lost"


@dataclass(slots=True)
class _Wanted:
    """An attempt that the planning manager holds to be running."""

    start: pb.Start
    nodes: dict[str, None] = field(default_factory=dict)
    """Those of its seats, in their order."""
    stopping: bool = False
    unsent_signals: list[pb.Signal] = field(default_factory=list)
    unready: set[str] = field(default_factory=set)
    finishes: dict[str, pb.Finish] = field(default_factory=dict)
    """By node."""
    may_have_run: bool = False
    verdict: pb.Finish | None = None
    """Its end, if that was settled without the agents."""
    sent: pb.Start | None = None
    """The order as the agents get it. None if it must be made anew."""
    awaited: list[str] = field(default_factory=list)
    """Nodes whose address was missing when that was last tried."""

    @property
    def first(self) -> str:
        return self.start.seats[0].node

    @property
    def finish(self) -> pb.Finish:
        return sum_up(self.finishes[self.first], self.finishes.values())


class Attempts:
    def __init__(
        self,
        links: Mapping[str, Link],
        on_news: Callable[[], None],
        may_start: Callable[[Key], bool] = lambda key: True,
    ) -> None:
        """Call `retry` when `may_start` would give another answer."""
        self._may_start = may_start
        self._kept_back: set[Key] = set()
        self._links = links
        self._on_news = on_news
        self._wanted: dict[Key, _Wanted] = {}
        self._by_node: defaultdict[str, dict[Key, _Wanted]] = defaultdict(dict)
        self.new_finishes: dict[Key, pb.Finish] = {}
        self.new_health: dict[str, pb.Health] = {}
        self.busy_gpus: dict[str, frozenset[int]] = {}

    def resync(self, orders: pb.Orders) -> None:
        """Start afresh from all that runs."""
        for key in self._wanted.keys() - {key_of(start.attempt) for start in orders.starts}:
            self._drop(key)
        self.new_finishes.clear()
        known = set(self._wanted)
        for start in orders.starts:
            self._want(start)
        for link in dict.fromkeys(self._links.values()):
            self.new_health |= link.health
            for key in sorted(link.running - link.given_up):
                if not self._is_wanted_at(link, key):
                    link.forget(key)  # First of all, so that no start overlooks a stray.
        self.apply(orders)
        for key in self._wanted.keys() - known:
            self._wanted[key].may_have_run = True

    def apply(self, orders: pb.Orders) -> None:
        for key in map(key_of, orders.forgets):
            self.new_finishes.pop(key, None)
            if key in self._wanted:
                for link in self._links_of(self._drop(key).nodes):
                    link.forget(key)
        for start in orders.starts:
            self._want(start)
        for attempt in orders.stops:
            if wanted := self._wanted.get(key_of(attempt)):
                wanted.stopping = True
            else:
                self._report(by_decree(attempt))
        for signal in orders.signals:
            if wanted := self._wanted.get(key_of(signal.attempt)):
                wanted.unsent_signals.append(signal)

        touched = [*(s.attempt for s in orders.starts), *(s.attempt for s in orders.signals)]
        for key in dict.fromkeys(map(key_of, [*touched, *orders.stops])):
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, self._links_of(wanted.nodes))

    def on_lost(self, nodes: Collection[str]) -> None:
        """A job that these nodes have surely kept from beginning loses nothing but time."""
        for key, wanted in self._at(sorted(nodes)).items():
            if not (wanted.may_have_run or wanted.stopping or wanted.start.attempt.chore):
                lost = next(node for node in wanted.nodes if node in nodes)
                reason = f"{lost} went down before it began"
                wanted.verdict = by_decree(wanted.start.attempt, pb.OUTCOME_UNFIT, reason)
                self._reconcile(key, wanted, [])

    def retry(self) -> None:
        keys, self._kept_back = self._kept_back, set()
        for key in keys:
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, self._links_of(wanted.nodes))

    def due_at(self, link: Link) -> list[Key]:
        return list(self._at(link.nodes))

    def review(self, link: Link, keys: Iterable[Key]) -> None:
        """Act on what an agent has, or should have."""
        ours = []
        for key in dict.fromkeys(keys):
            if self._is_wanted_at(link, key) and key not in link.given_up:
                ours.append(key)
                continue
            if (finish := link.finished.get(key)) and finish.unfit and key in link.given_up:
                self._report(pb.Finish(attempt=pb.Attempt(chore=link.nodes[0]), unfit=finish.unfit))
            link.forget(key)
        if not link.strays:
            ours += link.queued
            link.queued.clear()
        for key in ours:
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, [link])

    def on_report(self, link: Link, report: pb.Report) -> None:
        for busy in report.busy_gpus:
            if busy.node in link.nodes:
                self.busy_gpus[busy.node] = frozenset(busy.gpus)
        for health in report.health:
            if health.node in link.nodes and link.health.get(health.node) != health:
                link.health[health.node] = self.new_health[health.node] = health
                self._on_news()
        ready, over = (
            link.running.intersection(map(key_of, a)) for a in (report.ready, report.over)
        )
        link.ready |= ready
        link.over |= over
        for key in ready | over:
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, [link])

    def _want(self, start: pb.Start) -> None:
        key, nodes = key_of(start.attempt), dict.fromkeys(seat.node for seat in start.seats)
        if (wanted := self._wanted.get(key)) is None:
            wanted = self._wanted[key] = _Wanted(start, nodes, unready=set(nodes))
        dropped = wanted.nodes.keys() - nodes
        if wanted.unready:
            wanted.unready |= nodes.keys() - wanted.nodes.keys()
        wanted.start, wanted.nodes, wanted.sent = start, nodes, None
        wanted.unready -= dropped
        wanted.awaited.clear()
        for node in nodes:
            self._by_node[node][key] = wanted
        for node in dropped:
            del self._by_node[node][key]
            wanted.finishes.pop(node, None)
        for link in self._links_of(dropped):
            if not self._nodes_at(link, wanted):
                link.forget(key)

    def _is_wanted_at(self, link: Link, key: Key) -> bool:
        return key in self._wanted and bool(self._nodes_at(link, self._wanted[key]))

    def _drop(self, key: Key) -> _Wanted:
        wanted = self._wanted.pop(key)
        for node in wanted.nodes:
            del self._by_node[node][key]
        return wanted

    def _at(self, nodes: Iterable[str]) -> dict[Key, _Wanted]:
        return {key: wanted for node in nodes for key, wanted in self._by_node[node].items()}

    def _reconcile(self, key: Key, wanted: _Wanted, links: Iterable[Link]) -> None:
        """Only these agents have news, so an attempt's cost is linear in its nodes."""
        if wanted.verdict:
            self._report(wanted.verdict)
            return
        before = wanted.stopping, bool(wanted.unready)
        for link in links:
            self._observe(key, wanted, link)
        while wanted.awaited and wanted.awaited[-1] in self._links:
            wanted.awaited.pop()
        is_new = not (wanted.sent or wanted.awaited)
        is_new |= before != (wanted.stopping, bool(wanted.unready))
        if len(wanted.finishes) == len(wanted.nodes):
            self._report(wanted.finish)
            return
        if is_new:
            wanted.sent = self._order(wanted)
        signals: list[pb.Signal] = []
        if wanted.unsent_signals and all(node in self._links for node in wanted.nodes):
            signals, wanted.unsent_signals = wanted.unsent_signals, []
        for link in self._links_of(wanted.nodes) if is_new or signals else links:
            self._direct(key, wanted, link, signals)
        if len(wanted.finishes) == len(wanted.nodes):
            self._report(wanted.finish)

    def _observe(self, key: Key, wanted: _Wanted, link: Link) -> None:
        if key in link.given_up:
            return
        nodes = self._nodes_at(link, wanted)
        if finish := link.finished.get(key):
            wanted.finishes |= dict.fromkeys(nodes, finish)
        if key in link.ready or len(nodes) == len(wanted.nodes):
            wanted.unready.difference_update(nodes)
        if wanted.first in nodes:
            wanted.stopping |= wanted.first in wanted.finishes or key in link.over
        elif finish:
            wanted.stopping |= is_fatal(finish) or bool(wanted.unready)

    def _order(self, wanted: _Wanted) -> pb.Start | None:
        """None until the address of each node is known."""
        if len(wanted.nodes) == 1 and not wanted.stopping:
            return wanted.start
        if wanted.unready:
            wanted.awaited = [node for node in wanted.nodes if node not in self._links]
            if wanted.awaited:
                return None
        order = pb.Start()
        order.CopyFrom(wanted.start)
        order.hold = bool(wanted.unready) or wanted.stopping
        for seat in order.seats:
            if link := self._links.get(seat.node):
                seat.address = link.address
        return order

    def _direct(self, key: Key, wanted: _Wanted, link: Link, signals: list[pb.Signal]) -> None:
        nodes = self._nodes_at(link, wanted)
        if not nodes or nodes[0] in wanted.finishes:
            return
        attempt = wanted.start.attempt
        has_begun = key in link.running and key not in link.given_up
        # No node is handed on before what the island has given up there is gone, epilog and all.
        if not has_begun and link.strays and (not wanted.stopping or key in link.strays):
            link.queued.add(key)
        elif not has_begun and wanted.stopping:
            wanted.finishes |= dict.fromkeys(nodes, by_decree(attempt))
        elif not has_begun and wanted.start.only_adopt and wanted.first in nodes:
            wanted.finishes |= dict.fromkeys(nodes, by_decree(attempt, pb.OUTCOME_LOST, _FORGOTTEN))
            self._reconcile(key, wanted, [link])
        elif not has_begun and not self._may_start(key):
            self._kept_back.add(key)
        else:
            if wanted.sent:
                link.start(wanted.sent)
                wanted.may_have_run |= wanted.first in nodes and not wanted.sent.hold
            for signal in signals:
                link.signal(signal)
            if wanted.stopping:
                link.stop(key)

    def _links_of(self, nodes: Iterable[str]) -> list[Link]:
        return list(dict.fromkeys(filter(None, map(self._links.get, nodes))))

    def _nodes_at(self, link: Link, wanted: _Wanted) -> list[str]:
        """One agent may stand in for thousands of nodes, and one job may have thousands."""
        if len(link.nodes) < len(wanted.nodes):
            return [node for node in link.nodes if node in wanted.nodes]
        return [node for node in wanted.nodes if self._links.get(node) is link]

    def _report(self, finish: pb.Finish) -> None:
        self.new_finishes[key_of(finish.attempt)] = finish
        self._on_news()
