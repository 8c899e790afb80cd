"""The queuing systems that planning is compared with. No island runs them."""

import bisect
from collections.abc import Iterator

from ccs.model.time import Instant
from ccs.simulator.replay import Moves, News
from ccs.simulator.rooms import Room
from ccs.simulator.scenario import Arrival


class Queue:
    """Starts the head while it fits."""

    wake_at = None

    def __init__(self, room: Room) -> None:
        self._room = room
        self._waiting: list[Arrival] = []
        self._running: dict[int, Arrival] = {}

    def step(self, news: News, now: Instant) -> Moves:
        moves = Moves()
        for position in news.finished:
            self._room.finish(position)
            del self._running[position]
        for _, node, down in news.nodes:
            if down:
                moves.lost += self._room.fail(node)
            else:
                self._room.mend(node)
        for position in moves.lost:
            bisect.insort(self._waiting, self._running.pop(position))
        for arrival in news.arrived:
            if refusal := self._room.admit(arrival):
                moves.refused[arrival.position] = refusal
            else:
                self._waiting.append(arrival)
        for arrival in self._start(now):
            self._running[arrival.position] = arrival
            moves.started.append(arrival.position)
        return moves

    def check(self) -> None:
        self._room.check()

    def _start(self, now: Instant) -> Iterator[Arrival]:
        while self._waiting and self._room.start(self._waiting[0], now):
            yield self._waiting.pop(0)


class Easy(Queue):
    """A queue in which any job may jump ahead, as long as it does not delay the head."""

    def _start(self, now: Instant) -> Iterator[Arrival]:
        yield from super()._start(now)
        if len(self._waiting) < 2:
            return
        with self._room.keeping_slot(self._waiting[0], now):
            backfilled = [arrival for arrival in self._behind() if self._room.start(arrival, now)]
        for arrival in backfilled:
            del self._waiting[bisect.bisect_left(self._waiting, arrival)]
            yield arrival

    def _behind(self) -> list[Arrival]:
        return self._waiting[1:]


class EasyShortestFirst(Easy):
    """EASY, with the shortest job backfilled first."""

    def _behind(self) -> list[Arrival]:
        return sorted(self._waiting[1:], key=lambda arrival: arrival.job.estimate)
