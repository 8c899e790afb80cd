"""What a user asks for: the terms of a request, each of which is declared here and only here.

The options of the command line, #CCS lines, the SDK and the web form are derived from the
declarations, and so are the checks. After changing one, run `scripts/options.py`.
"""
# ruff: noqa: RUF009  # `term` returns a dataclass field.

import math
import re
from collections.abc import Set
from dataclasses import dataclass, replace
from enum import StrEnum

from ccs.model import limits
from ccs.model.errors import InvalidInput
from ccs.model.notation import listing
from ccs.model.term_declaration import check_bounds, check_combination, declarations, given_in, term
from ccs.model.time import Instant, Seconds

_ADDRESS = re.compile(r"[\w.+=%'-]{1,64}(@[A-Za-z0-9.-]{1,190})?", re.ASCII)

OCCASIONS = ("start", "end", "failure", "broken-promise")
_STARTS = ("at", "not_before")
_NAME = (0, limits.MAX_NAME_LENGTH)
_FROM_ZERO = (0, limits.MAX_COUNT)


class Kind(StrEnum):
    JOB = "job"
    RESERVATION = "reservation"


@dataclass(frozen=True, slots=True)
class ResourceRequest:
    """Resources, as the user named them. None means "not named", which decides the defaults."""

    # fmt: off
    nodes: int | None = term(
        "width", "amount", "Whole nodes; with other resources, nodes to spread over.", "-N --nodes",
        form=("amount", "Nodes", "4, or a range: 2-8"), in_record="asked_nodes")
    tasks: int | None = term(
        "width", "amount", "Room for N tasks, on any nodes. The command runs once.", "-n --tasks",
        form=("amount", "Tasks", ""))
    cpus_per_task: int | None = term(
        "width", "amount", "CPUs for each task.", "-c --cpus",
        form=("amount", "CPUs", "For each task"))
    memory_mib: int | None = term(
        "size", "amount", "Memory on each node: 512M, 8G. Default: the CPUs' share.", "--mem",
        form=("amount", "Memory", "On each node: 8G"), in_record="asked_memory_mib",
        replaces="memory_per_cpu_mib")
    gpus: int | None = term(
        "gpus", "amount", "GPUs in all: 2, a100:2, or a part of one: 0.25.",
        form=("amount", "GPUs", "1, 0.5, h100:2"), in_record="asked_gpus", replaces="gpus_per_node")
    gpus_per_node: int | None = term("gpu count", "amount", "GPUs on each node.", replaces="gpus")
    gpu_model: str | None = term("text")
    gpu_memory_mib: int | None = term(
        "size", "amount", "The least memory of each GPU, or that of a part.", "--gpu-mem")
    exclusive: bool = term(
        "flag", "amount", "Share no node with other requests.",
        below="nodes", form=("more", "Share no node", ""))
    partition: str | None = term(
        "text", "where", "Default: the first that can run it.", "-p --partition")
    features: frozenset[str] = term(
        "words", "where", "Only nodes with this feature; 'a|b' is either.", "--feature",
        metavar="name", form=("more", "Features", ""))
    on: frozenset[str] = term(
        "hosts", "where", "On these nodes: n1,n2 or 'n[1-4]'.", form=("more", "On", "n[1-4]"))
    exclude: frozenset[str] = term("hosts", "where", "Not on these nodes.")
    licences: frozenset[tuple[str, int]] = term(
        "counts", "amount", "Hold so many of a licence.", "--licence --license",
        form=("more", "Licences", "matlab:2"))
    tasks_per_node: int | None = term(
        "count", "amount", "So many tasks on each node.", below="tasks")
    memory_per_cpu_mib: int | None = term(
        "size", "amount", "Memory for each CPU, in place of --mem.", "--mem-per-cpu",
        below="mem", replaces="memory_mib")
    resources: frozenset[tuple[str, int]] = term(
        "counts", "amount", "So much of a site's own resource on each node.", "--resource",
        below="licence", form=("more", "Resources", "scratch:100"))
    gpu_fraction: float | None = term(
        "fraction", called="a part of a GPU", bounds=(0.001, 0.999), only="job", needs="gpus",
        excludes="exclusive deploy")
    # fmt: on

    def __post_init__(self) -> None:
        check_bounds(_given_in_demand(self), IN_DEMAND)
        if self.gpus and self.gpus_per_node:
            raise InvalidInput("Give --gpus or --gpus-per-node, not both.")
        if self.gpu_fraction and max(self.gpus or 1, self.nodes or 1) > 1:
            raise InvalidInput("A job can have a part of only one GPU, on one node.")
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

    def on_nodes(self, nodes: int) -> "ResourceRequest":
        """Return the same request for each node, on another number of nodes."""
        was = self.nodes or 1
        tasks = self.tasks and -(-self.tasks * nodes // was)
        return replace(self, nodes=nodes, tasks=tasks, gpus=self.gpus and self.gpus * nodes // was)

    def accepts(self, features: frozenset[str]) -> bool:
        return all(not features.isdisjoint(wanted.split("|")) for wanted in self.features)

    @property
    def gpu_weight(self) -> float:
        """What each of its GPUs counts in limits, usage and shares."""
        return self.gpu_fraction or 1

    @property
    def least_memory_mib(self) -> int:
        """The least memory that a node needs to take one task."""
        return self.memory_mib or (self.memory_per_cpu_mib or 0) * (self.cpus_per_task or 1)

    @property
    def is_whole(self) -> bool:
        """Whether it takes its nodes entirely, even where they can be shared."""
        others = (self.tasks, self.cpus_per_task, self.memory_mib, self.gpus, self.gpus_per_node)
        rarer = (self.gpu_model, self.gpu_memory_mib, self.tasks_per_node, self.memory_per_cpu_mib)
        named = any(others) or any(rarer) or self.resources
        return self.exclusive or bool(self.nodes and not named)


IN_DEMAND = declarations(ResourceRequest)
_given_in_demand = given_in(IN_DEMAND)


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

    # fmt: off
    demand: ResourceRequest = ResourceRequest()
    duration: Seconds | None = term(
        "durations", "amount", "Time limit: 90m, 1h30m, 1:30:00; or a range: 1h..8h.", "-t --time",
        form=("amount", "Time", "90m, 2d or 1h..8h"), in_record="asked_time",
        replaces="work efficiency")
    kind: Kind = term(default=Kind.JOB, alter="never")
    name: str = term(
        "text", "other", "What listings call it.",
        metavar="text", default="", bounds=_NAME, alter="keep slot")
    at: Instant | None = term(
        "time", "when", "Start exactly then: 14:00, 'tomorrow 9am', +20m.",
        form=("when", "Start at", "tomorrow 9am"), excludes="not_before", replaces="not_before")
    guarantee: bool = term(
        "flag", "when", "Make the first planned start a promise.",
        form=("when", "Promise me the start that is offered", ""), alter="keep slot")
    not_before: Instant | None = term(
        "time", "when", "Start no earlier.",
        form=("when", "Not before", "18:00, or +2h"), replaces="at")
    after: frozenset[int] = term(
        "ids", "when", "Once these have completed.", form=("more", "After", "Ids of requests"))
    after_any: frozenset[int] = term("ids", "when", "Once these have ended, in any way.")
    after_failure: frozenset[int] = term(
        "ids", "when", "Once these have ended, unless one has completed.")
    """An id moves on to `after_any` when its request, or any element of its array, has failed."""
    inside: int | None = term(
        "id", "where", "Inside that reservation, or the next one of that series.", "--in", "inside",
        below="deploy", form=("more", "In reservation", ""), alter="never", only="job")
    requeue: int = term(
        "count", "when", "Run again, at most N times, if a node is lost.",
        below="spare_time", default=0, bounds=_FROM_ZERO, alter="keep slot")

    range: Range | None = term(called="a range such as --nodes 2-8")
    longest: Seconds | None = term("duration", called="a range of --time", needs="duration")
    """With this, `duration` is only the shortest that will do."""
    work: Seconds | None = term(
        "duration", "range", "The run time on 1 of them, in place of --time.",
        bounds=(1, limits.MAX_WORK), needs="range", excludes="duration", replaces="duration")
    efficiency: float | None = term(
        "fraction", "range", "Of each doubling: 0.9.", bounds=(0.5, 1), needs="work")
    """How much of twice the speed each doubling of the width gives."""
    prefer: Prefer | None = term(
        "prefer", "range", "Default: finish with --work, and otherwise soonest.")

    tentative: Seconds | None = term(
        "duration", "when", "Lapse unless `ccs confirm` comes within this time.",
        form=("when", "Tentative for", "Then it lapses"), alter="never")
    extend: Seconds | None = term(
        "duration", "limit", "Go on for this much longer, if no promise suffers.")
    extensions: int | None = term(
        "count", "limit", "How many times at most. Default: once.",
        alter="keep slot", needs="extend")
    warning: Seconds | None = term("duration", called="--signal's notice", alter="keep slot")
    """How long before its time limit a job is extended or else warned."""
    warning_signal: int | None = term(
        "signal", "limit", "A warning, and how early: USR1@5m. Default: none.", "--signal",
        bounds=(1, 64), alter="keep slot", only="job")
    if_caught: bool = term(
        "flag", "limit", "Send it only to processes that catch it.",
        alter="keep slot", only="job", needs="warning_signal")
    restartable: bool = term(
        "flag", "limit", "Run in pieces that fill gaps, until it exits with 0.",
        only="job", needs="duration", excludes="longest extend deadline at interactive")
    min_slice: Seconds | None = term(
        "duration", "limit", "The shortest piece that is of use.", only="job", needs="restartable")
    background: bool = term(
        "flag", "when", "Use only what is idle, and give way when it is needed.",
        form=("when", "Use only what is idle, and give way", ""), alter="never", only="job",
        excludes="at guarantee tentative deadline inside extend longest deploy interactive")
    deploy: str | None = term(
        "text", "where", "Have its nodes put into this state first.",
        below="exclude", bounds=_NAME, alter="never", excludes="inside lend spare_nodes")
    deadline: Instant | None = term(
        "time", "when", "Agree on an end by then, or be refused.",
        form=("when", "Deadline", "Promised, or refused"), only="job")
    spare_nodes: int = term(
        "count", "when", "For the deadline: nodes that stand by.",
        default=0, bounds=_FROM_ZERO, only="job", needs="deadline", excludes="range")
    spare_time: Seconds | None = term(
        "duration", "when", "For the deadline: time to run again.", only="job", needs="deadline")

    lend: bool = term(
        "flag", "reservation", "Let background jobs use what is idle of it.",
        below="accounts", alter="keep slot", only="reservation")
    release_idle: Seconds | None = term(
        "duration", "reservation", "End it once it has had no job for so long.",
        below="lend", alter="keep slot", only="reservation")
    users: frozenset[str] = term(
        "words", "reservation", "Who else may run jobs in it.",
        alter="keep slot", only="reservation")
    accounts: frozenset[str] = term(
        "words", "reservation", "Jobs under these may run in it too.",
        alter="keep slot", only="reservation")
    maintenance: bool = term(
        "flag", called="maintenance", alter="never", only="reservation",
        excludes="range longest lend release_idle deploy tentative")

    account: str | None = term(
        "text", "other", "What its usage and limits count under.", bounds=_NAME)
    qos: str | None = term(
        "text", "other", "One of the site's classes of service.",
        metavar="name", bounds=_NAME, form=("more", "Class of service", ""))
    priority: int = term(
        "count", "other", "For operators: higher goes first.",
        default=0, bounds=(-1_000_000, 1_000_000))
    interactive: bool = term("flag", called="`ccs run`", alter="never")
    labels: frozenset[tuple[str, str]] = term(
        "labels", "other", "A note for tools.", "--label", below="mail", alter="keep slot")
    notify: frozenset[str] = term(
        "words", "other", f"Tell me of: {', '.join(OCCASIONS)}.", metavar="when", alter="keep slot")
    mail: str | None = term(
        "text", "other", "Where to. Default: your address at the site.",
        metavar="address", alter="keep slot")
    # fmt: on

    def __post_init__(self) -> None:
        given = _given_in_terms(self)
        check_bounds(given, TERMS)
        self._check_values()
        self._check_notes()
        self._check_combinations(given | _given_in_demand(self.demand))
        if self.range:
            self._check_range(self.range)

    def _check_values(self) -> None:
        if (
            sum(map(len, (self.after, self.after_any, self.after_failure)))
            > limits.MAX_DEPENDENCIES
        ):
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

    def _check_combinations(self, given: dict[str, object]) -> None:
        names = {name for name, it in given.items() if it or (it == 0 and name in _STARTS)}
        check_combination(names, self.kind, TERMS)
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
        if self.demand.gpu_fraction and range.dimension in (Dimension.NODES, Dimension.GPUS):
            raise InvalidInput("A job can have a part of only one GPU, on one node.")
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
        """A job that names no time runs until others need its resources. Its owner's jobs wait."""
        return not (self.duration or self.work or self.extend) and self.kind is Kind.JOB

    @property
    def has_bounded_end(self) -> bool:
        """Whether it will have ended when its slot does, unless its owner asks for more."""
        return not (self.is_open_ended or self.extend or self.restartable or self.background)

    @property
    def asks_for_signal(self) -> bool:
        """Whether the job is sent a signal as a warning, before it is stopped."""
        asks = self.warning_signal or self.warning or self.restartable
        return bool(asks) and self.kind is Kind.JOB

    @property
    def can_be_preempted(self) -> bool:
        """Whether the request could run without a slot, and begin again with nobody watching."""
        return not (self.asks_for_promise or self.inside or self.deploy or self.interactive)

    @property
    def awaited(self) -> frozenset[int]:
        """The ids of all that must end before this starts."""
        return self.after | self.after_any | self.after_failure

    def given_failure_of(self, ids: Set[int]) -> "Terms":
        if not (failed := self.after_failure.intersection(ids)):
            return self
        rest = self.after_failure - failed
        return replace(self, after_any=self.after_any | failed, after_failure=rest)

    @property
    def parents(self) -> frozenset[int]:
        """The ids of all that must be placed before this can be."""
        return self.awaited if self.inside is None else self.awaited | {self.inside}

    @property
    def is_reserved(self) -> bool:
        """A reservation, or a job at a fixed time. Neither counts among a user's waiting jobs."""
        return self.kind is Kind.RESERVATION or self.at is not None

    @property
    def asks_for_promise(self) -> bool:
        return bool(self.guarantee or self.tentative or self.deadline) or self.is_reserved


_IN_TERMS = declarations(Terms)
_given_in_terms = given_in(_IN_TERMS)
TERMS = _IN_TERMS | IN_DEMAND
"""Every declaration, by the name of its field."""
UNALTERABLE = tuple(name for name, it in TERMS.items() if it.alter == "never")
INSTANTS = tuple(name for name, it in TERMS.items() if it.syntax == "time")
DURATIONS = tuple(name for name, it in TERMS.items() if it.syntax in ("duration", "durations"))


@dataclass(frozen=True, slots=True)
class Array:
    """Identical jobs, one for each index, of which at most `at_once` run at the same time.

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
