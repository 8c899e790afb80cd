"""Tells the formats apart, and cleans the jobs of all of them in the same way."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_COUNT, MAX_DURATION, MAX_MEMORY_MIB
from ccs.model.notation import listing
from ccs.simulator.logs import history, pbs, sacct, swf
from ccs.simulator.logs.source import Lines, Source
from ccs.simulator.workload import Job, Jobs, Remarks, Workload


class _Format(NamedTuple):
    name: str
    recognises: Callable[[str], bool]
    read: Callable[[Lines, Source], Iterator[Job]]


_FORMATS: Final = (
    _Format("history", history.recognises, history.read),
    _Format("pbs", pbs.recognises, pbs.read),
    _Format("sacct", sacct.recognises, sacct.read),
    _Format("swf", swf.recognises, swf.read),
)
_LONGEST_PREAMBLE: Final = 1_000
_LAST_SUBMIT: Final = 2**37  # The year 6325. A later one counts in milliseconds, or is garbled.


def read_log(paths: Sequence[str], limit: int | None = None, skip_broken: bool = False) -> Workload:
    """Read the first `limit` usable jobs of the files, which form one log. `-` is stdin."""
    source = Source(paths, skip_broken)
    name = listing((Path(path).name if path != "-" else "standard input" for path in paths), 3)
    lines = itertools.chain.from_iterable(files := source.files())
    preamble = []
    for line in itertools.islice(lines, _LONGEST_PREAMBLE):
        preamble.append(line)
        if found := next((known for known in _FORMATS if known.recognises(line[1])), None):
            break
    else:
        raise InvalidInput(
            f"{name} is {'not a log that ccs reads' if preamble else 'empty'}. Give the Standard "
            "Workload Format (18 numbers on a line), a PBS accounting log, the output of "
            f"`ccs ls --all --json`, or that of\n  {sacct.EXPORT}"
        )
    jobs = usable(name, found.read(itertools.chain(preamble, lines), source), source.remarks, limit)
    for _ in files:  # The digest is of the whole log, whatever the limit.
        pass
    return Workload(
        name, found.name, jobs, source.processors, source.digest.hexdigest(), source.remarks
    )


def usable(name: str, logged: Iterable[Job], remarks: Remarks, limit: int | None) -> Jobs:
    jobs = Jobs(itertools.islice(_cleaned(logged, remarks), limit)).by_submit()
    if not jobs:
        reasons = "".join(f"\n  {remark}" for remark in remarks)
        raise InvalidInput(f"{name} has no job that ran, so there is nothing to replay.{reasons}")
    return jobs


def _cleaned(logged: Iterable[Job], remarks: Remarks) -> Iterator[Job]:
    """Clean the jobs as is usual in the backfilling literature."""
    for job in logged:
        if job.run <= 0:
            remarks.skip(job.id, "no run time")
        elif job.cpus <= 0:
            remarks.skip(job.id, "no processors")
        elif max(job.cpus, job.nodes, job.gpus) > MAX_COUNT or job.memory_mib > MAX_MEMORY_MIB:
            remarks.skip(job.id, "more resources than any machine has")
        elif min(job.nodes, job.gpus, job.memory_mib) < 0:
            remarks.skip(job.id, "a negative amount of a resource")
        elif not 0 <= job.submit < _LAST_SUBMIT:
            remarks.skip(job.id, "no time of submit")
        elif job.run > MAX_DURATION:
            remarks.skip(job.id, "a run time of many years")
        elif not 0 < job.estimate <= MAX_DURATION:  # Some logs spell "unlimited" as 2^31 - 1.
            remarks.alter(job.id, "no estimate, so the run time stands in for it")
            yield job._replace(estimate=job.run)
        elif job.run > job.estimate:
            remarks.alter(job.id, "ran past its estimate, and now ends there")
            yield job._replace(run=job.estimate)
        else:
            yield job
