"""Planning: a live island's engine and mapper, with the log in place of its users and agents."""

from collections.abc import Sequence

from ccs.config.policy import load_policy
from ccs.engine import Engine
from ccs.engine.events import Event, Finished, NodesDown, NodesUp, Outcome, Submit
from ccs.mapper import Mapper
from ccs.model.errors import InvalidInput
from ccs.model.history import Happening
from ccs.model.limits import MAX_COUNT
from ccs.model.machine import Island
from ccs.model.request import Terms
from ccs.model.schedule import Schedule, Verdict
from ccs.model.slot import Place
from ccs.model.states import State
from ccs.model.time import Instant
from ccs.simulator.machine import Demands
from ccs.simulator.replay import Moves, News
from ccs.simulator.scenario import Arrival, Wish


class _Nameless:
    """In place of the mapper, where counts are proof: naming a wide job's nodes takes longer than
    planning it."""

    def verify(self, schedule: Schedule) -> Verdict:
        nowhere = (Place(nodes=(), cores=()),)
        return Verdict({booking.id: nowhere for booking in schedule.bookings if booking.running})

    def adopt(self, schedule: Schedule) -> None:
        pass

    def check(self) -> None:
        pass


class Planner:
    def __init__(self, island: Island, name_nodes: bool = True) -> None:
        """`name_nodes` may be off only where all nodes are alike and none fails."""
        policy = load_policy(island.planning.policy, island.planning.policy_options)
        self._mapper = Mapper(island) if name_nodes else _Nameless()
        self._engine = Engine(island, policy, self._mapper.verify)
        self._nodes = island.nodes
        self._demands = Demands(island)
        self._positions: dict[int, int] = {}
        """Of the unfinished requests, by id."""
        self._running: dict[int, Finished] = {}
        """By position: what the agent will report."""

    @property
    def wake_at(self) -> Instant | None:
        return self._engine.wake_at

    def check(self) -> None:
        self._engine.check()
        self._mapper.check()

    def step(self, news: News, now: Instant) -> Moves:
        events: list[Event] = []
        for position in news.finished:
            events.append(finished := self._running.pop(position))
            del self._positions[finished.id]
        for _, node, down in news.nodes:
            names = (self._nodes[node].name,)
            events.append(NodesDown(names, "a simulated failure") if down else NodesUp(names))
        moves = Moves()
        self._cycle(events, news.arrived, now, moves)
        return moves

    def _cycle(
        self, events: list[Event], arrivals: Sequence[Arrival], now: Instant, moves: Moves
    ) -> None:
        submits: dict[Arrival, Submit] = {}
        for arrival in arrivals:
            try:
                submits[arrival] = Submit(arrival.job.user, self._terms(arrival))
            except InvalidInput as error:
                moves.refused[arrival.position] = str(error)
        decisions = self._engine.cycle([*events, *submits.values()], now)
        self._mapper.adopt(decisions.mapping)

        second_tries = []
        for arrival, answer in zip(submits, decisions.answers[len(events) :], strict=True):
            if isinstance(answer, int):
                self._positions[answer] = arrival.position
                if slot := decisions.changed[answer].slot:
                    moves.told[arrival.position] = slot.start
            elif arrival.wish is Wish.FIXED:  # Its user settles for the first promise after that.
                second_tries.append(arrival._replace(wish=Wish.GUARANTEED))
            else:
                moves.refused[arrival.position] = str(answer)
        for note in decisions.notes:
            if note.what is Happening.REQUEUED:
                moves.lost.append(position := self._positions[note.request_id])
                del self._running[position]
        for request in decisions.changed.values():
            if request.state is State.PLANNED and request.promise is not None:
                moves.promised.setdefault(self._positions[request.id], request.promise)
        for request, _, _ in decisions.starts:
            moves.started.append(position := self._positions[request.id])
            self._running[position] = Finished(request.id, request.attempt)

        stopped: list[Event] = [Finished(*stop, Outcome.LOST, None) for stop in decisions.stops]
        if stopped or second_tries:
            self._cycle(stopped, second_tries, now, moves)

    def _terms(self, arrival: Arrival) -> Terms:
        job, fixed = arrival.job, arrival.wish is Wish.FIXED
        return Terms(
            self._demands.of(job),
            job.estimate,
            at=job.submit if fixed else None,
            not_before=job.submit if not fixed and arrival.at < job.submit else None,
            guarantee=arrival.wish is Wish.GUARANTEED,
            requeue=MAX_COUNT,
        )
