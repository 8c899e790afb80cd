"""The schema of the config file, key by key. The manual explains the keys."""

import re
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from ccs.config.head import HeadTable
from ccs.config.operations import HistoryTable, HookTable, IdleGpusTable, MailTable, MetricsTable
from ccs.config.scripts import ScriptsTable
from ccs.config.values import Count, Duration, Grace, Hosts, Memory, Table, Word
from ccs.model.access import Access
from ccs.model.errors import InvalidInput
from ccs.model.limits import (
    MAX_COUNT,
    MAX_DURATION,
    MAX_NODE_CPUS,
    MAX_NODE_GPUS,
    MAX_NODE_RESOURCES,
)
from ccs.model.machine import AgentKind, Planning, Sharing, Topology
from ccs.model.notation import quoted, within_calendar

_DEFAULT = Planning()
MAX_PRIORITY = 1_000_000
_RESOURCE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_BUILT_IN = {"nodes": "names", "cpus": "cpus", "memory": "memory", "gpus": "gpus"}
"""The resources that ccs counts itself, and the keys that set them."""


def _count_or_all(value: object) -> int | None:
    if value == "all":
        return None
    if type(value) is not int or not 0 <= value <= MAX_COUNT:
        raise InvalidInput('Write a number of jobs, such as 16 or 0, or "all".')
    return value


def _instant(value: object) -> int:
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise InvalidInput("Write a time with its zone, without quotes: 2027-03-01T14:00:00Z.")
    return int(within_calendar(value).timestamp())


def _island_name(text: str) -> str:
    if not (0 < len(text) <= 100 and text.isprintable()):
        raise InvalidInput("Write from 1 to 100 characters, on one line.")
    return text


def _gpu_list(value: object) -> object:
    if type(value) is int and 0 <= value <= MAX_NODE_GPUS:
        return [{"count": value}] if value else []
    if not isinstance(value, list | dict):
        raise InvalidInput(
            f"Write a number up to {MAX_NODE_GPUS:,}, "
            'or a list such as [{model = "a100", memory = "80G", count = 4}].'
        )
    return value if isinstance(value, list) else [value]


class PlanningTable(Table, place="in [planning]"):
    policy: str = _DEFAULT.policy
    policy_options: dict[str, JsonValue] = Field(default_factory=dict)
    guaranteed_per_user: Annotated[int | None, BeforeValidator(_count_or_all)] = (
        _DEFAULT.guaranteed_per_user
    )
    max_guaranteed_per_user: Count = _DEFAULT.max_guaranteed_per_user
    kill_grace: Grace = _DEFAULT.kill_grace
    node_timeout: Duration = _DEFAULT.node_timeout
    until: Annotated[int | None, BeforeValidator(_instant)] = None


class PartitionTable(Table, place="in [[partitions]]"):
    name: Word
    sharing: Sharing = Field(default=Sharing.SHARED, strict=False)
    topology: Topology = Field(default=Topology.ANY, strict=False)
    default_time: Duration | None = None
    max_time: Duration = MAX_DURATION
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    nodes: Hosts | None = None
    users: list[Word] = Field(default_factory=list)
    accounts: list[Word] = Field(default_factory=list)
    cpus_per_gpu: int | None = Field(default=None, ge=1, le=MAX_NODE_CPUS)
    kept_cpus_per_gpu: int | None = Field(default=None, ge=0, le=MAX_NODE_CPUS)


class GpuTable(Table):
    model: Word | None = None
    memory: Memory | None = None
    count: int = Field(default=1, ge=1, le=MAX_NODE_GPUS)


def _few(gpus: list[GpuTable]) -> list[GpuTable]:
    if sum(gpu.count for gpu in gpus) > MAX_NODE_GPUS:
        raise InvalidInput(f"A node has at most {MAX_NODE_GPUS:,} GPUs.")
    return gpus


def _resources(table: object) -> object:
    if not isinstance(table, dict):
        raise InvalidInput("Write names and amounts, such as { scratch = 2000 }.")
    if len(table) > MAX_NODE_RESOURCES:
        raise InvalidInput(f"A node has at most {MAX_NODE_RESOURCES} resources.")
    for name, amount in table.items():
        if key := _BUILT_IN.get(name.lower()):
            raise InvalidInput(
                f'ccs counts {name} itself. Use the key "{key}" of [[nodes]], or another name.'
            )
        if not _RESOURCE_NAME.fullmatch(name):
            raise InvalidInput(
                f"A resource cannot be called {quoted(name)}. "
                "Begin with a letter, and use up to 64 letters, digits, dashes and underscores."
            )
        if type(amount) is not int or not 0 <= amount <= MAX_COUNT:
            raise InvalidInput(
                f"{name} must be a whole number from 0 to {MAX_COUNT:,}. "
                f"Choose a unit, such as GiB, and leave it out: {name} = 2000."
            )
    return {name: amount for name, amount in table.items() if amount}


class NodesTable(Table, place="in [[nodes]]"):
    names: Hosts
    partition: str | None = None
    cpus: int | None = Field(default=None, ge=1, le=MAX_NODE_CPUS)
    memory: Memory | None = None
    gpus: Annotated[list[GpuTable], BeforeValidator(_gpu_list), AfterValidator(_few)] | None = None
    resources: Annotated[dict[str, int], BeforeValidator(_resources)] = Field(default_factory=dict)
    features: list[Word] = Field(default_factory=list)
    switch: Word | None = None
    agent: AgentKind = Field(default=AgentKind.REMOTE, strict=False)


class LimitKeys(Table):
    max_nodes: Count | None = None
    max_cpus: Count | None = None
    max_gpus: Count | None = None
    max_running: Count | None = None
    max_nodes_per_job: Count | None = None
    max_cpus_per_job: Count | None = None
    max_gpus_per_job: Count | None = None
    max_time: Duration | None = None
    max_waiting: Count | None = None
    max_interactive: Count | None = None
    max_promised_cpu_hours: Count | None = None
    max_reservations: Count | None = None
    max_reservation_cpus: Count | None = None
    min_notice: Duration | None = None


class LimitTable(LimitKeys, place="in [[limits]]"):
    user: Word | None = None
    account: Word | None = None
    partition: Word | None = None
    qos: Word | None = None


class QosTable(LimitKeys, place="in [[qos]]"):
    name: Word
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    preemptible: bool = False
    users: list[Word] = Field(default_factory=list)
    accounts: list[Word] = Field(default_factory=list)


class QuotaTable(Table, place="in [[quotas]]"):
    account: Word
    partition: Word | None = None
    cpus: Count | None = None
    gpus: Count | None = None


class DeploymentTable(Table, place="in [[deployments]]"):
    name: Word
    setup: str = Field(min_length=1)
    setup_time: Duration
    restore: str | None = Field(default=None, min_length=1)
    restore_time: Duration | None = None


class IsolationTable(Table, place="in [isolation]"):
    cgroups: bool = True
    processes_per_cpu: int = Field(default=4096, ge=16, le=2**22)


class AccessTable(Table, place="in [access]"):
    administrators: list[Word] = Field(default_factory=list)
    operators: list[Word] = Field(default_factory=list)
    admin_hosts: Hosts | None = None
    require_account: bool = False

    def read(self) -> Access:
        return Access(
            administrators=frozenset(self.administrators),
            operators=frozenset(self.operators),
            admin_hosts=frozenset(self.admin_hosts or ()),
            require_account=self.require_account,
        )


class IslandTable(Table, place="at the top of the file, before the first [table]"):
    name: Annotated[str, AfterValidator(_island_name)] | None = None
    planning: PlanningTable = Field(default_factory=PlanningTable)
    partitions: list[PartitionTable] = Field(default_factory=list)
    nodes: list[NodesTable] = Field(default_factory=list)
    limits: list[LimitTable] = Field(default_factory=list)
    qos: list[QosTable] = Field(default_factory=list)
    quotas: list[QuotaTable] = Field(default_factory=list)
    licences: dict[Word, Count] = Field(default_factory=dict)
    deployments: list[DeploymentTable] = Field(default_factory=list)
    head: HeadTable = Field(default_factory=HeadTable)
    access: AccessTable = Field(default_factory=AccessTable)
    scripts: ScriptsTable = Field(default_factory=ScriptsTable)
    isolation: IsolationTable = Field(default_factory=IsolationTable)
    history: HistoryTable = Field(default_factory=HistoryTable)
    mail: MailTable | None = None
    hook: HookTable | None = None
    metrics: MetricsTable | None = None
    idle_gpus: IdleGpusTable | None = None
