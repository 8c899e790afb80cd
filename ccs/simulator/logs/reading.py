"""Tells the formats apart, and cleans the jobs of all of them in the same way."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_COUNT, MAX_DURATION, MAX_MEMORY_MIB
from ccs.model.notation import listing
from ccs.simulator.logs import csv_jobs, history, pbs, sacct, swf
from ccs.simulator.logs.csv_table import LONGEST_PREAMBLE, Layout, key_of, names_in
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
_COMMENT = re.compile(r"\s*(?:#|;\s)")
_LAST_SUBMIT: Final = 2**37  # The year 6325. A later one counts in milliseconds, or is garbled.


def read_log(
    paths: Sequence[str],
    limit: int | None = None,
    skip_broken: bool = False,
    columns: Mapping[str, str] | None = None,
) -> Workload:
    """Read the first `limit` usable jobs of the files, which form one log. `-` is stdin.

    `columns` names the columns of some fields, and so says that the log is a CSV.
    """
    source = Source(paths, skip_broken)
    name = listing((Path(path).name if path != "-" else "standard input" for path in paths), 3)
    lines = itertools.chain.from_iterable(files := source.files())
    format, logged = _recognised(name, lines, source, csv_jobs.LAYOUT.naming(columns or {}))
    jobs = usable(name, logged, source.remarks, limit)
    for _ in files:  # The digest is of the whole log, whatever the limit.
        pass
    digest = source.digest.hexdigest()
    return Workload(name, format, jobs, source.processors, digest, source.remarks, source.columns)


def _recognised(
    name: str, lines: Lines, source: Source, layout: Layout
) -> tuple[str, Iterator[Job]]:
    """Return the name of the log's format, and its jobs as they were logged."""
    preamble = []
    for line in itertools.islice(lines, LONGEST_PREAMBLE):
        preamble.append(line)
        if _begins_csv(line[1], layout):
            return "csv", csv_jobs.read(itertools.chain([line], lines), source, layout)
        for known in () if layout.given else _FORMATS:
            if known.recognises(line[1]):
                return known.name, known.read(itertools.chain(preamble, lines), source)
    # What is left may be a CSV whose header is a comment, or whose columns need to be named.
    names = [names_in(text) for _, text in preamble]
    headers = [at for at, each in enumerate(names) if layout.is_header(each)]
    headers += (
        at for at, each in enumerate(names) if len(each) > 2 and "".join(each).isprintable()
    )
    if headers:
        return "csv", csv_jobs.read(itertools.chain(preamble[headers[0] :], lines), source, layout)
    if preamble and layout.given:
        raise InvalidInput(f"{name} is not a CSV with a header. Leave --column out.")
    raise InvalidInput(
        f"{name} is {'not a log that ccs reads' if preamble else 'empty'}. Give the Standard "
        "Workload Format (18 numbers on a line), a CSV with a header, a PBS accounting log, the "
        f"output of `ccs ls --all --json`, or that of\n  {sacct.EXPORT}"
    )


def _begins_csv(line: str, layout: Layout) -> bool:
    """Whether the line is a CSV's header, and neither a comment in SWF nor sacct's header."""
    if _COMMENT.match(line) or not layout.is_header(names := names_in(line)):
        return False
    if layout.given or not sacct.recognises(line):
        return True
    found = layout.find(names)
    keys = {key_of(column.name) for column in found.values()}
    has_tres = any(key_of(name).endswith("tres") for name in names)
    return not (has_tres or keys <= sacct.COLUMNS)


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
