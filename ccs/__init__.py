"""ccs, a planning-based resource manager for compute clusters.

The names in `__all__` are the public Python API; everything else is private. They load on first
use, so that importing a part of ccs never loads gRPC.
"""

import importlib
from typing import TYPE_CHECKING

from ccs import kernel as _kernel

_kernel.prefer_compiled()

if TYPE_CHECKING:
    from ccs.client.access import Account, AuditEntry, Budget, Identity, Token
    from ccs.client.accounting import Total, Usage
    from ccs.client.aio import AsyncClient, AsyncIslands
    from ccs.client.calls.batches import Submission
    from ccs.client.campaigns.results import (
        Campaign,
        CampaignState,
        Task,
        TaskState,
    )
    from ccs.client.client import Client
    from ccs.client.executor import Executor, JobFuture
    from ccs.client.groups import Group, GroupState, Part, Placed
    from ccs.client.islands import Islands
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
    )
    from ccs.client.tasks import Exit as TaskExit
    from ccs.client.tasks import Output as TaskOutput
    from ccs.client.tasks import Seat
    from ccs.client.tasks import Task as StepTask
    from ccs.model.errors import CcsError, InvalidInput, NotFound, Unreachable
    from ccs.model.gpu import Gpu
    from ccs.model.states import State
    from ccs.model.terms import Kind
    from ccs.planner.policies import Policy, Waiting

    __version__: str

__all__ = [
    "Account",
    "Agreement",
    "AsyncClient",
    "AsyncIslands",
    "AuditEntry",
    "Bar",
    "BarPart",
    "Budget",
    "Campaign",
    "CampaignState",
    "CcsError",
    "Client",
    "Denied",
    "Event",
    "Executor",
    "Explanation",
    "Firmness",
    "Gpu",
    "Group",
    "GroupState",
    "Identity",
    "InvalidInput",
    "Island",
    "Islands",
    "JobFailed",
    "JobFuture",
    "Kind",
    "Loss",
    "Node",
    "NotFound",
    "Offer",
    "Part",
    "Partition",
    "Placed",
    "Plan",
    "Policy",
    "Range",
    "Receipt",
    "Record",
    "Refused",
    "Seat",
    "State",
    "StepTask",
    "Story",
    "Submission",
    "Task",
    "TaskExit",
    "TaskOutput",
    "TaskState",
    "Token",
    "Total",
    "Unreachable",
    "Usage",
    "Waiting",
    "__version__",
]

_SOURCES = {  # Of the names that are not in client.results.
    "client.access": ("Account", "AuditEntry", "Budget", "Identity", "Token"),
    "client.accounting": ("Total", "Usage"),
    "client.aio": ("AsyncClient", "AsyncIslands"),
    "client.calls.batches": ("Submission",),
    "client.campaigns.results": ("Campaign", "CampaignState", "Task", "TaskState"),
    "client.client": ("Client",),
    "client.executor": ("Executor", "JobFuture"),
    "client.groups": ("Group", "GroupState", "Part", "Placed"),
    "client.islands": ("Islands",),
    "client.tasks": ("Seat", "StepTask", "TaskExit", "TaskOutput"),
    "model.errors": ("CcsError", "InvalidInput", "NotFound", "Unreachable"),
    "planner.policies": ("Policy", "Waiting"),
}
_AT_HOME = {"StepTask": "Task", "TaskExit": "Exit", "TaskOutput": "Output"}  # Their names there.

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("ccs-planner")
        if name in __all__:
            source = next((it for it in _SOURCES if name in _SOURCES[it]), "client.results")
            return getattr(importlib.import_module(f"ccs.{source}"), _AT_HOME.get(name, name))
        raise AttributeError(f"module 'ccs' has no attribute {name!r}")
