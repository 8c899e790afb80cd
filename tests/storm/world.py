"""Simulated time, and processes that take turns on one thread. All chance comes from one seed."""

import asyncio
import heapq
import itertools
import random
import traceback
from collections import Counter, deque
from dataclasses import dataclass

NOON = 1_893_499_200
"""What the clocks show at first."""
_TICK = 0.001
"""No wait is shorter, or a loop that sleeps until an instant might never get there."""
_MOST_TURNS = 500_000


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        """The true time, which is also every monotonic clock."""
        self.current = None
        self.is_stormy = True
        self.story = []
        self.seen = Counter()
        """What this seed has got round to, so that a test can tell what never happens."""
        self.failure = None
        self.traps = {}
        """By step of the cycle: what happens when it is next reached."""
        self.ready = deque()
        self._timers = []
        self._numbers = itertools.count()

    def tell(self, who, text):
        if not self.failure:
            self.story.append((self.now, who, text))

    def fail(self, text):
        """Only the first failure counts. It is not raised, since ccs would catch it and recover."""
        self.tell("FAILURE", text)
        self.failure = self.failure or text

    def step(self, name):
        if spring := self.traps.pop(name, None):
            spring()

    def mishap(self, chance):
        return self.is_stormy and self.random.random() < chance

    def wall_clock(self):
        return self.current.host.offset + self.now

    def schedule(self, when, call):
        heapq.heappush(self._timers, (when, next(self._numbers), call))

    def run(self, task):
        """Until the task is done, or anything fails."""
        ended = []
        task.add_done_callback(ended.append)
        for _ in range(_MOST_TURNS):
            if ended or self.failure:
                return
            if self.ready:
                self._turn(self.ready.popleft())
                continue
            when, _, call = heapq.heappop(self._timers)
            if call.function and call.process.is_alive:
                self.now = max(self.now, when)
                self._turn(call)
        self.fail("Something spins without end.")

    def drain(self):
        while self.ready:
            self._turn(self.ready.popleft())
        asyncio._set_running_loop(None)

    def _turn(self, call):
        process = call.process
        if process.put_off is not None:
            process.put_off.append(call)
        elif call.function:
            if process is not self.current:
                self.current = process
                asyncio._set_running_loop(process)
            call.function(*call.arguments)


@dataclass(eq=False)
class Host:
    name: str
    offset: float = NOON
    """Of its wall clock from the true time."""
    is_cut_off: bool = False


@dataclass(slots=True)
class _Call:
    process: "Process"
    function: object
    arguments: tuple

    def cancel(self):
        self.function = None


class Process(asyncio.AbstractEventLoop):
    """To the code in it, this is asyncio's event loop."""

    def __init__(self, world, name, host):
        self.world, self.name, self.host = world, name, host
        self.is_alive = True
        self.put_off = None
        """Its turns while it is stopped."""
        self.at_death = {}
        """How to end each of its tasks, threads and streams."""

    def stop(self):
        self.put_off = self.put_off or []

    def resume(self):
        self.world.ready += self.put_off or ()
        self.put_off = None

    def kill(self):
        """Its code still unwinds, but can no longer send or write."""
        self.is_alive = False
        self.resume()
        while self.at_death:
            self.at_death.popitem()[1]()

    def report(self, error):
        """Of an exception that nothing has caught."""
        if self.is_alive:
            self.world.fail(f"{self.name} raised:\n{''.join(traceback.format_exception(error))}")

    def call_soon(self, function, *arguments, context=None):
        self.world.ready.append(call := _Call(self, function, arguments))
        return call

    call_soon_threadsafe = call_soon

    def call_at(self, when, function, *arguments, context=None):
        self.world.schedule(when, call := _Call(self, function, arguments))
        return call

    def call_later(self, delay, function, *arguments, context=None):
        return self.call_at(self.world.now + max(delay, _TICK), function, *arguments)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **_):
        task = asyncio.Task(coroutine, loop=self)
        task.add_done_callback(self._reap)
        self.at_death[task] = task.cancel
        if not self.is_alive:
            task.cancel()
        return task

    def time(self):
        return self.world.now

    def is_closed(self):
        return False

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """The garbage collector calls this, at a time that no seed decides."""

    def _reap(self, task):
        self.at_death.pop(task, None)
        if not task.cancelled() and task.exception():
            self.report(task.exception())
