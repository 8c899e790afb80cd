"""The one thread that owns the engine: take events, replan, commit, and only then act and answer.

Every failure, be it a lost machine manager, a full disk or a bug, has one remedy: discard the
engine and rebuild it from the store, as at start-up. A new config is loaded in the same way,
and so is a change to the tree of accounts.

Only a cancel is acknowledged although its commit has failed. It is kept among the deferred cancels,
which each recovery applies before anything else.

Long work goes in slices. Between them only a promised start or a cancel begins a new cycle, and
all other events wait, so that the work ends.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty

from ccs.config.policy_loader import load_policy
from ccs.engine import Engine
from ccs.engine.events import Answer, AttemptId, Cancel, Decisions, Event, Finished, Submit
from ccs.engine.offers import Interrupted
from ccs.managers.planning import calls
from ccs.managers.planning.inbox import Caller, FromAccess, FromMachine, InboxServer
from ccs.managers.planning.large_calls import best_moment
from ccs.managers.planning.machine_link import LinkLost, MachineLink
from ccs.managers.planning.orders import events_from, orders_for
from ccs.managers.planning.publisher import Publisher
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.model.schedule import Schedule
from ccs.model.time import DAY
from ccs.rpc.internal.planning_pb2 import Reply
from ccs.store.database import Database
from ccs.store.deferred_cancels import DeferredCancels
from ccs.store.errors import Unwritable
from ccs.store.finished_runs import latest_runs
from ccs.store.reader import UNFINISHED
from ccs.store.rows import unfinished_request_from_row
from ccs.store.survivors import survivors
from ccs.store.writer import Submission, Writer

log = logging.getLogger(__name__)

_TAIL_SLICE, _LONG_SLICE = 250, 5_000
_QUIET_SECONDS, _MOST_QUIET_SECONDS = 0.02, 0.3
"""The pause before the tail is planned, since a new event would undo that work. It can grow."""
_FLOOD_OF_NEWS = 4
"""After a cycle with this many reports, more are likely, so the tail takes the longest pause."""
_STALE_SECONDS = 1.0
"""After this long, the whole tail is planned, however many events wait."""
_START_SECONDS = 0.01
"""How long a start waits for the rest of its cycle, which saves a commit."""
_CANCEL_SECONDS = 0.25
"""How long a cancel waits at first for work that it would undo."""
_LONGEST_SLEEP_SECONDS = 5.0
"""Sleep does not count the time that a laptop is suspended, so the loop wakes this often."""
_CATCH_UP_SECONDS = 5.0
_PAUSE_SECONDS = 0.25
_REMINDER_SECONDS = 60
_USAGE_SECONDS = 90 * DAY
"""How far back a policy is told of usage at recovery."""
_TOO_BUSY = "The search for offers had to make way for promised starts twice. Ask again."


class _Outdated(Exception):
    """The config, the accounts or the nodes have changed. Calls wait for a new engine."""


class PlanningLoop:
    _engine: Engine
    _link: MachineLink
    _store: Writer

    def __init__(
        self,
        island: Island,
        database: Database,
        cancels: DeferredCancels,
        machine_address: str,
        inbox_server: InboxServer,
        on_commit: Callable[[Decisions, float | None], None],
        with_accounts: Callable[[Island], Island] = lambda island: island,
    ) -> None:
        """`with_accounts` adds the accounts to a config, as they are when it is called."""
        self._island = self._planned_island = island
        self._with_accounts = with_accounts
        self._database = database
        self._cancels = cancels
        self._machine_address = machine_address
        self._inbox_server, self._inbox = inbox_server, inbox_server.inbox
        self._cancels_seen, self._patience = 0, _CANCEL_SECONDS
        self._on_commit = on_commit
        self._publisher = Publisher()
        self._unanswered: dict[FromAccess, float] = {}
        """Calls in order of arrival, each with the time to which it is put off, or else 0.

        They have changed nothing yet, so they survive a lost link.
        """
        self._decided: dict[FromAccess, tuple[Event, Answer]] = {}
        """Calls that are committed or refused. Their replies wait for slots or for offers."""
        self._was_interrupted: FromAccess | None = None
        self._news: list[Event] = []
        self._tail_due = math.inf
        self._tail_seconds = self._slice_began = 0.0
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
                self._machine_address, lambda link, news: self._inbox.put(FromMachine(link, news))
            )
            try:
                self._recover()
                while True:
                    self._cycle()
                    self._wait()
            except _Outdated:
                # Signals are not resent, so wait until they have arrived.
                with suppress(LinkLost):
                    self._link.verify(Schedule())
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
        self._planned_island = island = self._with_accounts(self._island)
        # Drop the old news. The machine manager will repeat whatever is still true.
        self._news = [Cancel(id, by, deferred=True) for id, by in self._cancels.pending.items()]
        self._publisher.start_over()
        self._engine = engine = Engine(
            island,
            load_policy(island.planning.policy, island.planning.policy_options),
            self._link.verify,
            requests=map(unfinished_request_from_row, store.requests(states=UNFINISHED)),
            next_id=store.next_id(),
            nodes=store.nodes(island),
            survivors=survivors(store, int(time.time()), island.planning.overhead),
            must_pause=self._must_pause,
        )
        if engine.counts_usage:
            for charge in store.usage(int(time.time()) - _USAGE_SECONDS):
                engine.charge(charge)
        if engine.learns:
            engine.learn(run for *_, run in latest_runs(store))
        schedule = engine.whole_schedule()
        booked = [engine.plan.requests[booking.id] for booking in schedule.bookings]
        orders = orders_for(self._standing_orders(), store, island.operations.idle_gpus)
        self._link.commit(schedule, orders, self._island)
        self._link.verify(Schedule())  # Returns once the machine manager is there.
        self._collect(0)

        # Wait to hear of jobs that ended while the island was down, so fewer promises break.
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        ended = (r for r in booked if r.started and r.slot and r.slot.end < time.time())
        overdue = {request.id for request in ended if not request.is_reservation}
        while overdue - {event.id for event in self._news if isinstance(event, Finished)}:
            if not self._collect(max(deadline - time.monotonic(), 0)):
                break

    def _standing_orders(self) -> Decisions:
        """Return the orders to resend. Cancelled jobs stop now, as the next cycle may fail."""
        orders = self._engine.standing_orders()
        for job, *_ in orders.starts:
            if self._cancels.pending.keys() & {job.id, job.array_id, job.terms.inside}:
                orders.stops.append(AttemptId(job.id, job.attempt))
        return orders

    def _wait(self) -> None:
        """Wait until there is a reason for a cycle, and plan the tail meanwhile."""
        engine = self._engine
        due = min(self._unanswered.values(), default=math.inf)
        if not due or self._decided or engine.is_paused:
            self._collect(0)
            return
        pause = _MOST_QUIET_SECONDS if self._is_flooded else self._quiet_seconds
        longer = min(2 * pause, _MOST_QUIET_SECONDS)
        while True:
            due_in = min(due, engine.wake_at or math.inf) - time.time()
            timeout = max(min(due_in, pause if engine.tail else _LONGEST_SLEEP_SECONDS), 0)
            if self._collect(timeout) or due_in <= 0:
                return
            if engine.tail:
                self._commit(engine.extend_tail(_TAIL_SLICE))
                self._publish()
                pause, self._quiet_seconds = 0, longer if engine.tail else _QUIET_SECONDS

    def _must_pause(self, has_starts: bool) -> bool:
        is_long = time.monotonic() > self._slice_began + _START_SECONDS
        return (has_starts and is_long) or self._is_urgent()

    def _is_urgent(self) -> bool:
        if self._inbox_server.cancels > self._cancels_seen and self.busy_seconds > self._patience:
            return True
        # A start that the last cycle could not make waits for news, or for the next second.
        now, engine = int(time.time()), self._engine
        has_changed = now > engine.now or not self._inbox.empty()
        return bool(self._link.losses) or (now >= engine.first_promise and has_changed)

    def _collect(self, timeout: float) -> bool:
        """Take everything from the inbox, and tell whether there was anything."""
        self._busy_since = None
        mail = []
        with suppress(Empty):
            mail.append(self._inbox.get(timeout=timeout))
            self._cancels_seen = self._inbox_server.cancels
            while True:
                mail.append(self._inbox.get_nowait())
        self._busy_since = self._slice_began = time.monotonic()
        is_lost, doubts_accounts, island = False, False, self._island
        for item in mail:
            if isinstance(item, Caller):
                self._publisher.attach(item)
                doubts_accounts = True  # The last access manager may have died before it told.
            elif isinstance(item, list):
                self._unanswered |= dict.fromkeys(item, 0)
                doubts_accounts |= any(it.call.HasField("accounts_changed") for it in item)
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
        if doubts_accounts and self._with_accounts(island) != self._planned_island:
            raise _Outdated
        return bool(mail)

    def _cycle(self) -> None:
        engine, began = self._engine, time.monotonic()
        events, questions = self._sort_calls()
        news, self._news = self._news, []
        self._is_flooded = len(news) >= _FLOOD_OF_NEWS
        decisions = engine.cycle([*news, *events.values()], int(time.time()))
        answers = dict(zip(events, decisions.answers[len(news) :], strict=True))
        submitted = [
            calls.submission(asked.call, id)
            for asked, id in answers.items()
            if asked.call.HasField("submit") and isinstance(id, int)
        ]
        self._commit(decisions, submitted, began)
        self._cancels.clear()

        for asked, answer in answers.items():
            del self._unanswered[asked]
            self._decided[asked] = events[asked], answer
        try:
            self._reply(questions)
            self._patience = _CANCEL_SECONDS
        except Interrupted:  # A cancel restarts the work, so a flood of them must not prevail.
            self._patience *= 1.5 if self.busy_seconds > self._patience else 1
        self._publish()

    def _reply(self, questions: list[FromAccess]) -> None:
        """Answer each call as soon as the plan has got far enough for it."""
        engine = self._engine
        for asked, (event, answer) in list(self._decided.items()):
            if isinstance(event, Cancel) and not isinstance(answer, CcsError):
                self._answer(asked, Reply(id=event.id))
        if engine.is_paused:
            self._publish()
            self._go_on_while(lambda: engine.is_paused)
        for asked, (event, answer) in list(self._decided.items()):
            if not isinstance(answer, CcsError):
                self._answer(asked, calls.reply_to_event(event, answer or 0, engine))
        for asked, (event, error) in list(self._decided.items()):
            assert isinstance(error, CcsError)  # Refusals go last, as making offers can fail.
            with suppress(Interrupted):
                error = engine.with_offers(event, error)
            self._answer(asked, calls.error_reply(error))
        for asked in questions:
            if not asked.call.HasField("fair_use"):  # Web pages keep asking, and it needs no slots.
                self._finish_tail()
            try:
                self._answer(asked, calls.reply_to_question(asked.call, engine, self._store))
            except Interrupted:
                if self._was_interrupted is asked:  # Each try begins anew, so it may never end.
                    self._answer(asked, calls.error_reply(CcsError(_TOO_BUSY)))
                self._was_interrupted = asked
                raise
        if engine.tail <= _TAIL_SLICE or time.monotonic() > self._tail_due:
            self._finish_tail()

    def _go_on_while(self, is_unfinished: Callable[[], object]) -> None:
        """Plan in slices, of which at least one is done however urgent the next cycle is."""
        while is_unfinished():
            self._commit(self._engine.extend_tail(_LONG_SLICE))
            if is_unfinished():
                self._publish()
                if self._is_urgent():
                    raise Interrupted

    def _sort_calls(self) -> tuple[dict[FromAccess, Event], list[FromAccess]]:
        """Split the calls into events and questions, and answer repeated submits at once."""
        events, questions, keys, now = {}, [], set(), time.time()
        known = calls.known_keys((asked.call for asked in self._unanswered), self._store)
        for asked, due in list(self._unanswered.items()):
            user, key = asked.call.user, asked.call.submit.idempotency_key
            if due > now:
                continue
            if (user, key) in keys:
                continue  # The next cycle will know what became of the first submit with this key.
            if id := known.get((user, key)):
                self._answer(asked, Reply(id=id, repeated=True))
            elif event := calls.event_for(asked.call, self._store):
                events[asked] = event
                keys |= {(user, key)} if key else set()
            else:
                questions.append(asked)
        self._put_off_arrays(events, now)
        return events, questions

    def _put_off_arrays(self, events: dict[FromAccess, Event], now: float) -> None:
        """Take out the new arrays if they would delay a promised start. Each waits only once."""
        submits = ((asked, it) for asked, it in events.items() if isinstance(it, Submit))
        sizes = {asked: len(it.array.indices) for asked, it in submits if it.array}
        if (moment := best_moment(self._engine.plan, sum(sizes.values()), now)) > now:
            for asked in (it for it in sizes if not self._unanswered[it]):
                self._unanswered[asked] = moment
                del events[asked]

    def _commit(
        self, decisions: Decisions, submitted: Sequence[Submission] = (), began: float | None = None
    ) -> None:
        if decisions.mapping.bookings and self._link.losses:
            raise _Outdated  # Nothing may be confirmed on a node that has gone down meanwhile.
        self._store.commit(decisions, submitted, self._engine.next_id, self._engine.now)
        orders = orders_for(decisions, self._store, self._island.operations.idle_gpus)
        if decisions.mapping or orders.ListFields():
            self._link.commit(decisions.mapping, orders)
        self._publisher.note(decisions)
        self._on_commit(decisions, began and time.monotonic() - began)
        self._slice_began = time.monotonic()

    def _finish_tail(self) -> None:
        if self._engine.tail:
            began = time.monotonic()
            self._go_on_while(lambda: self._engine.tail)
            self._tail_seconds = time.monotonic() - began

    def _publish(self) -> None:
        self._publisher.flush(self._engine.plan.waiting)
        # However deep the backlog, its tail gets no more than a fifth of a busy planner's time.
        due = time.monotonic() + max(_STALE_SECONDS, 4 * self._tail_seconds)
        self._tail_due = min(due, self._tail_due) if self._engine.tail else math.inf

    def _answer(self, asked: FromAccess, reply: Reply) -> None:
        self._unanswered.pop(asked, None)
        self._decided.pop(asked, None)
        self._publisher.reply(asked, reply)

    def _is_worth_logging(self, error: Exception) -> bool:
        """Suppress repeats of an error, which would push an outage's start out of the log."""
        (last, at), now = self._last_logged, time.monotonic()
        if repr(error) == last and now < at + _REMINDER_SECONDS:
            return False
        self._last_logged = repr(error), now
        return True

    def _fail(self, error: CcsError) -> None:
        with suppress(LinkLost, _Outdated):
            self._collect(0)  # If recovery itself fails, nothing else reads the inbox.
        if isinstance(error, Unwritable):
            self._defer_cancels()
        for asked in list(self._unanswered):
            self._answer(asked, calls.error_reply(error))
        for asked, (_, answer) in list(self._decided.items()):
            if isinstance(answer, CcsError):
                self._answer(asked, calls.error_reply(answer))
            else:
                self._answer(asked, Reply(id=answer or 0))
        self._publisher.start_over()
        self._publisher.flush((), self._cancels.pending)

    def _defer_cancels(self) -> None:
        ids = {
            it: it.call.cancel.target.id for it in self._unanswered if it.call.HasField("cancel")
        }
        if ids and self._cancels.add({id: asked.call.user for asked, id in ids.items()}):
            for asked, id in ids.items():
                self._answer(asked, Reply(id=id))
