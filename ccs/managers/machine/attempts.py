"""Makes the agents run what the planning manager has ordered, and collects what became of that.

Nothing here is stored, and no message is acknowledged. The planning manager says all that it wants
when it connects, an agent says all that it has when it attaches, and `_reconcile` mends the
difference. Ordinary orders and finishes take the same path.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from ccs.managers.machine.link import Key, Link, key_of
from ccs.rpc.internal import work_pb2 as pb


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


class Attempts:
    def __init__(self, links: Mapping[str, Link], on_news: Callable[[], None]) -> None:
        self._links = links
        self._on_news = on_news
        self._wanted: dict[Key, _Wanted] = {}
        self.new_finishes: dict[Key, pb.Finish] = {}

    def resync(self, orders: pb.Orders) -> None:
        """Start afresh from all that runs."""
        before, self._wanted = self._wanted, {}
        for start in orders.starts:
            key = key_of(start.attempt)
            self._wanted[key] = before.get(key) or _Wanted(start)
        self.new_finishes.clear()
        self.apply(orders)

    def apply(self, orders: pb.Orders) -> None:
        for key in map(key_of, orders.forgets):
            self.new_finishes.pop(key, None)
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

    def due_at(self, link: Link) -> list[Key]:
        return [key for key, wanted in self._wanted.items() if self._links.get(wanted.node) is link]

    def review(self, link: Link, keys: Iterable[Key]) -> None:
        """Act on what an agent has, or should have."""
        for key in dict.fromkeys(keys):
            if wanted := self._wanted.get(key):
                self._reconcile(key, wanted)
            else:
                link.forget(key)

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
        self.new_finishes[key_of(finish.attempt)] = finish
        self._on_news()


def _never_began(attempt: pb.Attempt) -> pb.Finish:
    return pb.Finish(attempt=attempt, outcome=pb.OUTCOME_EXITED, ended=int(time.time()))
