"""Planning: a live island's engine and mapper, with the log in place of its users."""

import heapq
import itertools
from collections.abc import Sequence

from ccs.config.policy_loader import load_policy
from ccs.engine import Engine
from ccs.engine import events as on
from ccs.engine.events import Decisions, Event
from ccs.engine.launch import SETUP
from ccs.mapper import Mapper
from ccs.model.errors import InvalidInput
from ccs.model.history import EventKind, Note
from ccs.model.machine import Island
from ccs.model.request import Request
from ccs.model.schedule import Schedule, Verdict
from ccs.model.slot import Place
from ccs.model.states import PLANNED, State
from ccs.model.time import FOREVER, Instant
from ccs.simulator.agents import Agents, Task
from ccs.simulator.forecasts import Forecasts
from ccs.simulator.planning_functions import FunctionTerms
from ccs.simulator.scenario import Arrival, NodeEvent, PlanningFunction, Scenario
from ccs.simulator.trace import Trace

_NOWHERE = (Place(nodes=(), cores=()),)
_FOLLOWED = {EventKind.EXTENDED, EventKind.CONFIRMED, EventKind.REQUEUED, EventKind.ENDED}


class _Nameless:
    """Stands in for the mapper where node counts are enough, because naming a wide job's nodes
    takes longer than planning the job."""

    def verify(self, schedule: Schedule) -> Verdict:
        return Verdict({it.id: _NOWHERE for it in schedule.bookings if it.running})

    def adopt(self, schedule: Schedule) -> None:
        pass

    def check(self) -> None:
        pass


class Planner:
    """The planning scheduler. A refused job asks again for less, so all logged work is done."""

    def __init__(
        self,
        island: Island,
        scenario: Scenario,
        trace: Trace,
        name_nodes: bool = True,
        forecasts: bool = True,
    ) -> None:
        """`name_nodes` may be off only where it never matters which node is which."""
        self.trace = trace
        self._scenario = scenario
        self._nodes = island.nodes
        policy = load_policy(island.planning.policy, island.planning.policy_options)
        self._mapper = Mapper(island) if name_nodes else _Nameless()
        self._engine = Engine(island, policy, self._mapper.verify)
        self._forecasts = Forecasts(self._engine.plan) if forecasts else None
        self._function_terms = FunctionTerms(scenario, island)
        self._agents = Agents(trace, scenario.checkpoint)
        self._tasks: dict[int, Task] = {}
        """The tasks by the id of their request, until that request ends."""
        self._later: list[tuple[Instant, int, Event]] = []
        self._tickets = itertools.count()

    @property
    def wake_at(self) -> Instant:
        later = self._later[0][0] if self._later else FOREVER
        return min(self._engine.wake_at or FOREVER, self._agents.wake_at, later)

    def check(self) -> None:
        self._engine.check()
        self._mapper.check()

    def step(self, node_events: list[NodeEvent], arrived: list[Arrival], now: Instant) -> None:
        events = list(self._agents.reports(now))
        while self._later and self._later[0][0] == now:
            events.append(heapq.heappop(self._later)[2])
        for _, node, down in node_events:
            names = (self._nodes[node].name,)
            events.append(on.NodesDown(names, "a simulated failure") if down else on.NodesUp(names))
        tasks = list(map(Task, arrived))
        while True:  # Stops and refusals are answered in the same instant.
            events, tasks = self._cycle(events, tasks, now)
            if not (events or tasks):
                return

    def _cycle(
        self, events: Sequence[Event], tasks: Sequence[Task], now: Instant
    ) -> tuple[list[Event], list[Task]]:
        """Run one cycle. Return the events that answer it, and the tasks that ask again."""
        askers, submits, again = [], [], []
        for task in tasks:
            try:
                terms = self._function_terms.terms(task.arrival, task.done)
            except InvalidInput as error:
                again += self._on_refusal(task, error)
            else:
                askers.append(task)
                submits.append(on.Submit(task.arrival.job.user, terms))
        decisions = self._engine.cycle([*events, *submits], now)
        self._mapper.adopt(decisions.mapping)

        admitted = []
        for position, task in enumerate(askers, len(events)):
            if isinstance(answer := decisions.answers[position], int):
                self._on_admission(task, decisions.changed[answer], now)
                admitted.append(decisions.changed[answer])
            else:
                again += self._on_refusal(task, answer)
        if self._forecasts:
            self._forecasts.follow(decisions)
            for id, forecast in self._forecasts.tell(admitted, now).items():
                self.trace.expect(self._tasks[id].arrival.position, forecast)
        for note in decisions.notes:
            if note.what in _FOLLOWED:
                again += self._on_note(note)
        for id, request in decisions.changed.items():
            if request.state is PLANNED and self._tasks[id].promise is None:
                self._tasks[id].promise = request.promised_start
        return self._obey(decisions, now), again

    def _on_admission(self, task: Task, request: Request, now: Instant) -> None:
        self._tasks[request.id] = task
        # A preemptible job has a window only if it starts at once. Its rerun is no error.
        if (window := request.window) and not request.preemptible:
            self.trace.told[task.arrival.position] = window[0]
        if request.terms.deadline is not None:
            task.deadline = request.terms.deadline
            self.trace.counts.agreements_admitted += 1
        if request.terms.tentative and self._scenario.confirms(task.arrival.position):
            self._at(now + request.terms.tentative // 2, on.Confirm(request.id))

    def _on_refusal(self, task: Task, error: Exception | None) -> list[Task]:
        job, wish = task.arrival.job, task.arrival.wish
        if wish is PlanningFunction.ORDINARY:
            self.trace.refuse(job, str(error))
            return []
        if wish is PlanningFunction.FIXED:  # The user settles for the first later promise.
            return [_asking_for(PlanningFunction.GUARANTEED, task)]
        if wish is PlanningFunction.DEADLINE and not isinstance(error, InvalidInput):
            self.trace.counts.agreements_refused += 1
        else:
            self.trace.remarks.alter(f"{job.id}: {error}", f"refused as {wish}, so it is ordinary")
        return [_asking_for(PlanningFunction.ORDINARY, task)]

    def _on_note(self, note: Note) -> list[Task]:
        counts = self.trace.counts
        if note.what is EventKind.ENDED:
            task = self._tasks.pop(note.request_id)
            if not task.is_finished:
                counts.timeouts += note.state is State.TIMEOUT
                counts.holds_lapsed += note.state is State.CANCELLED
                return [_asking_for(PlanningFunction.ORDINARY, task)]
        elif note.what is EventKind.EXTENDED:
            counts.extensions += 1
        elif note.what is EventKind.CONFIRMED:
            counts.holds_confirmed += 1
        elif note.what is EventKind.REQUEUED:  # No stop is ordered for what went with its node.
            self._agents.stop(note.request_id, self._engine.plan.down, note.at)
        return []

    def _obey(self, decisions: Decisions, now: Instant) -> list[Event]:
        stopped: list[Event] = []
        for id, number, chore in decisions.stops:
            if not chore:
                self._agents.stop(id, self._engine.plan.down, now)
            stopped.append(on.Finished(id, number, exit_code=None, chore=chore))
        for order in decisions.starts:
            task = self._tasks[order.request.id]
            self._agents.start(task, order, now)
            if task.promise is not None:  # Only the first promise counts.
                self.trace.promises += 1
                self.trace.broken_promises += now > task.promise
                task.promise = None
        for order in decisions.updates:
            self._agents.update(order, now)
        for (id, number, chore), *_, limit in decisions.deploy_scripts:
            self.trace.counts.nodes_deployed += chore.startswith(SETUP)
            self._at(now + limit, on.Finished(id, number, chore=chore))
        return stopped

    def _at(self, instant: Instant, event: Event) -> None:
        heapq.heappush(self._later, (instant, next(self._tickets), event))


def _asking_for(wish: PlanningFunction, task: Task) -> Task:
    return Task(task.arrival._replace(wish=wish), task.done)
