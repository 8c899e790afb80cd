"""The one thread that owns the engine: take events, replan, commit, and only then act and answer.

Whatever goes wrong, be it a lost machine manager, a full disk or a fault of ours, has one remedy:
throw the engine away and build it again from the store, just as at start-up. A new config
is taken in the same way.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty

from ccs.config.policy import load_policy
from ccs.engine import Engine
from ccs.engine.events import Decisions, Event, Finished
from ccs.managers.planning import calls
from ccs.managers.planning.door import Asked, Caller, Door, Heard
from ccs.managers.planning.machine import LinkLost, MachineLink
from ccs.managers.planning.orders import events_from, orders_for
from ccs.managers.planning.publisher import Publisher
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.model.schedule import Schedule
from ccs.model.time import DAY
from ccs.rpc.internal.planning_pb2 import Reply
from ccs.store.database import Database
from ccs.store.reader import UNFINISHED
from ccs.store.rows import unfinished_request_from_row
from ccs.store.runs import latest_runs
from ccs.store.writer import Submission, Writer

log = logging.getLogger(__name__)

_TAIL_SLICE = 250
_QUIET_SECONDS, _MOST_QUIET_SECONDS = 0.02, 0.3
"""The tail waits after a cycle, since the next event would supersede it: longer if some have."""
_FLOOD_OF_NEWS = 4
"""A cycle with so many ends is seldom the last, and the tail waits longest after it."""
_STALE_SECONDS = 1.0
"""After this the tail is planned whole, however many events wait."""
_LONGEST_SLEEP_SECONDS = 5.0
"""Sleep is not counted while a laptop is suspended, so look at the clock now and then."""
_CATCH_UP_SECONDS = 5.0
_PAUSE_SECONDS = 0.25
_REMINDER_SECONDS = 60
_USAGE_SECONDS = 90 * DAY
"""How far back a policy is told of usage at recovery."""


class _Outdated(Exception):
    """The engine has another config or other nodes than there are. Calls wait for the next."""


class PlanningLoop:
    _engine: Engine
    _link: MachineLink
    _store: Writer

    def __init__(
        self,
        island: Island,
        database: Database,
        machine_address: str,
        door: Door,
        on_commit: Callable[[Decisions, float | None], None],
    ) -> None:
        self._island = island
        self._database = database
        self._machine_address = machine_address
        self._inbox = door.inbox
        self._on_commit = on_commit
        self._publisher = Publisher()
        self._unanswered: dict[Asked, None] = {}
        """In order of arrival. They have changed nothing yet, so they outlive a lost link."""
        self._news: list[Event] = []
        self._tail_due = math.inf
        self._tail_seconds = 0.0
        self._quiet_seconds = _QUIET_SECONDS
        self._is_flooded = False
        self._busy_since: float | None = None
        self._last_logged = "", -math.inf

    @property
    def busy_seconds(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def run(self) -> None:
        while True:
            self._link = MachineLink(
                self._machine_address, lambda link, news: self._inbox.put(Heard(link, news))
            )
            try:
                self._recover()
                while True:
                    self._cycle()
                    self._wait()
            except _Outdated:
                with suppress(LinkLost):
                    self._link.verify(
                        Schedule()
                    )  # Signals are not said again, so they must arrive.
                self._link.close()
                continue
            except LinkLost as lost:
                log.warning("Lost the machine manager: %s", lost)
            except CcsError as error:
                if self._is_worth_logging(error):
                    log.error("%s", error)
                self._fail(error)
            except Exception as error:
                if self._is_worth_logging(error):
                    log.exception("The cycle failed.")
                self._fail(CcsError("The planner hit a fault in ccs. Its log has the details."))
            self._link.close()
            time.sleep(_PAUSE_SECONDS)

    def _recover(self) -> None:
        self._busy_since = None
        self._store = store = Writer(self._database)
        island = self._island
        self._news.clear()  # The machine manager will say again what is still true.
        self._publisher.start_over()
        self._engine = engine = Engine(
            island,
            load_policy(island.planning.policy, island.planning.policy_options),
            self._link.verify,
            requests=map(unfinished_request_from_row, store.requests(states=UNFINISHED)),
            next_id=store.next_id(),
            nodes=store.nodes(island),
        )
        if engine.counts_usage:
            for user, cpu_seconds, at in store.usage(int(time.time()) - _USAGE_SECONDS):
                engine.charge(user, cpu_seconds, at)
        if engine.learns:
            engine.learn(run for *_, run in latest_runs(store))
        schedule = engine.whole_schedule()
        booked = [engine.plan.requests[booking.id] for booking in schedule.bookings]
        self._link.commit(schedule, orders_for(engine.standing_orders(), store), island)
        self._link.verify(Schedule())  # Returns once the machine manager is there.
        self._collect(0)

        # Jobs will have ended while the island was down, and a repair that knows it breaks less.
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        ended = (r for r in booked if r.started and r.slot and r.slot.end < time.time())
        overdue = {request.id for request in ended if not request.is_reservation}
        while overdue - {event.id for event in self._news if isinstance(event, Finished)}:
            if not self._collect(max(deadline - time.monotonic(), 0)):
                break

    def _wait(self) -> None:
        """Until there is a reason for a cycle. Meanwhile, plan the tail."""
        engine = self._engine
        pause = _MOST_QUIET_SECONDS if self._is_flooded else self._quiet_seconds
        longer = min(2 * pause, _MOST_QUIET_SECONDS)
        while not self._unanswered:
            due_in = math.inf if engine.wake_at is None else engine.wake_at - time.time()
            timeout = max(min(due_in, pause if engine.tail else _LONGEST_SLEEP_SECONDS), 0)
            if self._collect(timeout) or due_in <= 0:
                return
            if engine.tail:
                self._commit(engine.extend_tail(_TAIL_SLICE))
                self._publish()
                pause, self._quiet_seconds = 0, longer if engine.tail else _QUIET_SECONDS

    def _collect(self, timeout: float) -> bool:
        """Take all mail that has arrived, and say whether there was any."""
        self._busy_since = None
        mail = []
        with suppress(Empty):
            mail.append(self._inbox.get(timeout=timeout))
            while True:
                mail.append(self._inbox.get_nowait())
        self._busy_since = time.monotonic()
        is_lost, island = False, self._island
        for item in mail:
            if isinstance(item, Caller):
                self._publisher.attach(item)
            elif isinstance(item, list):
                self._unanswered |= dict.fromkeys(item)
            elif isinstance(item, Island):
                self._island = item
            elif item.link is self._link:
                self._news += events_from(item.news) if item.news else ()
                is_lost |= item.news is None
                if item.news and item.news.nodes_down:
                    self._link.losses.popleft()
        if is_lost:
            raise self._link.lost()
        if self._island is not island:
            raise _Outdated
        return bool(mail)

    def _cycle(self) -> None:
        engine, began = self._engine, time.monotonic()
        events, questions = self._sort_calls()
        news, self._news = self._news, []
        self._is_flooded = len(news) >= _FLOOD_OF_NEWS
        decisions = engine.cycle([*news, *events.values()], int(time.time()))
        if decisions.mapping.bookings and self._link.losses:
            raise _Outdated  # Nothing may be confirmed on a node that has gone down meanwhile.
        answers = dict(zip(events, decisions.answers[len(news) :], strict=True))
        submitted = [
            calls.submission(asked.call, id)
            for asked, id in answers.items()
            if asked.call.HasField("submit") and isinstance(id, int)
        ]
        self._commit(decisions, submitted, began)

        refused = {asked: error for asked, error in answers.items() if isinstance(error, CcsError)}
        for asked, answer in answers.items():
            if not isinstance(answer, CcsError):
                self._answer(asked, Reply(id=answer or 0))
        for asked, error in refused.items():  # Last: a fault here must not undo those answers.
            self._answer(asked, calls.error_reply(engine.with_offers(events[asked], error)))
        for asked in questions:
            self._finish_tail()
            self._answer(asked, calls.reply_to_question(asked.call, engine, self._store))
        if engine.tail <= _TAIL_SLICE or time.monotonic() > self._tail_due:
            self._finish_tail()
        self._publish()

    def _sort_calls(self) -> tuple[dict[Asked, Event], list[Asked]]:
        """Into events and questions. A submit whose key is known is answered here."""
        events, questions, keys = {}, [], set()
        known = calls.known_keys((asked.call for asked in self._unanswered), self._store)
        for asked in list(self._unanswered):
            user, key = asked.call.user, asked.call.submit.idempotency_key
            if (user, key) in keys:
                continue  # The next cycle knows what became of its twin.
            if id := known.get((user, key)):
                self._answer(asked, Reply(id=id, repeated=True))
            elif event := calls.event_for(asked.call, self._store):
                events[asked] = event
                keys |= {(user, key)} if key else set()
            else:
                questions.append(asked)
        return events, questions

    def _commit(
        self, decisions: Decisions, submitted: Sequence[Submission] = (), began: float | None = None
    ) -> None:
        self._store.commit(decisions, submitted, self._engine.next_id, self._engine.now)
        orders = orders_for(decisions, self._store)
        if decisions.mapping or orders.ListFields():
            self._link.commit(decisions.mapping, orders)
        self._publisher.note(decisions)
        self._on_commit(decisions, began and time.monotonic() - began)

    def _finish_tail(self) -> None:
        if self._engine.tail:
            began = time.monotonic()
            self._commit(self._engine.extend_tail())
            self._tail_seconds = time.monotonic() - began

    def _publish(self) -> None:
        self._publisher.flush(self._engine.plan.waiting)
        # However deep the backlog, its tail gets no more than a fifth of a busy planner's time.
        due = time.monotonic() + max(_STALE_SECONDS, 4 * self._tail_seconds)
        self._tail_due = min(due, self._tail_due) if self._engine.tail else math.inf

    def _answer(self, asked: Asked, reply: Reply) -> None:
        del self._unanswered[asked]
        self._publisher.reply(asked, reply)

    def _is_worth_logging(self, error: Exception) -> bool:
        """An outage fails each try alike, and would push its own beginning out of the log."""
        (last, at), now = self._last_logged, time.monotonic()
        if repr(error) == last and now < at + _REMINDER_SECONDS:
            return False
        self._last_logged = repr(error), now
        return True

    def _fail(self, error: CcsError) -> None:
        with suppress(LinkLost, _Outdated):
            self._collect(0)  # If recovery itself fails, nothing else reads the mail.
        for asked in list(self._unanswered):
            self._answer(asked, calls.error_reply(error))
        self._publisher.start_over()
        self._publisher.flush(())
