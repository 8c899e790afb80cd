"""What running jobs use, now and over time."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ccs.client import decode
from ccs.client.calls.base import ISLAND
from ccs.client.connection import Connection
from ccs.client.results import Record
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.rpc.v1 import island_pb2 as api


@dataclass(frozen=True, slots=True)
class Sample:
    """What a job uses, added up over its nodes."""

    time: datetime
    cpus_used: float
    """1.5 means that it keeps one and a half CPUs busy."""
    memory_used_mib: int
    gpu_load: float | None
    """In per cent of a whole GPU, as the mean of its GPUs. None if the driver does not tell."""
    gpu_memory_used_mib: int | None


@dataclass(frozen=True, slots=True)
class RunningJob:
    record: Record
    sample: Sample | None
    """None if none of its nodes has told, as for emulated nodes and older agents."""
    measured_nodes: int
    """How many of its nodes the sample covers."""
    gpu_memory_mib: int | None
    """The GPU memory that it holds on those nodes."""
    idle_gpus: int
    """How many of its GPUs have been idle for longer than the island allows."""


@dataclass(frozen=True, slots=True)
class Top:
    running: tuple[RunningJob, ...]
    """In the order of their ids."""
    next: tuple[Record, ...]
    """Up to five waiting requests, the soonest first."""
    has_more: bool
    """More jobs run than were asked for."""


@dataclass(frozen=True, slots=True)
class UseHistory:
    samples: tuple[Sample, ...]
    """At most 240, oldest first. Each has the mean loads and the peak memory of one `step`."""
    step: timedelta
    measured_nodes: int
    """How many of the job's nodes the samples cover, which is at most 16."""
    gpu_memory_mib: int | None
    """The GPU memory that the job holds on those nodes."""


async def read_top(connection: Connection, query: api.GetTopRequest, most: int | None) -> Top:
    running: list[RunningJob] = []
    waiting: list[Record] = []
    while True:
        query.page_size = 0 if most is None else min(max(most - len(running), 1), MAX_PAGE_SIZE)
        page = await connection.call(ISLAND.GetTop, query)
        running += map(_running_job, page.running)
        waiting += map(decode.record, page.next)
        query.page_token = page.next_page_token
        if not query.page_token or (most is not None and len(running) >= most):
            kept = tuple(running[:most])
            return Top(kept, tuple(waiting), bool(query.page_token) or len(kept) < len(running))


def use_history(message: api.GetUseHistoryResponse) -> UseHistory:
    return UseHistory(
        samples=tuple(map(_sample, message.samples)),
        step=timedelta(seconds=message.step.seconds),
        measured_nodes=message.measured_nodes,
        gpu_memory_mib=message.gpu_memory_mib or None,
    )


def _running_job(message: api.RunningJob) -> RunningJob:
    return RunningJob(
        record=decode.record(message.record),
        sample=_sample(message.sample) if message.HasField("sample") else None,
        measured_nodes=message.measured_nodes,
        gpu_memory_mib=message.gpu_memory_mib or None,
        idle_gpus=message.idle_gpus,
    )


def _sample(message: api.Sample) -> Sample:
    return Sample(
        time=message.time.ToDatetime(UTC),
        cpus_used=message.cpus_used,
        memory_used_mib=message.memory_used_mib,
        gpu_load=decode.optional(message, "gpu_load"),
        gpu_memory_used_mib=decode.optional(message, "gpu_memory_used_mib"),
    )
