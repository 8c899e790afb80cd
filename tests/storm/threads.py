"""Threads and their queues, as greenlets that run only when the world gives them a turn."""

from collections import deque
from queue import Empty

from greenlet import GreenletExit, getcurrent, greenlet


class Thread(greenlet):
    def __init__(self, process, target, **_):
        super().__init__()
        self.process = process
        self._target = target

    def start(self):
        self.process.at_death[self] = self.wake
        self.wake()

    def wake(self):
        return self.process.call_soon(self._resume)

    def wait(self, timeout=None):
        """Until it is woken, perhaps for no reason."""
        self.die_if_killed()
        timer = timeout is not None and self.process.call_later(timeout, self._resume)
        self.parent.switch()
        if timer:
            timer.cancel()
        self.die_if_killed()

    def die_if_killed(self):
        if not self.process.is_alive:
            raise GreenletExit

    def run(self):
        try:
            self.die_if_killed()
            self._target()
        except Exception as error:
            self.process.report(error)
        finally:
            self.process.at_death.pop(self, None)

    def _resume(self):
        if not self.dead:
            self.parent = getcurrent()
            self.switch()


def sleep(seconds):
    thread = getcurrent()
    until = thread.process.time() + seconds
    while (left := until - thread.process.time()) > 0:
        thread.wait(left)


class Queue:
    """Like `SimpleQueue`, with one reader."""

    def __init__(self):
        self._items = deque()
        self._reader = None

    def put(self, item):
        self._items.append(item)
        if reader := self._reader:
            self._reader = None
            reader.wake()

    def get(self, timeout=None):
        thread = getcurrent()
        until = None if timeout is None else thread.process.time() + timeout
        while not self._items:
            left = None if until is None else until - thread.process.time()
            if left is not None and left <= 0:
                self._reader = None
                raise Empty
            self._reader = thread
            thread.wait(left)
        return self._items.popleft()

    def get_nowait(self):
        return self.get(timeout=0)

    def empty(self):
        return not self._items
