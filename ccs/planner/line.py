"""Requests in the order of their age."""

from collections.abc import Iterator

from ccs.model.request import Request


class Line:
    """Oldest first. Nearly all join at the end, so it sorts only after one that did not."""

    __slots__ = ("_is_sorted", "_last_id", "_requests")

    def __init__(self) -> None:
        self._requests: dict[int, Request] = {}
        self._last_id = 0
        self._is_sorted = True

    def __len__(self) -> int:
        return len(self._requests)

    def __contains__(self, request: Request) -> bool:
        return self._requests.get(request.id) is request

    def __iter__(self) -> Iterator[Request]:
        if not self._is_sorted:
            self._requests = {id: self._requests[id] for id in sorted(self._requests)}
            self._is_sorted = True
        return iter(self._requests.values())

    def add(self, request: Request) -> None:
        self._requests[request.id] = request
        if request.id < self._last_id:
            self._is_sorted = False
        else:
            self._last_id = request.id

    def remove(self, request: Request) -> None:
        del self._requests[request.id]
