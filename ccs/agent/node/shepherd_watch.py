"""Tells the agent when an attempt has no shepherd any more."""

import asyncio
import os
import resource
import select
from collections.abc import Callable

from ccs.agent.spool import AttemptDirectory

_SPARE_DESCRIPTORS = 128
_LOOK_AGAIN_SECONDS = 0.5


class ShepherdWatch:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
        self._watched: dict[int, Callable[[], object]] = {}
        self._poll = select.epoll()  # One epoll is far cheaper than a loop reader for each job.
        self._loop.add_reader(self._poll, self._hear)

    def watch(self, directory: AttemptDirectory, then: Callable[[], object]) -> None:
        """Call `then` once when the shepherd is gone, and never before this call returns."""
        if (control := directory.open_control()) is None:
            self._loop.call_soon(then)
        elif len(self._watched) >= self._room:  # More jobs than `ulimit -n` lets us watch.
            os.close(control)
            self._loop.call_later(_LOOK_AGAIN_SECONDS, self.watch, directory, then)
        else:
            self._watched[control] = then
            self._poll.register(control, select.EPOLLERR)

    def _hear(self) -> None:
        for control, _ in self._poll.poll(0):
            self._poll.unregister(control)
            os.close(control)
            self._watched.pop(control)()
