"""Job records in Slurm's terms. Our own must not leak: clients take an unknown state for an end."""

import contextlib
import grp
import os
import pwd
import re
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property

import ccs
from ccs.client.results import Record, Story
from ccs.model.hosts import fold_hosts
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.parsing.slurm.notation import format_indices, format_size

MIN_JOB_AGE = timedelta(minutes=5)
"""How long squeue lists a job after its end."""
NULL = "(null)"
NOTICES = "notices"
"""The label that keeps the notices which sbatch could not print."""

CODES = {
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
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "RESV_DEL_HOLD": "RD",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
}
_FAILURES = {"memory": "OUT_OF_MEMORY", "node-lost": "NODE_FAIL"}
_SIGNAL = re.compile(r"it got signal (\d+)")
_REASONS = {"node-lost": "NodeDown", "launch": "JobLaunchFailure"}


class Lookups:
    """Data that costs a further call, and so is fetched only for the columns that need it."""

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

    @cached_property
    def reservations(self) -> list[Record]:
        running = self._client.list(states=[State.RUNNING])
        return [record for record in running if record.kind is Kind.RESERVATION]


@dataclass(frozen=True)
class Job:
    """One row: a job, or with several `indices`, the first of an array's waiting elements."""

    record: Record
    lookups: Lookups
    indices: tuple[int, ...] = ()
    stands_for_array: bool = False
    """In Slurm's queue one row of each array has the array's id, and clients watch that row."""

    @property
    def id(self) -> str:
        if len(self.indices) > 1:
            return f"{self.record.array_id}_[{self.index}]"
        return self.record.ref

    @property
    def queue_id(self) -> int:
        return (self.stands_for_array and self.record.array_id) or self.record.id

    @property
    def raw_id(self) -> int:
        """In Slurm's accounts, an array's last element has the array's id."""
        indices = map(str, self.indices or [self.record.array_index])
        is_last = self.label("last-index") in indices
        return self.record.array_id if is_last and self.record.array_id else self.record.id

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
        return CODES[self.state].replace("OOM", "F")  # Several clients do not know OOM.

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
            # These jobs are blocked only until something is idle. No node is missing.
            (record.preemptible or "can borrow" in (record.reason or ""), "Resources"),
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
    def start(self) -> datetime | None:
        """As in Slurm, the start of a pending job is the expected one."""
        return self.record.probable_start or self.record.start

    @property
    def end(self) -> datetime | None:
        """As in Slurm, the end of a pending job is its time limit after `start`."""
        record = self.record
        if record.probable_start and record.start and record.end:
            return record.probable_start + (record.end - record.start)
        return record.end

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
    def eligible(self) -> datetime | None:
        """When the job could first start, as far as its own times say. None while it is held."""
        record = self.record
        earliest = record.at or record.not_before or record.submitted
        return None if record.state is State.HELD else max(earliest, record.submitted)

    def waited_since(self, instant: datetime | None) -> timedelta:
        until = self.started or self.ended or datetime.now(UTC)
        return max(until - (instant or until), timedelta())

    @property
    def ending(self) -> tuple[int, int]:
        """The exit status and the signal, of which at least one is 0."""
        code = self.record.exit_code or 0
        # Only the reason tells signal 9 from `exit 137`.
        by_signal = _SIGNAL.match(self.record.reason or "")
        was_stopped = self.state in ("CANCELLED", "TIMEOUT", "OUT_OF_MEMORY")
        return (0, code - 128) if code > 128 and (by_signal or was_stopped) else (code, 0)

    @property
    def exit_code(self) -> str:
        return "{}:{}".format(*self.ending)

    @property
    def wait_status(self) -> int:
        """The ending as wait(2) gives it, which is what squeue shows."""
        status, signal = self.ending
        return status << 8 | signal

    @property
    def restarts(self) -> int:
        return max(self.record.attempt - 1, 0)

    @property
    def time_limit_minutes(self) -> int:
        return -(-self.record.time_limit // timedelta(minutes=1))

    @property
    def shortest_time(self) -> timedelta:
        return self.record.time_range[0] if self.record.time_range else timedelta()

    @property
    def most_nodes(self) -> int:
        widths = self.record.range
        if self.is_pending and widths and widths.of == "nodes" and widths.most:
            return widths.most
        return self.record.node_count

    @property
    def oversubscribe(self) -> str:
        return "NO" if self.record.exclusive else "OK"

    @property
    def exclusive(self) -> str:
        return "NODE" if self.record.exclusive else "NO"

    @property
    def features(self) -> str:
        return "&".join(self.record.features)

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
        gpu = f"gpu:{record.gpu_model}" if record.gpu_model else "gpu"
        counts = {gpu: record.gpus // record.node_count, **record.resources}
        return ",".join(f"gres:{name}:{count}" for name, count in counts.items() if count) or "N/A"

    @cached_property
    def owner(self) -> tuple[int, int, str]:
        """The owner's uid, gid and group name, as this host knows them."""
        with contextlib.suppress(KeyError):
            user = pwd.getpwnam(self.record.user)
            return user.pw_uid, user.pw_gid, grp.getgrgid(user.pw_gid).gr_name
        return 65534, 65534, "nobody"

    @property
    def story(self) -> Story:
        return self.lookups.story(self.record.id)

    @property
    def files(self) -> tuple[str, str, str]:
        """The paths of stdin, stdout and stderr. Each is empty if the caller may not know it."""
        story = self.story
        source = story.input or (os.devnull if story.output else "")
        return str(source), str(story.output or ""), str(story.error or story.output or "")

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
        # The class is a term that can be altered. Only older jobs have just the label.
        return (name == "qos" and self.record.qos) or self.record.labels.get(name, absent)


def tres(cpus: int, memory_mib: int, gpus: int, nodes: int = 0) -> str:
    counts = {"cpu": cpus, "mem": format_size(memory_mib), "node": nodes, "gres/gpu": gpus}
    return ",".join(f"{name}={count}" for name, count in counts.items() if count)


def exit_status(record: Record) -> int:
    """Return the exit status for a command that has waited for the job."""
    return 0 if record.state is State.COMPLETED else record.exit_code or 1
