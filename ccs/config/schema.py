"""The keys of the config file, each checked by itself. docs/configuration.md explains them."""

import difflib
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, JsonValue, model_validator

from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts
from ccs.model.limits import MAX_COUNT, MAX_DURATION, MAX_MEMORY_MIB
from ccs.model.machine import AgentKind, Planning, Sharing, Topology
from ccs.model.notation import format_duration, format_size, listing, parse_duration, parse_size
from ccs.model.time import HOUR

_DEFAULT = Planning()
_MAX_CPUS = 65_536
_MAX_GPUS = 1_024
_MAX_PRIORITY = 1_000_000


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := difflib.get_close_matches(word.lower(), choices, 1):
        return f'Did you mean "{close[0]}"?'
    return f"The choices are {listing(choices, 12)}."


def _quantity(
    parse: Callable[[str], int], show: Callable[[int], str], least: int, most: int
) -> Any:
    def read(value: object) -> int:
        number = 0 if str(value) == "0" else parse(str(value))
        if not least <= number <= most:
            raise InvalidInput(f"It must be from {show(least)} to {show(most)}.")
        return number

    return BeforeValidator(read)


def _word(text: str) -> str:
    if not text or not text.isprintable() or set(text) & set(" ,:"):
        raise InvalidInput(f"{text!r} must be one word, without spaces, commas or colons.")
    return text


def _hosts(value: object) -> list[str]:
    patterns = value if isinstance(value, list) else [value]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidInput('Write the names in quotes, such as "n[1-4]".')
    names = expand_hosts(",".join(map(str, patterns)))
    for name in names:
        if name[0] in ".-" or name == "emulated" or len(name) > 100:
            raise InvalidInput(f"A node cannot be called {name[:100]!r}. Choose another name.")
    return names


def _count_or_all(value: object) -> int | None:
    if value == "all":
        return None
    if type(value) is not int or value < 0:
        raise InvalidInput('Write a number of jobs, such as 16 or 0, or "all".')
    return value


def _gpu_list(value: object) -> object:
    if type(value) is int and 0 <= value <= _MAX_GPUS:
        return [{"count": value}] if value else []
    if not isinstance(value, list | dict):
        raise InvalidInput(
            f"Write a number up to {_MAX_GPUS:,}, "
            'or a list such as [{model = "a100", memory = "80G", count = 4}].'
        )
    return value if isinstance(value, list) else [value]


Word = Annotated[str, AfterValidator(_word)]
Duration = Annotated[int, _quantity(parse_duration, format_duration, 1, MAX_DURATION)]
Grace = Annotated[int, _quantity(parse_duration, format_duration, 0, HOUR)]
Hosts = Annotated[list[str], BeforeValidator(_hosts)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Memory = Annotated[int, _quantity(parse_size, format_size, 1, MAX_MEMORY_MIB)]


class Table(BaseModel, strict=True):
    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, table: object) -> object:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                homes = [place for kind, place in _PLACES.items() if key in kind.model_fields]
                hint = f"It belongs {homes[0]}." if homes else suggestion(key, cls.model_fields)
                raise InvalidInput(f'There is no key "{key}" here. {hint}')
        return table


class PlanningTable(Table):
    policy: str = _DEFAULT.policy
    policy_options: dict[str, JsonValue] = Field(default_factory=dict)
    guaranteed_per_user: Annotated[int | None, BeforeValidator(_count_or_all)] = (
        _DEFAULT.guaranteed_per_user
    )
    max_guaranteed_per_user: int = Field(default=_DEFAULT.max_guaranteed_per_user, ge=0)
    kill_grace: Grace = _DEFAULT.kill_grace
    node_timeout: Duration = _DEFAULT.node_timeout


class PartitionTable(Table):
    name: Word
    sharing: Sharing = Field(default=Sharing.SHARED, strict=False)
    topology: Topology = Field(default=Topology.ANY, strict=False)
    default_time: Duration | None = None
    max_time: Duration = MAX_DURATION
    priority: int = Field(default=0, ge=-_MAX_PRIORITY, le=_MAX_PRIORITY)
    nodes: Hosts | None = None


class GpuTable(Table):
    model: Word | None = None
    memory: Memory | None = None
    count: int = Field(default=1, ge=1, le=_MAX_GPUS)


class NodesTable(Table):
    names: Hosts
    partition: str | None = None
    cpus: int | None = Field(default=None, ge=1, le=_MAX_CPUS)
    memory: Memory | None = None
    gpus: Annotated[list[GpuTable], BeforeValidator(_gpu_list)] | None = None
    features: list[Word] = Field(default_factory=list)
    switch: Word | None = None
    agent: AgentKind = Field(default=AgentKind.REMOTE, strict=False)


class LimitTable(Table):
    user: Word | None = None
    account: Word | None = None
    partition: Word | None = None
    max_nodes: Count | None = None
    max_cpus: Count | None = None
    max_gpus: Count | None = None
    max_time: Duration | None = None
    max_waiting: Count | None = None
    max_interactive: Count | None = None
    max_promised_cpu_hours: Count | None = None
    max_reservations: Count | None = None
    max_reservation_cpus: Count | None = None
    min_notice: Duration | None = None


class DeploymentTable(Table):
    name: Word
    setup: str = Field(min_length=1)
    setup_time: Duration
    restore: str | None = Field(default=None, min_length=1)
    restore_time: Duration | None = None


class IslandTable(Table):
    name: str | None = Field(default=None, min_length=1, max_length=100)
    planning: PlanningTable = Field(default_factory=PlanningTable)
    partitions: list[PartitionTable] = Field(default_factory=list)
    nodes: list[NodesTable] = Field(default_factory=list)
    limits: list[LimitTable] = Field(default_factory=list)
    licences: dict[Word, Count] = Field(default_factory=dict)
    deployments: list[DeploymentTable] = Field(default_factory=list)


_PLACES: dict[type[Table], str] = {
    IslandTable: "at the top of the file, before the first [table]",
    PlanningTable: "in [planning]",
    PartitionTable: "in [[partitions]]",
    NodesTable: "in [[nodes]]",
    LimitTable: "in [[limits]]",
    DeploymentTable: "in [[deployments]]",
}
