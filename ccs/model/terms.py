"""What a user asks for."""

import math
import re
from dataclasses import dataclass, replace
from enum import StrEnum

from ccs.model import limits
from ccs.model.combinations import check_combination, option_of
from ccs.model.errors import InvalidInput
from ccs.model.notation import format_duration, listing
from ccs.model.time import Instant, Seconds

_LAST_INSTANT = 253_370_764_800  # The year 9999, which can still be printed with a duration added.
_ADDRESS = re.compile(r"[\w.+=%'-]{1,64}(@[A-Za-z0-9.-]{1,190})?", re.ASCII)

OCCASIONS = ("start", "end", "failure", "broken-promise")
INSTANTS = ("at", "not_before", "deadline")
DURATIONS = (
    *("duration", "longest", "work", "tentative", "extend", "warning"),
    *("min_slice", "spare_time", "release_idle"),
)
_NUMBERS = (
    ("requeue", 0, limits.MAX_COUNT),
    ("extensions", 1, limits.MAX_COUNT),
    ("spare_nodes", 0, limits.MAX_COUNT),
    ("priority", -1_000_000, 1_000_000),
    ("warning_signal", 1, 64),
    ("efficiency", 0.5, 1),
)


class Kind(StrEnum):
    JOB = "job"
    RESERVATION = "reservation"


@dataclass(frozen=True, slots=True)
class Demand:
    """Resources, as the user named them. None means "not named", which decides the defaults."""

    nodes: int | None = None
    tasks: int | None = None
    cpus_per_task: int | None = None
    memory_mib: int | None = None
    """On each node."""
    gpus: int | None = None
    gpus_per_node: int | None = None
    gpu_model: str | None = None
    gpu_memory_mib: int | None = None
    exclusive: bool = False
    partition: str | None = None
    features: frozenset[str] = frozenset()
    on: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()
    licences: frozenset[tuple[str, int]] = frozenset()
    tasks_per_node: int | None = None
    memory_per_cpu_mib: int | None = None

    def __post_init__(self) -> None:
        for option, value, most in (
            ("--nodes", self.nodes, limits.MAX_COUNT),
            ("--tasks", self.tasks, limits.MAX_COUNT),
            ("--tasks-per-node", self.tasks_per_node, limits.MAX_COUNT),
            ("--mem-per-cpu (in MiB)", self.memory_per_cpu_mib, limits.MAX_MEMORY_MIB),
            ("--cpus", self.cpus_per_task, limits.MAX_COUNT),
            ("--gpus", self.gpus, limits.MAX_COUNT),
            ("--gpus-per-node", self.gpus_per_node, limits.MAX_COUNT),
            ("--mem (in MiB)", self.memory_mib, limits.MAX_MEMORY_MIB),
            ("--gpu-mem (in MiB)", self.gpu_memory_mib, limits.MAX_MEMORY_MIB),
            *(("--licence", number, limits.MAX_COUNT) for _, number in self.licences),
        ):
            if value is not None and not 1 <= value <= most:
                raise InvalidInput(f"{option} must be from 1 to {most:,}, not {value}.")
        if self.gpus and self.gpus_per_node:
            raise InvalidInput("Give --gpus or --gpus-per-node, not both.")
        if self.memory_mib and self.memory_per_cpu_mib:
            raise InvalidInput("Give --mem or --mem-per-cpu, not both.")
        if (
            self.nodes
            and self.tasks_per_node
            and (self.tasks or 0) > self.nodes * self.tasks_per_node
        ):
            raise InvalidInput(
                f"--tasks {self.tasks} is more than --nodes {self.nodes} "
                f"times --tasks-per-node {self.tasks_per_node}."
            )
        if self.nodes and self.tasks and self.tasks < self.nodes:
            raise InvalidInput(
                f"--tasks {self.tasks} cannot be spread over {self.nodes} nodes: "
                "each node needs at least one."
            )
        if self.nodes and self.gpus and self.gpus % self.nodes:
            raise InvalidInput(
                f"--gpus {self.gpus} does not divide over {self.nodes} nodes. Use --gpus-per-node."
            )
        if self.nodes and self.on and self.nodes > len(self.on):
            raise InvalidInput(
                f"--nodes {self.nodes} is more than the {len(self.on)} that --on names."
            )
        if both := self.on & self.exclude:
            raise InvalidInput(f"{min(both)} is in both --on and --exclude.")

    def on_nodes(self, nodes: int) -> "Demand":
        """The same on each node, on another number of them."""
        was = self.nodes or 1
        tasks = self.tasks and -(-self.tasks * nodes // was)
        return replace(self, nodes=nodes, tasks=tasks, gpus=self.gpus and self.gpus * nodes // was)

    def accepts(self, features: frozenset[str]) -> bool:
        return all(not features.isdisjoint(wanted.split("|")) for wanted in self.features)

    @property
    def least_memory_mib(self) -> int:
        """Of a node that takes one task."""
        return self.memory_mib or (self.memory_per_cpu_mib or 0) * (self.cpus_per_task or 1)

    @property
    def is_whole(self) -> bool:
        """Whether it takes its nodes entirely, even where they can be shared."""
        others = (self.tasks, self.cpus_per_task, self.memory_mib, self.gpus, self.gpus_per_node)
        rarer = (self.gpu_model, self.gpu_memory_mib, self.tasks_per_node, self.memory_per_cpu_mib)
        named = any(others) or any(rarer)
        return self.exclusive or bool(self.nodes and not named)


class Dimension(StrEnum):
    """The fields of a demand that can be a range."""

    NODES = "nodes"
    TASKS = "tasks"
    CPUS = "cpus_per_task"
    GPUS = "gpus"


class Prefer(StrEnum):
    SOONEST = "soonest"
    LARGEST = "largest"
    FINISH = "finish"


@dataclass(frozen=True, slots=True)
class Range:
    """Widths from the demand's own up to `most`, or with None to as many as there are."""

    dimension: Dimension
    most: int | None = None
    step: int = 1
    powers_of_two: bool = False


@dataclass(frozen=True, slots=True)
class Terms:
    """Everything about a request that the plan must know. A job's command is not among it."""

    demand: Demand = Demand()
    duration: Seconds | None = None
    kind: Kind = Kind.JOB
    name: str = ""
    at: Instant | None = None
    guarantee: bool = False
    not_before: Instant | None = None
    after: frozenset[int] = frozenset()
    """Requests or arrays that must have completed."""
    after_any: frozenset[int] = frozenset()
    """Requests or arrays that must have ended, in any way."""
    inside: int | None = None
    requeue: int = 0

    range: Range | None = None
    longest: Seconds | None = None
    """With this, `duration` is only the shortest that will do."""
    work: Seconds | None = None
    """The run time at a width of 1, in place of a duration."""
    efficiency: float | None = None
    """How much of twice the speed each doubling of the width gives."""
    prefer: Prefer | None = None

    tentative: Seconds | None = None
    extend: Seconds | None = None
    extensions: int | None = None
    warning: Seconds | None = None
    """How long before its limit it is extended or else warned."""
    warning_signal: int | None = None
    if_caught: bool = False
    restartable: bool = False
    min_slice: Seconds | None = None
    background: bool = False
    deploy: str | None = None
    deadline: Instant | None = None
    spare_nodes: int = 0
    spare_time: Seconds | None = None

    lend: bool = False
    """Background jobs may use what is idle of this reservation."""
    release_idle: Seconds | None = None
    users: frozenset[str] = frozenset()
    """Who may run jobs in this reservation, beside its owner."""
    accounts: frozenset[str] = frozenset()
    """Jobs under these accounts may run in it too."""
    maintenance: bool = False

    account: str | None = None
    priority: int = 0
    interactive: bool = False
    labels: frozenset[tuple[str, str]] = frozenset()
    notify: frozenset[str] = frozenset()
    """Of `OCCASIONS`."""
    mail: str | None = None

    def __post_init__(self) -> None:
        self._check_values()
        self._check_notes()
        self._check_combinations()
        if self.range:
            self._check_range(self.range)

    def _check_values(self) -> None:
        for name in DURATIONS:
            longest = limits.MAX_WORK if name == "work" else limits.MAX_DURATION
            if (value := getattr(self, name)) is not None and not 1 <= value <= longest:
                raise InvalidInput(
                    f"{option_of(name)} must be from 1s to {format_duration(longest)}."
                )
        for name in INSTANTS:
            if (value := getattr(self, name)) is not None and not 0 <= value < _LAST_INSTANT:
                raise InvalidInput(f"{option_of(name)} must lie between the years 1970 and 9998.")
        for name, least, most in _NUMBERS:
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InvalidInput(f"{option_of(name)} must be from {least:,} to {most:,}.")
        for name in ("name", "account", "deploy"):
            if len(getattr(self, name) or "") > limits.MAX_NAME_LENGTH:
                raise InvalidInput(
                    f"--{name} may have at most {limits.MAX_NAME_LENGTH} characters."
                )
        if len(self.after) + len(self.after_any) > limits.MAX_DEPENDENCIES:
            raise InvalidInput(
                f"A request may depend on at most {limits.MAX_DEPENDENCIES:,} others. "
                "An array counts as one."
            )
        if self.longest and self.duration and self.longest < self.duration:
            raise InvalidInput("The range of --time runs backwards. Write the shorter one first.")

    def _check_notes(self) -> None:
        length = sum(len(key) + len(value) for key, value in self.labels)
        if len(self.labels) > limits.MAX_LABELS or length > limits.MAX_LABELS_LENGTH:
            raise InvalidInput(
                f"A request may have {limits.MAX_LABELS} labels, with "
                f"{limits.MAX_LABELS_LENGTH:,} characters in all."
            )
        if unknown := self.notify.difference(OCCASIONS):
            raise InvalidInput(
                f"--notify has no {min(unknown)[:80]!r}. It has {listing(OCCASIONS)}."
            )
        if self.mail is not None and not _ADDRESS.fullmatch(self.mail):
            raise InvalidInput(f"--mail takes one plain address, not {self.mail[:80]!r}.")

    def _check_combinations(self) -> None:
        check_combination(self, is_reservation=self.kind is Kind.RESERVATION)
        if self.prefer and not self.is_diffuse:
            raise InvalidInput("--prefer needs a range, such as --nodes 2-8 or --time 1h..8h.")
        if self.deadline and not (self.duration or self.work):
            raise InvalidInput("--deadline needs --time or --work.")
        if self.spare_nodes and not (self.demand.nodes and self.demand.is_whole):
            raise InvalidInput(
                "--spare-nodes needs whole nodes: give --nodes alone, or --exclusive."
            )

    def _check_range(self, range: Range) -> None:
        least = getattr(self.demand, range.dimension)
        if least is None:
            raise InvalidInput(f"A range of {range.dimension} needs its lower end in the demand.")
        if range.most is not None and not least <= range.most <= limits.MAX_COUNT:
            raise InvalidInput(
                f"The range {least}-{range.most} must run upwards, to {limits.MAX_COUNT:,} at most."
            )
        if range.step < 1 or (range.powers_of_two and range.step > 1):
            raise InvalidInput("A range goes in steps of at least 1, or in powers of two.")
        if range.powers_of_two and least & (least - 1):
            raise InvalidInput(f"A range in powers of two cannot begin at {least}.")

    def work_on(self, width: int) -> Seconds:
        assert self.work is not None
        speed = width * (self.efficiency or 1) ** math.log2(width)
        return max(1, math.ceil(round(self.work / speed, 6)))

    @property
    def is_diffuse(self) -> bool:
        return bool(self.range or self.longest)

    @property
    def is_open_ended(self) -> bool:
        """A job that names no time runs for as long as nobody needs its resources."""
        return not (self.duration or self.work or self.extend) and self.kind is Kind.JOB

    @property
    def has_bounded_end(self) -> bool:
        """Whether it will have ended when its slot does, unless its owner asks for more."""
        return not (self.is_open_ended or self.extend or self.restartable or self.background)

    @property
    def parents(self) -> frozenset[int]:
        """The ids of all that must be placed before this can be."""
        awaited = self.after | self.after_any
        return awaited if self.inside is None else awaited | {self.inside}

    @property
    def is_reserved(self) -> bool:
        """A reservation, or a job at a fixed time. Neither counts among a user's waiting jobs."""
        return self.kind is Kind.RESERVATION or self.at is not None

    @property
    def asks_for_promise(self) -> bool:
        return bool(self.guarantee or self.tentative or self.deadline) or self.is_reserved


@dataclass(frozen=True, slots=True)
class Array:
    """Like jobs, one for each index, of which at most `at_once` run at the same time.

    With `starts`, one for each index, it is a series of fixed reservations.
    """

    indices: tuple[int, ...]
    at_once: int | None = None
    starts: tuple[Instant, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= len(self.indices) <= limits.MAX_ARRAY_SIZE:
            raise InvalidInput(f"An array has from 1 to {limits.MAX_ARRAY_SIZE:,} elements.")
        if min(self.indices) < 0 or max(self.indices) > limits.MAX_COUNT:
            raise InvalidInput(f"Array indices run from 0 to {limits.MAX_COUNT:,}.")
        if len(set(self.indices)) < len(self.indices):
            raise InvalidInput("The array names an index twice.")
        if self.at_once is not None and self.at_once < 1:
            raise InvalidInput("An array must let at least 1 element run at once.")
