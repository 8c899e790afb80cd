"""The wants of a plan's requests. Each is worked out when it is first needed, and then kept."""

from ccs.model.request import Request
from ccs.model.time import FOREVER, Instant, Seconds
from ccs.planner.booked import Booked
from ccs.planner.need import Need
from ccs.planner.want import Choice, Want

_MOST_UNUSED = 5_000


class Shape:
    """All there is to a plain job: it has no times, parents, limits or choices of its own."""

    __slots__ = ("length", "need")

    def __init__(self, need: Need, length: Seconds) -> None:
        self.need = need
        self.length = length

    def booked_at(self, start: Instant) -> Booked:
        """Its need has just found this start."""
        booked = Booked.__new__(Booked)  # Unlike a call of the class, this compiles to plain C.
        booked.start, booked.end = start, start + self.length
        booked.shares, booked.claims = self.need.shares, self.need.claims
        return booked


class Wants:
    def __init__(self) -> None:
        self.shared: dict[object, Want] = {}
        """Like requests have the same one."""
        self.shapes: dict[int, Shape] = {}
        self.shapeless: set[int] = set()
        """The other waiting requests, with those whose want is not worked out."""
        self.others: dict[Want, int] = {}
        """How many of these have each want."""
        self.shortest: dict[Need, Seconds] = {}
        """For each need among the shapes, a length that none of them is below."""
        self._counts: dict[Need, int] = {}
        self._wants: dict[int, Want] = {}
        self._known = 0

    def has_unknown(self) -> bool:
        """Whether the want of some waiting request is not worked out."""
        return len(self.shapeless) > self._known

    def share(self, key: object, want: Want) -> None:
        """It outlasts its requests for a while, since users repeat themselves."""
        if len(self.shared) > 2 * len(self._wants) + _MOST_UNUSED:
            used = set(self._wants.values())
            self.shared = {key: it for key, it in self.shared.items() if it in used}
        self.shared[key] = want

    def expect(self, id: int) -> None:
        """A request begins to wait."""
        self.forget(id)
        self.shapeless.add(id)

    def get(self, id: int) -> Want | None:
        return self._wants.get(id)

    def of_all_with(self, want: Want | None) -> list[int]:
        """The ids of the requests that have it."""
        return [id for id, other in self._wants.items() if other is want]

    def put(self, request: Request, want: Want) -> None:
        id = request.id
        self._wants[id] = want
        if id not in self.shapeless:
            return
        if not _is_plain(request, want):
            self.others[want] = self.others.get(want, 0) + 1
            self._known += 1
        else:
            need, length = want.need, want.length
            self.shapeless.remove(id)
            self.shapes[id] = Shape(need, length)
            self._counts[need] = self._counts.get(need, 0) + 1
            self.shortest[need] = min(self.shortest.get(need, FOREVER), length)

    def forget(self, id: int) -> None:
        """It has to be worked out again."""
        if (want := self._wants.pop(id, None)) is None:
            return
        if id in self.shapeless:
            self._known -= 1
            self.others[want] -= 1
            if not self.others[want]:
                del self.others[want]
        elif (shape := self.shapes.pop(id, None)) is not None:
            self.shapeless.add(id)
            self._counts[shape.need] -= 1
            if not self._counts[shape.need]:
                del self._counts[shape.need], self.shortest[shape.need]

    def remove(self, id: int) -> None:
        self.forget(id)
        self.shapeless.discard(id)

    def clear(self) -> None:
        for id in list(self._wants):
            self.forget(id)
        self.shared.clear()


def _is_plain(request: Request, want: Want) -> bool:
    terms = request.terms
    has_times = terms.not_before is not None or terms.deadline is not None or terms.tentative
    has_ties = terms.after or terms.after_any or terms.inside is not None or want.meters
    has_choices = isinstance(want, Choice) or terms.is_diffuse or terms.restartable
    return not (
        terms.is_reserved or request.progress.lapses or has_times or has_ties or has_choices
    )
