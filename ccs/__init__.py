"""ccs, a planning-based resource manager for compute clusters.

The names in `__all__` are the public Python API; everything else is private. They load on first
use, so that importing a part of ccs never loads gRPC.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ccs.client.aio import AsyncClient
    from ccs.client.client import Client
    from ccs.client.executor import Executor, JobFuture
    from ccs.client.results import (
        Agreement,
        Bar,
        BarPart,
        Denied,
        Event,
        Explanation,
        Firmness,
        Island,
        JobFailed,
        Loss,
        Node,
        Offer,
        Partition,
        Plan,
        Range,
        Receipt,
        Record,
        Refused,
        Story,
        Total,
        Usage,
    )
    from ccs.model.errors import CcsError, InvalidInput, NotFound, Unreachable
    from ccs.model.states import State
    from ccs.model.terms import Kind

    __version__: str

__all__ = [
    "Agreement",
    "AsyncClient",
    "Bar",
    "BarPart",
    "CcsError",
    "Client",
    "Denied",
    "Event",
    "Executor",
    "Explanation",
    "Firmness",
    "InvalidInput",
    "Island",
    "JobFailed",
    "JobFuture",
    "Kind",
    "Loss",
    "Node",
    "NotFound",
    "Offer",
    "Partition",
    "Plan",
    "Range",
    "Receipt",
    "Record",
    "Refused",
    "State",
    "Story",
    "Total",
    "Unreachable",
    "Usage",
    "__version__",
]

_SOURCES = (
    "client.results",
    "model.errors",
    "client.client",
    "client.aio",
    "client.executor",
)  # The cheapest first.

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("ccs-planner")
        if name in __all__:
            for source in _SOURCES:
                if found := getattr(importlib.import_module(f"ccs.{source}"), name, None):
                    return found
        raise AttributeError(f"module 'ccs' has no attribute {name!r}")
