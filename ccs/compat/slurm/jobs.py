"""Records in Slurm's words. None of ours may leak: to most clients, an unknown state is an end."""

import contextlib
import grp
import pwd
import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property

import ccs
from ccs.client.notation import parse_array
from ccs.client.results import Record, Story
from ccs.compat.slurm.arguments import Given, items
from ccs.compat.slurm.notation import format_indices, format_size
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts, fold_hosts
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.states import State
from ccs.model.terms import Kind

MIN_JOB_AGE = timedelta(minutes=5)
"""How long squeue lists a job after its end."""
NULL = "(null)"

_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "FAILED": "F",
    "CANCELLED": "CA",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    # These never occur, but may be asked for.
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "STOPPED": "ST",
}
_FAILURES = {"memory": "OUT_OF_MEMORY", "node-lost": "NODE_FAIL"}
_REASONS = {"node-lost": "NodeDown", "launch": "JobLaunchFailure"}
_ID = re.compile(r"(\d{1,18})(?:_(?:\*|\[?([\d,:%-]+)\]?))?(?:\.\w+)?", re.ASCII)
_ID_IN_LIST = re.compile(r"(?:[^\s,\[]|\[[^\]]*\]?)+")


class Lookups:
    """What costs a further call, and so is asked only for the columns that need it."""

    def __init__(self, client: "ccs.Client") -> None:
        self._client = client
        self.story = cache(client.story)

    @cached_property
    def unfinished(self) -> set[int | None]:
        return {id for record in self._client.list() for id in (record.id, record.array_id)}

    @cached_property
    def planned_nodes(self) -> dict[int, list[str]]:
        bars = self._client.plan().bars
        return {bar.id: [node for part in bar.parts for node in part.nodes] for bar in bars}

    @cached_property
    def cluster(self) -> str:
        return self._client.island().name


@dataclass(frozen=True)
class Job:
    """One row: a job, or with several `indices`, the first of an array's waiting elements."""

    record: Record
    lookups: Lookups
    indices: tuple[int, ...] = ()

    @property
    def id(self) -> str:
        if len(self.indices) > 1:
            return f"{self.record.array_id}_[{self.index}]"
        return self.record.label

    @property
    def index(self) -> str:
        if len(self.indices) > 1:
            limit = self.label("at-once", "")
            return format_indices(self.indices) + (f"%{limit}" if limit else "")
        return "N/A" if self.record.array_index is None else str(self.record.array_index)

    @property
    def is_pending(self) -> bool:
        return not (self.record.state is State.RUNNING or self.record.state.is_final)

    @property
    def state(self) -> str:
        if self.is_pending:
            return "PENDING"
        return _FAILURES.get(self.record.failure or "", self.record.state.name)

    @property
    def code(self) -> str:
        return _CODES[self.state].replace("OOM", "F")  # Several clients' tables lack it.

    @property
    def reason(self) -> str:
        record = self.record
        if record.state is State.FAILED:
            return _REASONS.get(record.failure or "", "NonZeroExitCode")
        if not self.is_pending:
            return "TimeLimit" if record.state is State.TIMEOUT else "None"
        earliest = record.at or record.not_before
        for holds, reason in (
            (record.state is State.HELD, "JobHeldUser"),
            (self.dependency != NULL, "Dependency"),
            (earliest and earliest > datetime.now(UTC), "BeginTime"),
            (record.inside, "Reservation"),
            (record.state is State.BLOCKED, "ReqNodeNotAvail"),
        ):
            if holds:
                return reason
        return "Resources"

    @property
    def dependency(self) -> str:
        kinds = {"afterok": self.record.after, "afterany": self.record.after_any}
        awaited = (
            f"{kind}:{id}(unfulfilled)"
            for kind, ids in kinds.items()
            for id in ids
            if self.is_pending and id in self.lookups.unfinished
        )
        return ",".join(awaited) or NULL

    @property
    def nodes(self) -> str:
        return "" if self.is_pending else fold_hosts(self.record.nodes)

    @property
    def nodes_or_reason(self) -> str:
        shows_reason = self.is_pending or self.state in ("FAILED", "TIMEOUT", "OUT_OF_MEMORY")
        return f"({self.reason})" if shows_reason else self.nodes

    @property
    def batch_host(self) -> str:
        return self.record.nodes[0] if self.nodes else "n/a"

    @property
    def started(self) -> datetime | None:
        return None if self.is_pending else self.record.start

    @property
    def ended(self) -> datetime | None:
        return self.record.end if self.record.state.is_final else None

    @property
    def elapsed(self) -> timedelta:
        return (self.ended or datetime.now(UTC)) - self.started if self.started else timedelta()

    @property
    def exit_code(self) -> str:
        """`CODE:SIGNAL`."""
        code = self.record.exit_code or 0
        was_stopped = self.state in ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY")
        return f"0:{code - 128}" if was_stopped and code > 128 else f"{code}:0"

    @property
    def tasks(self) -> int:
        return self.record.tasks or self.record.node_count * (self.record.tasks_per_node or 1)

    @property
    def tres(self) -> str:
        record = self.record
        return tres(record.cpus, record.memory_mib, record.gpus, record.node_count)

    @property
    def gres(self) -> str:
        record = self.record
        return f"gres:gpu:{record.gpus // record.node_count}" if record.gpus else "N/A"

    @cached_property
    def owner(self) -> tuple[int, int, str]:
        """Uid, gid and group, as this host knows them."""
        with contextlib.suppress(KeyError):
            user = pwd.getpwnam(self.record.user)
            return user.pw_uid, user.pw_gid, grp.getgrgid(user.pw_gid).gr_name
        return 65534, 65534, "nobody"

    @property
    def story(self) -> Story:
        return self.lookups.story(self.record.id)

    @property
    def planned_nodes(self) -> str:
        nodes = self.lookups.planned_nodes.get(self.record.id) if self.is_pending else None
        return fold_hosts(nodes) if nodes else NULL

    @property
    def command(self) -> str:
        return self.label("script", "") or shlex.join(self.story.arguments) or NULL

    @property
    def licences(self) -> str:
        return ",".join(f"{name}:{count}" for name, count in self.record.licences.items()) or NULL

    @property
    def memory_per_node(self) -> str:
        return format_size(self.record.memory_mib // self.record.node_count)

    def label(self, name: str, absent: str = NULL) -> str:
        return self.record.labels.get(name, absent)


def tres(cpus: int, memory_mib: int, gpus: int, nodes: int = 0) -> str:
    counts = {"cpu": cpus, "mem": format_size(memory_mib), "node": nodes, "gres/gpu": gpus}
    return ",".join(f"{name}={count}" for name, count in counts.items() if count)


def exit_status(record: Record) -> int:
    """For a command that has waited for it."""
    return 0 if record.state is State.COMPLETED else record.exit_code or 1


def find(client: "ccs.Client", ids: Iterable[str]) -> list[Record]:
    """The jobs of `7`, `7_3`, `7_[1-5]` or `7.0`, each once. An id that names none is left out."""
    wanted: dict[int, set[int] | None] = {}
    for text in (each for listed in ids for each in _ID_IN_LIST.findall(listed)):
        if not (match := _ID.fullmatch(text)):
            raise InvalidInput(f"Invalid job id: {text}")
        id = int(match[1])
        earlier = wanted.get(id, set())
        is_whole = earlier is None or not match[2]
        wanted[id] = None if is_whole else {*(earlier or ()), *parse_array(match[2]).indices}

    def is_wanted(record: Record) -> bool:
        indices = wanted.get(record.array_id or 0, set())
        return wanted.get(record.id, ()) is None or indices is None or record.array_index in indices

    numbers = list(wanted)
    found = {
        record.id: record
        for start in range(0, len(numbers), MAX_PAGE_SIZE)
        for record in client.list(*numbers[start : start + MAX_PAGE_SIZE], all=True)
    }
    return [record for record in found.values() if record.kind is Kind.JOB and is_wanted(record)]


def parse_states(text: str) -> set[str]:
    names = {code: name for name, code in _CODES.items()}
    asked = {names.get(word, word) for word in items(text.upper())}
    if unknown := asked - _CODES.keys() - {"ALL"}:
        raise InvalidInput(f"Invalid job state specified: {min(unknown)}")
    return set(_CODES) if "ALL" in asked else asked


def chosen(client: "ccs.Client", records: Iterable[Record], given: Given) -> list[Job]:
    """The jobs that pass the filters which squeue, sacct and scancel have in common."""
    lookups = Lookups(client)
    jobs = [Job(record, lookups) for record in records if record.kind is Kind.JOB]
    allowed: dict[str, Collection[str]] = {
        name: given[name].split(",")
        for name in ("name", "partition", "account", "qos", "wckey")
        if given.get(name)
    }
    if given.get("user"):
        allowed["user"] = users(given)
    if "states" in given:
        allowed["states"] = parse_states(given["states"])
    for name, values in allowed.items():
        jobs = [job for job in jobs if _value(job, name) in values]
    if given.get("nodelist"):
        nodes = set(expand_hosts(given["nodelist"]))
        jobs = [job for job in jobs if nodes.intersection(job.record.nodes)]
    if reservation := given.get("reservation"):
        ids = {r.id for r in client.list() if reservation in (r.name, str(r.id), str(r.array_id))}
        jobs = [job for job in jobs if job.record.inside in ids]
    return jobs


def _value(job: Job, name: str) -> object:
    if name == "states":
        return job.state
    return job.label(name) if name in ("qos", "wckey") else getattr(job.record, name)


def users(given: Given) -> list[str]:
    """By name, also where a uid is given."""
    names = items(given.get("user"))
    for place, name in enumerate(names):
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            names[place] = pwd.getpwuid(int(name)).pw_name
    return names


def only_user(given: Given) -> str | None:
    """For the island to filter by."""
    return names[0] if len(names := users(given)) == 1 else None


def folded(jobs: Sequence[Job]) -> list[Job]:
    """An array's waiting elements as one row."""
    rows: dict[object, list[Job]] = {}
    for job in jobs:
        record = job.record
        key = (record.array_id, job.reason) if record.array_id and job.is_pending else record.id
        rows.setdefault(key, []).append(job)
    return [
        Job(row[0].record, row[0].lookups, tuple(job.record.array_index or 0 for job in row))
        for row in rows.values()
    ]
