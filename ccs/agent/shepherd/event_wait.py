"""A shepherd's wait for events from its children, its control FIFO and its pipes."""

import math
import os
import select
import signal
from collections.abc import Iterable, Iterator


class EventWaiter:
    def __init__(self) -> None:
        self.pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self.pipe[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def wait(
        self, seconds: float, control: int, sources: Iterable[int] = (), sinks: Iterable[int] = ()
    ) -> tuple[list[list[str]], set[int]]:
        """Wait, and return the commands received, as words, and the descriptors that are ready."""
        poll, wakeup = select.poll(), self.pipe[0]
        for source in (control, wakeup, *sources):
            poll.register(source, select.POLLIN)
        for sink in sinks:
            poll.register(sink, select.POLLOUT)
        # Linux lets a wait run over by a thousandth of its length, so a long one stops short.
        seconds = min(seconds * 0.99, 3600) if seconds > 1 else max(seconds, 0)
        ready = {descriptor for descriptor, _ in poll.poll(math.ceil(seconds * 1000))}
        if wakeup in ready:
            os.read(wakeup, 4096)
        text = os.read(control, 2**20).decode() if control in ready else ""
        return [line.split() for line in text.splitlines()], ready


def reap() -> Iterator[tuple[int, int]]:
    """Each dead child's pid and status. Raises ChildProcessError if no child is left."""
    while (dead := os.waitpid(-1, os.WNOHANG))[0]:
        yield dead[0], os.waitstatus_to_exitcode(dead[1])
