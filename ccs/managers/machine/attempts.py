"""Makes the agents run the attempts that the planning manager orders, and collects the results.

Nothing here is stored, and no message is acknowledged. The planning manager sends all its orders
when it connects, an agent lists all its attempts when it attaches, and `_reconcile` repairs the
difference. Ordinary orders and finishes take the same path.

An attempt has a part at each agent that serves one of its nodes. All parts are held until all are
ready. When the first node's part ends, or any part fails, the other parts are stopped. The attempt
has finished when all its parts have.

An order is repeated only to an agent whose spool is complete. If another agent lacks an attempt
that it may have been sent, the attempt is lost. That agent's spool counts as complete once the
planning manager has committed the end of each such attempt, and so never orders it again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ccs.managers.machine.agent_link import AgentLink, Key, key_of
from ccs.managers.machine.attempt_result import finish_now, is_fatal, sum_up
from ccs.model.layout import Layout
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.seats import FoldedOrder

_FORGOTTEN = "it ended after the backup that the island was restored from, and its result is lost"
_WIPED = "its node rebooted, or has lost its spool"


@dataclass(slots=True)
class _Wanted:
    """An attempt that the planning manager believes to be running."""

    start: pb.Start
    nodes: dict[str, None] = field(default_factory=dict)
    """The nodes of the attempt's seats, in order."""
    stopping: bool = False
    unsent_signals: list[pb.Signal] = field(default_factory=list)
    unready: set[str] = field(default_factory=set)
    finishes: dict[str, pb.Finish] = field(default_factory=dict)
    """The finishes reported so far, by node."""
    may_have_run: bool = False
    sent_to: set[str] = field(default_factory=set)
    """The nodes that may have got its order, from this machine manager or an earlier one."""
    verdict: pb.Finish | None = None
    """The attempt's result, if it was decided without the agents."""
    sent: pb.Start | None = None
    """The order as the agents get it, or None if it must be rebuilt."""
    folded: FoldedOrder | None = None
    """The short form of `sent`, if the attempt has several nodes."""
    awaited: list[str] = field(default_factory=list)
    """The nodes whose address was missing when the order was last built."""

    @property
    def first(self) -> str:
        return self.start.seats[0].node

    @property
    def finish(self) -> pb.Finish:
        return sum_up(self.finishes[self.first], self.finishes.values())


def _hardware(wanted: _Wanted, nodes: list[str]) -> set[tuple[str, str, int]]:
    seats = [seat for seat in wanted.start.seats if seat.node in nodes]
    gpus = {(it.node, "GPU", gpu) for it in seats for gpu in it.gpus}
    return gpus | {(it.node, "core", core) for it in seats for core in it.cores}


class Attempts:
    def __init__(
        self,
        links: Mapping[str, AgentLink],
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
        self._is_new = True
        self._incomplete: list[AgentLink] = []
        self.new_finishes: dict[Key, pb.Finish] = {}
        self.new_health: dict[str, pb.Health] = {}
        self.new_devices: dict[str, pb.Devices] = {}
        self.users_back: set[str] = set()
        self.layouts: dict[str, Layout] = {}

    def resync(self, orders: pb.Orders) -> None:
        """Replace the wanted attempts with `orders`, which lists everything that should run."""
        for key in self._wanted.keys() - {key_of(start.attempt) for start in orders.starts}:
            self._drop(key)
        self.new_finishes.clear()
        known = set(self._wanted)
        for start in orders.starts:
            self._want(start)
        if self._is_new:
            self._is_new = False
            for wanted in self._wanted.values():
                wanted.may_have_run, wanted.sent_to = True, set(wanted.nodes)
        for link in dict.fromkeys(self._links.values()):
            self.new_health |= link.health
            self.new_devices |= link.devices
            self.users_back.update(*(it.key_ids for it in link.colleagues.values()))
            for key in sorted(link.running - link.given_up):
                if not self._is_wanted_at(link, key):
                    link.forget(key)  # Mark strays first, so that no start overlooks them.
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
                self._report(finish_now(attempt))
        for signal in orders.signals:
            if wanted := self._wanted.get(key_of(signal.attempt)):
                wanted.unsent_signals.append(signal)

        touched = [*(s.attempt for s in orders.starts), *(s.attempt for s in orders.signals)]
        for key in dict.fromkeys(map(key_of, [*touched, *orders.stops])):
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, self._links_of(wanted.nodes))
        self._complete_spools()

    def on_lost(self, nodes: Collection[str]) -> None:
        """End as unfit the attempts that these lost nodes have certainly kept from starting."""
        for key, wanted in self._at(sorted(nodes)).items():
            if not (wanted.may_have_run or wanted.stopping or wanted.start.attempt.chore):
                lost = next(node for node in wanted.nodes if node in nodes)
                reason = f"{lost} went down before it began"
                wanted.verdict = finish_now(wanted.start.attempt, pb.OUTCOME_UNFIT, reason)
                self._reconcile(key, wanted, [])

    def retry(self) -> None:
        keys, self._kept_back = self._kept_back, set()
        for key in keys:
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, self._links_of(wanted.nodes))

    def due_at(self, link: AgentLink) -> list[Key]:
        return list(self._at(link.nodes))

    def review(self, link: AgentLink, keys: Iterable[Key]) -> None:
        """Reconcile these attempts with one agent, and tell it to forget the unwanted ones."""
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
        if not link.is_complete and link not in self._incomplete:
            self._incomplete.append(link)
            self._complete_spools()

    def on_report(self, link: AgentLink, report: pb.Report) -> None:
        for it in report.devices:
            if it.node in link.nodes and link.devices.get(it.node) != it:
                link.devices[it.node] = self.new_devices[it.node] = it
                self.layouts[it.node] = Layout((*it.cores,), (*it.domains,), (*it.gpu_domains,))
                self._on_news()
        for attached in report.colleagues:
            if attached.node in link.nodes:
                before = link.colleagues.get(attached.node, pb.Colleagues()).key_ids
                link.colleagues[attached.node] = attached
                self.users_back.update(attached.key_ids.keys() - before.keys())
                self._on_news()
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

    def _complete_spools(self) -> None:
        for link in self._incomplete:
            due = self._at(link.nodes).items()
            if not any(self._may_be_wiped(key, wanted, link) for key, wanted in due):
                link.mark_complete()
        self._incomplete = [it for it in self._incomplete if not (it.is_complete or it.closed)]

    def _may_be_wiped(self, key: Key, wanted: _Wanted, link: AgentLink) -> bool:
        if link.is_complete or key in link.running or key in link.finished:
            return False
        return wanted.may_have_run and not wanted.sent_to.isdisjoint(link.nodes)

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

    def _is_wanted_at(self, link: AgentLink, key: Key) -> bool:
        return key in self._wanted and bool(self._nodes_at(link, self._wanted[key]))

    def _drop(self, key: Key) -> _Wanted:
        wanted = self._wanted.pop(key)
        for node in wanted.nodes:
            del self._by_node[node][key]
        return wanted

    def _at(self, nodes: Iterable[str]) -> dict[Key, _Wanted]:
        return {key: wanted for node in nodes for key, wanted in self._by_node[node].items()}

    def _reconcile(self, key: Key, wanted: _Wanted, links: Iterable[AgentLink]) -> None:
        """Visit only the agents with news: visiting all each time would be quadratic in nodes."""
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
            wanted.sent = sent = self._order(wanted)
            wanted.folded = FoldedOrder(sent) if sent and len(wanted.nodes) > 1 else None
        signals: list[pb.Signal] = []
        if wanted.unsent_signals and all(node in self._links for node in wanted.nodes):
            signals, wanted.unsent_signals = wanted.unsent_signals, []
        for link in self._links_of(wanted.nodes) if is_new or signals else links:
            self._direct(key, wanted, link, signals)
        if len(wanted.finishes) == len(wanted.nodes):
            self._report(wanted.finish)

    def _observe(self, key: Key, wanted: _Wanted, link: AgentLink) -> None:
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
        """Build the order for the agents, or return None while a node's address is unknown."""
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

    def _direct(self, key: Key, wanted: _Wanted, link: AgentLink, signals: list[pb.Signal]) -> None:
        nodes = self._nodes_at(link, wanted)
        if not nodes or nodes[0] in wanted.finishes:
            return
        attempt = wanted.start.attempt
        has_begun = key in link.running and key not in link.given_up
        # Nothing starts at an agent until its strays have ended, including their epilogs.
        if not has_begun and link.strays and (not wanted.stopping or key in link.strays):
            link.queued.add(key)
        elif not has_begun and wanted.stopping:
            wanted.finishes |= dict.fromkeys(nodes, finish_now(attempt))
        elif not has_begun and wanted.start.only_adopt and wanted.first in nodes:
            lost = finish_now(attempt, pb.OUTCOME_LOST, _FORGOTTEN)
            wanted.finishes |= dict.fromkeys(nodes, lost)
            self._reconcile(key, wanted, [link])
        elif self._may_be_wiped(key, wanted, link):
            wanted.finishes |= dict.fromkeys(nodes, finish_now(attempt, pb.OUTCOME_LOST, _WIPED))
            wanted.stopping = True
            self._reconcile(key, wanted, self._links_of(wanted.nodes))
        elif not has_begun and (not self._may_start(key) or self._is_taken(wanted, link, nodes)):
            self._kept_back.add(key)
        else:
            if wanted.sent:
                folded = wanted.folded if link.reads_runs else None
                link.start(folded.for_agent(nodes) if folded else wanted.sent)
                wanted.sent_to.update(nodes)
                wanted.may_have_run |= wanted.first in nodes and not wanted.sent.hold
            for signal in signals:
                link.signal(signal)
            if wanted.stopping:
                link.stop(key)

    def _is_taken(self, wanted: _Wanted, link: AgentLink, nodes: list[str]) -> bool:
        """Tell whether a preempted job has yet to leave the hardware that a job has grown onto."""
        if wanted.start.seats[0].gpu_thousandths:  # It shares its GPU, and cannot grow.
            return False
        others = (it for node in nodes for it in self._by_node[node].items() if it[1].stopping)
        leaving = (other for key, other in others if key in link.running)
        return any(_hardware(other, nodes) & _hardware(wanted, nodes) for other in leaving)

    def _links_of(self, nodes: Iterable[str]) -> list[AgentLink]:
        return list(dict.fromkeys(filter(None, map(self._links.get, nodes))))

    def _nodes_at(self, link: AgentLink, wanted: _Wanted) -> list[str]:
        """Return the attempt's nodes at this agent. Either list may be huge: scan the shorter."""
        if len(link.nodes) < len(wanted.nodes):
            return [node for node in link.nodes if node in wanted.nodes]
        return [node for node in wanted.nodes if self._links.get(node) is link]

    def _report(self, finish: pb.Finish) -> None:
        self.new_finishes[key_of(finish.attempt)] = finish
        self._on_news()
