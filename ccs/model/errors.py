"""Errors say whose fault it is. Each message names the cause and, if there is one, the way out."""

from collections.abc import Iterable

from ccs.model.slot import Offer


class CcsError(Exception):
    """The base of every error that ccs raises on purpose."""


class InvalidInput(CcsError, ValueError):
    """The input makes no sense, on any island."""


class NotFound(InvalidInput):
    """The island knows no request of that id."""


class Refused(CcsError):
    """The island understood and said no. `offers` are the nearest things that it would accept."""

    def __init__(self, message: str, offers: Iterable[Offer] = ()) -> None:
        super().__init__(message)
        self.offers = tuple(offers)


class DoesNotFit(Refused):
    """Refused for its size or its time, so that something near it may be accepted."""


class Denied(Refused):
    """The caller may not do this."""


class Unauthenticated(Denied):
    """The island does not know who is calling."""


class Unreachable(CcsError):
    """The island did not answer."""


class Busy(Unreachable):
    """The caller has too much under way. Nothing was done, so the call can be made again."""
