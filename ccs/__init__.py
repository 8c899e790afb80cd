"""ccs, a planning-based resource manager for compute clusters.

The names in `__all__` are the public Python API; everything else is private. They load on first
use, so that importing a part of ccs never loads gRPC.
"""

import importlib
from typing import TYPE_CHECKING

from ccs import entry as _entry
from ccs import kernel as _kernel

_entry.resolve_fixed_names()
_kernel.prefer_compiled()

if TYPE_CHECKING:
    from ccs.client import tasks as _tasks
    from ccs.client.access import AuditEntry as AuditEntry
    from ccs.client.access import Identity as Identity
    from ccs.client.access import Token as Token
    from ccs.client.accounting import Total as Total
    from ccs.client.accounting import Usage as Usage
    from ccs.client.accounts import Account as Account
    from ccs.client.accounts import AccountsSet as AccountsSet
    from ccs.client.accounts import Budget as Budget
    from ccs.client.accounts import ServiceClass as ServiceClass
    from ccs.client.accounts import Shares as Shares
    from ccs.client.accounts import Standing as Standing
    from ccs.client.aio import AsyncClient as AsyncClient
    from ccs.client.calls.batches import Submission as Submission
    from ccs.client.campaigns.results import Campaign as Campaign
    from ccs.client.campaigns.results import CampaignState as CampaignState
    from ccs.client.campaigns.results import Task as Task
    from ccs.client.campaigns.results import TaskState as TaskState
    from ccs.client.client import Client as Client
    from ccs.client.results import Agreement as Agreement
    from ccs.client.results import Bar as Bar
    from ccs.client.results import BarPart as BarPart
    from ccs.client.results import Denied as Denied
    from ccs.client.results import Event as Event
    from ccs.client.results import Explanation as Explanation
    from ccs.client.results import Firmness as Firmness
    from ccs.client.results import Island as Island
    from ccs.client.results import JobFailed as JobFailed
    from ccs.client.results import Loss as Loss
    from ccs.client.results import Node as Node
    from ccs.client.results import Offer as Offer
    from ccs.client.results import Partition as Partition
    from ccs.client.results import Plan as Plan
    from ccs.client.results import Range as Range
    from ccs.client.results import Receipt as Receipt
    from ccs.client.results import Record as Record
    from ccs.client.results import Refused as Refused
    from ccs.client.results import Story as Story
    from ccs.client.tasks import Seat as Seat
    from ccs.client.top import RunningJob as RunningJob
    from ccs.client.top import Sample as Sample
    from ccs.client.top import Top as Top
    from ccs.client.top import UseHistory as UseHistory
    from ccs.coallocation.async_islands import AsyncIslands as AsyncIslands
    from ccs.coallocation.groups import Group as Group
    from ccs.coallocation.groups import GroupState as GroupState
    from ccs.coallocation.groups import Part as Part
    from ccs.coallocation.groups import Placed as Placed
    from ccs.coallocation.islands import Islands as Islands
    from ccs.executors.futures import Executor as Executor
    from ccs.executors.futures import JobFuture as JobFuture
    from ccs.model.errors import CcsError as CcsError
    from ccs.model.errors import InvalidInput as InvalidInput
    from ccs.model.errors import NotFound as NotFound
    from ccs.model.errors import Unreachable as Unreachable
    from ccs.model.gpu import Gpu as Gpu
    from ccs.model.states import State as State
    from ccs.model.terms import Kind as Kind
    from ccs.planner.policies import Policy as Policy
    from ccs.planner.policies import Waiting as Waiting

    TaskExit = _tasks.Exit
    TaskOutput = _tasks.Output
    StepTask = _tasks.Task
    __version__: str

_SOURCES = {
    "client.access": "AuditEntry Identity Token",
    "client.accounting": "Total Usage",
    "client.accounts": "Account AccountsSet Budget ServiceClass Shares Standing",
    "client.aio": "AsyncClient",
    "client.calls.batches": "Submission",
    "client.campaigns.results": "Campaign CampaignState Task TaskState",
    "client.client": "Client",
    "client.results": "Agreement Bar BarPart Denied Event Explanation Firmness Island JobFailed "
    "Loss Node Offer Partition Plan Range Receipt Record Refused Story",
    "client.tasks": "Seat StepTask TaskExit TaskOutput",
    "client.top": "RunningJob Sample Top UseHistory",
    "coallocation.async_islands": "AsyncIslands",
    "coallocation.groups": "Group GroupState Part Placed",
    "coallocation.islands": "Islands",
    "executors.futures": "Executor JobFuture",
    "model.errors": "CcsError InvalidInput NotFound Unreachable",
    "model.gpu": "Gpu",
    "model.states": "State",
    "model.terms": "Kind",
    "planner.policies": "Policy Waiting",
}
_MODULE_OF = {name: module for module, names in _SOURCES.items() for name in names.split()}
_AT_HOME = {"StepTask": "Task", "TaskExit": "Exit", "TaskOutput": "Output"}  # Their names there.

if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __all__ = [*sorted(_MODULE_OF), "__version__"]

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("ccs-planner")
        if module := _MODULE_OF.get(name):
            return getattr(importlib.import_module(f"ccs.{module}"), _AT_HOME.get(name, name))
        raise AttributeError(f"module 'ccs' has no attribute {name!r}")
