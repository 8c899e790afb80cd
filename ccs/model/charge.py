"""The use of resources, as fair share is told of it."""

from typing import NamedTuple

from ccs.model.request import Request
from ccs.model.time import Instant


class Charge(NamedTuple):
    """What a user has held. Negative amounts take back what was charged in advance."""

    user: str
    cpu_seconds: int
    at: Instant
    account: str | None = None
    gpu_seconds: float = 0

    @classmethod
    def of(cls, request: Request, cpu_seconds: int, at: Instant) -> "Charge":
        """Charge these CPU seconds, and the request's GPUs for as long."""
        gpu_seconds = cpu_seconds * request.gpus / max(request.size.cpus, 1)
        return cls(request.user, cpu_seconds, at, request.terms.account, gpu_seconds)

    @classmethod
    def so_far(cls, request: Request) -> "Charge":
        """Return all that an unfinished request has been charged."""
        ahead = cls.of(request, request.current.prepaid, request.started or request.submitted)
        return ahead._replace(
            cpu_seconds=ahead.cpu_seconds + request.usage.cpu_seconds,
            gpu_seconds=ahead.gpu_seconds + request.usage.gpu_seconds,
        )
