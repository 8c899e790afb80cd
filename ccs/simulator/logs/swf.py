"""The Standard Workload Format of the Parallel Workloads Archive, version 2.2."""

import math
import re
from collections.abc import Iterator
from typing import Final

from ccs.simulator.logs.fields import number
from ccs.simulator.logs.source import Lines, Source
from ccs.simulator.workload import UNKNOWN, Fate, Job, Workload

_COLUMNS: Final = 18
_PARTIAL: Final = (2, 3, 4)
"""The statuses of lines for the pieces of a checkpointed job. Another line sums them up."""
_SIZE = re.compile(r";\s*Max(Procs|Nodes)\s*:\s*([1-9](?:,?\d){0,12})", re.IGNORECASE)
_JOB = re.compile(r"\s*(?:-?\d[\d.]*\s+){9}")


def recognises(line: str) -> bool:
    return bool(_SIZE.match(line.lstrip()) or _JOB.match(line))


def read(lines: Lines, source: Source) -> Iterator[Job]:
    for line_number, line in lines:
        fields = line.split()
        if not fields:
            continue
        if fields[0].startswith((";", "#")):
            size = _SIZE.match(line.lstrip())
            if size and (size[1].lower() == "procs" or source.processors is None):
                source.processors = int(size[2].replace(",", ""))
            continue
        try:
            if len(fields) < _COLUMNS:
                raise ValueError(f"a job has {_COLUMNS} fields, and this has {len(fields)}")
            _, submit, wait, run, allocated = map(number, fields[:5])
            requested, estimate, memory_kib, status = map(number, fields[7:11])
        except ValueError as error:
            source.broken(line_number, error)
            continue
        if status in _PARTIAL:
            source.remarks.add(Fate.IGNORED, "a piece of a checkpointed job", f"line {line_number}")
            continue
        cpus = requested if requested > 0 else allocated
        yield Job(
            id=fields[0],
            user=fields[11],
            partition=next((name for name in (fields[15], fields[14]) if name != "-1"), ""),
            submit=submit,
            run=run,
            estimate=estimate,
            cpus=cpus,
            memory_mib=math.ceil(max(memory_kib, 0) * max(cpus, 0) / 1024),
            logged_wait=max(wait, UNKNOWN),
        )


def write(workload: Workload) -> Iterator[str]:
    """Jobs and users are numbered from 1, as the format demands. It has no place for GPUs."""
    origin = workload.jobs[0].submit
    yield "; Version: 2.2"
    yield f"; Conversion: ccs, from {workload.name}"
    yield f"; MaxJobs: {len(workload.jobs)}"
    yield f"; MaxRecords: {len(workload.jobs)}"
    if workload.format not in ("swf", "synthetic"):
        yield f"; UnixStartTime: {origin}"
    if workload.processors:
        yield f"; MaxProcs: {workload.processors}"
    for remark in workload.remarks:
        yield f"; Note: {remark.count} {remark.fate}: {remark.reason}"
    users: dict[str, int] = {}
    for position, job in enumerate(workload.jobs, 1):
        user = users.setdefault(job.user, len(users) + 1)
        memory_kib = job.memory_mib * 1024 // job.cpus or UNKNOWN
        yield (
            f"{position} {job.submit - origin} {job.logged_wait} {job.run} {job.cpus} -1 -1 "
            f"{job.cpus} {job.estimate} {memory_kib} -1 {user} -1 -1 -1 -1 -1 -1"
        )
