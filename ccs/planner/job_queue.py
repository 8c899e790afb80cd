"""A queue of requests in order of age."""

from collections.abc import Iterator
from typing import Any

from ccs.model.request import Request
from ccs.model.time import FOREVER


class JobQueue:
    """Requests, oldest first. Most arrive in order, so sorting is done only when needed."""

    __slots__ = ("_is_sorted", "_last_id", "_requests", "promised_until")

    def __init__(self) -> None:
        self._requests: dict[int, Request] = {}
        self._last_id = 0
        self._is_sorted = True
        self.promised_until = -FOREVER
        """Until then, all of a user's jobs that are entitled to a promise have one."""

    def __len__(self) -> int:
        return len(self._requests)

    def __contains__(self, request: Any) -> bool:
        return self._requests.get(request.id) is request

    def __iter__(self) -> Iterator[Request]:
        if not self._is_sorted:
            self._requests = {id: self._requests[id] for id in sorted(self._requests)}
            self._is_sorted = True
        return iter(self._requests.values())

    def add(self, request: Request) -> None:
        self._requests[request.id], self.promised_until = request, -FOREVER
        if request.id < self._last_id:
            self._is_sorted = False
        else:
            self._last_id = request.id

    def remove(self, request: Request) -> None:
        del self._requests[request.id]
        self.promised_until = -FOREVER
