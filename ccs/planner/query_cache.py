"""Keeps each request's search, and counts the waiting requests by what they search for."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from ccs.model.request import Request
from ccs.model.time import FOREVER, Seconds
from ccs.planner.search_bounds import Search
from ccs.planner.slot_query import SlotQuery

if TYPE_CHECKING:
    from ccs.planner.slot_search import SlotSearch

T = TypeVar("T")

_MOST_UNUSED = 1_000


class QueryCache:
    def __init__(self) -> None:
        self.searches: dict[int, SlotSearch] = {}
        self.latest: SlotSearch | None = None
        """The last search whose query was made. The next element of its array can use that."""
        self.by_search: dict[Search, dict[int, Request]] = {}
        """The waiting requests that have no parent left, by what they search for."""
        self.shortest: dict[Search, Seconds] = {}
        """For each of those searches, a lower bound on the lengths."""
        self.uncounted: dict[int, Request] = {}
        """The waiting requests that may be missing from `by_search`."""
        self._counted: dict[int, Search] = {}
        self._shared: WeakValueDictionary[object, Any] = WeakValueDictionary()
        self._recent: deque[object] = deque(maxlen=_MOST_UNUSED)

    def shared(self, key: object, make: Callable[[], T]) -> T:
        """Return the one object for this key. The latest outlast their use: users repeat things."""
        found: T | None = self._shared.get(key)
        if found is None:
            self._recent.append(found := self._shared.setdefault(key, make()))
        return found

    def count(self, request: Request, query: SlotQuery) -> None:
        search = self._counted[request.id] = query.search
        self.by_search.setdefault(search, {})[request.id] = request
        self.shortest[search] = min(self.shortest.get(search, FOREVER), query.length)

    def forget(self, request: Request, is_waiting: bool) -> None:
        """Drop a request's search, so that it is made again."""
        id, self.latest = request.id, None
        self.searches.pop(id, None)
        if (search := self._counted.pop(id, None)) is not None:
            del self.by_search[search][id]
            if not self.by_search[search]:
                del self.by_search[search], self.shortest[search]
        if is_waiting:
            self.uncounted[id] = request
        else:
            self.uncounted.pop(id, None)
