"""Makes the agents run what the planning manager has ordered, and collects what became of that.

Nothing here is stored, and no message is acknowledged. The planning manager says all that it wants
when it connects, an agent says all that it has when it attaches, and `_reconcile` mends the
difference. Ordinary orders and finishes take the same path.

An attempt has a part at each agent that has one of its nodes. All parts are held until all are
ready. When the first node's is over, or any has failed, the others are stopped. The attempt has
finished when all have.
"""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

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

    @property
    def first(self) -> str:
        return self.start.seats[0].node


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
        self.new_finishes: dict[Key, pb.Finish] = {}
        self.new_health: dict[str, pb.Health] = {}
        self.busy_gpus: dict[str, frozenset[int]] = {}

    def resync(self, orders: pb.Orders) -> None:
        """Start afresh from all that runs."""
        keys = (key_of(start.attempt) for start in orders.starts)
        self._wanted = {key: self._wanted[key] for key in keys if key in self._wanted}
        self.new_finishes.clear()
        for link in set(self._links.values()):
            self.new_health |= link.health
        known = set(self._wanted)
        self.apply(orders)
        for key in self._wanted.keys() - known:
            self._wanted[key].may_have_run = True

    def apply(self, orders: pb.Orders) -> None:
        for key in map(key_of, orders.forgets):
            self.new_finishes.pop(key, None)
            if wanted := self._wanted.pop(key, None):
                for link in self._links_of(wanted.nodes):
                    link.forget(key)
        for start in orders.starts:
            self._want(start)
        for attempt in orders.stops:
            if wanted := self._wanted.get(key_of(attempt)):
                wanted.stopping = True
            else:
                self._report(_by_decree(attempt))
        for signal in orders.signals:
            if wanted := self._wanted.get(key_of(signal.attempt)):
                wanted.unsent_signals.append(signal)

        touched = [*(s.attempt for s in orders.starts), *(s.attempt for s in orders.signals)]
        for key in dict.fromkeys(map(key_of, [*touched, *orders.stops])):
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, self._links_of(wanted.nodes))

    def on_lost(self, nodes: Collection[str]) -> None:
        """A job that these nodes have surely kept from beginning loses nothing but time."""
        for key, wanted in self._wanted.items():
            if wanted.may_have_run or wanted.stopping or wanted.start.attempt.chore:
                continue
            if lost := next((node for node in wanted.nodes if node in nodes), None):
                reason = f"{lost} went down before it began"
                wanted.verdict = _by_decree(wanted.start.attempt, pb.OUTCOME_UNFIT, reason)
                self._reconcile(key, wanted, [])

    def retry(self) -> None:
        keys, self._kept_back = self._kept_back, set()
        for key in keys:
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted, self._links_of(wanted.nodes))

    def due_at(self, link: Link) -> list[Key]:
        return [key for key, wanted in self._wanted.items() if self._nodes_at(link, wanted)]

    def review(self, link: Link, keys: Iterable[Key]) -> None:
        """Act on what an agent has, or should have."""
        ours = []
        for key in dict.fromkeys(keys):
            wanted = self._wanted.get(key)
            if wanted and self._nodes_at(link, wanted) and key not in link.given_up:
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
        for node in dropped:
            wanted.finishes.pop(node, None)
        for link in self._links_of(dropped):
            if not self._nodes_at(link, wanted):
                link.forget(key)

    def _reconcile(self, key: Key, wanted: _Wanted, links: Iterable[Link]) -> None:
        """Only these agents have news, so an attempt's cost is linear in its nodes."""
        if wanted.verdict:
            self._report(wanted.verdict)
            return
        before = wanted.stopping, bool(wanted.unready)
        for link in links:
            self._observe(key, wanted, link)
        is_new = wanted.sent is None or before != (wanted.stopping, bool(wanted.unready))
        if len(wanted.finishes) == len(wanted.nodes):
            self._report(_sum_up(wanted))
            return
        if is_new:
            wanted.sent = self._order(wanted)
        signals: list[pb.Signal] = []
        if wanted.unsent_signals and all(node in self._links for node in wanted.nodes):
            signals, wanted.unsent_signals = wanted.unsent_signals, []
        for link in self._links_of(wanted.nodes) if is_new or signals else links:
            self._direct(key, wanted, link, signals)
        if len(wanted.finishes) == len(wanted.nodes):
            self._report(_sum_up(wanted))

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
            wanted.stopping |= _is_fatal(finish) or bool(wanted.unready)

    def _order(self, wanted: _Wanted) -> pb.Start | None:
        """None until the address of each node is known."""
        if len(wanted.nodes) == 1 and not wanted.stopping:
            return wanted.start
        order = pb.Start()
        order.CopyFrom(wanted.start)
        order.hold = bool(wanted.unready) or wanted.stopping
        for seat in order.seats:
            if link := self._links.get(seat.node):
                seat.address = link.address
            elif wanted.unready:
                return None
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
            wanted.finishes |= dict.fromkeys(nodes, _by_decree(attempt))
        elif not has_begun and wanted.start.only_adopt and wanted.first in nodes:
            wanted.finishes |= dict.fromkeys(
                nodes, _by_decree(attempt, pb.OUTCOME_LOST, _FORGOTTEN)
            )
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


def _is_fatal(finish: pb.Finish) -> bool:
    return finish.outcome in (pb.OUTCOME_LOST, pb.OUTCOME_UNFIT) or finish.failure == "launch"


def _sum_up(wanted: _Wanted) -> pb.Finish:
    """The command's end, unless another node's trouble has brought that about."""
    first = wanted.finishes[wanted.first]
    parts = list({id(part): part for part in (first, *wanted.finishes.values())}.values())
    if len(parts) == 1:
        return first
    total = pb.Finish()
    total.CopyFrom(first)
    has_run = first.HasField("exit_code")
    fatal = [p for p in parts if _is_fatal(p) and (p.ended <= first.ended or not has_run)]
    if fatal and not (has_run and first.exit_code == 0 and fatal[0].ended == first.ended):
        total.CopyFrom(fatal[0])
        if has_run and total.outcome == pb.OUTCOME_UNFIT:  # On a node that it was to grow onto.
            total.outcome = pb.OUTCOME_LOST
    elif not has_run and first.outcome == pb.OUTCOME_EXITED:  # That must not pass for success.
        total.outcome, total.reason = pb.OUTCOME_UNFIT, "one of its nodes left before it began"
    elif starved := next((part for part in parts if part.failure == "memory"), None):
        total.failure, total.reason = starved.failure, starved.reason
    elif first.exit_code and any(
        part.outcome == pb.OUTCOME_TIMED_OUT and part.ended <= first.ended for part in parts
    ):
        total.outcome = pb.OUTCOME_TIMED_OUT  # Its tasks heard of the limit a moment sooner.
    for part in parts:
        total.unfit.update(part.unfit)
    if measured := [part for part in parts if part.HasField("cpu_time_ms")]:
        total.cpu_time_ms = sum(part.cpu_time_ms for part in measured)
        total.peak_memory_mib = max(part.peak_memory_mib for part in measured)
    return total


def _by_decree(
    attempt: pb.Attempt, outcome: "pb.Outcome.ValueType" = pb.OUTCOME_EXITED, reason: str = ""
) -> pb.Finish:
    """The end of a part that no agent has."""
    return pb.Finish(attempt=attempt, outcome=outcome, ended=int(time.time()), reason=reason)
