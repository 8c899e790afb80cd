"""A trace in CSV, with a row for each job. Its columns are known by their names, or are named."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.gpu import WHOLE
from ccs.simulator.logs.csv_table import Field, Layout, Row
from ccs.simulator.logs.csv_values import AMOUNT, DURATION, INSTANT, MEMORY
from ccs.simulator.logs.source import Lines, Source
from ccs.simulator.workload import UNKNOWN, Job, Remarks


def amount_of(*things: str) -> Field:
    """An amount, under the names that traces give it. What a job held goes before what it asked."""
    forms = "{}s {}salloc alloc{}s num{}salloc num{}s num{} {}num n{}s {}count {}sreq req{}s"
    forms += " num{}sreq {}srequested requested{}s {}"
    return Field(AMOUNT, " ".join(form.format(it) for form in forms.split() for it in things))


CPUS: Final = amount_of("cpu", "core", "processor", "proc")
GPUS: Final = amount_of("gpu")
MEMORY_NAMES: Final = "memory mem memalloc memreq:mib reqmem requestedmemory ram"
LAYOUT: Final = Layout(
    {
        "id": Field(None, "jobid idjob job id jobnumber taskid name jobname"),
        "user": Field(None, "user username userid iduser uid owner"),
        "partition": Field(None, "partition queue queuename"),
        "account": Field(None, "account accountname project projectname"),
        "qos": Field(None, "qos qosname"),
        "submit": Field(
            INSTANT,
            "submit submittime timesubmit submitted submittedtime submittedat submissiontime "
            "arrival arrivaltime creationtime created createdat queuedtimestamp",
        ),
        "start": Field(
            INSTANT, "start starttime timestart started startedat scheduledtime starttimestamp"
        ),
        "end": Field(
            INSTANT,
            "end endtime timeend ended finish finishtime finishedat completiontime deletiontime "
            "endtimestamp",
        ),
        "wait": Field(DURATION, "wait waittime waitingtime"),
        "run": Field(DURATION, "run runtime elapsed elapsedtime duration executiontime"),
        "limit": Field(
            DURATION,
            "limit timelimit wallclockreq walltimereq reqwalltime requestedwalltime requestedtime "
            "reqtime estimate walltime",
        ),
        "cpus": CPUS,
        "nodes": amount_of("node"),
        "memory": Field(MEMORY, MEMORY_NAMES),
        "gpus": GPUS,
        "gpu_share": Field(AMOUNT, "gpushare gpufraction gpumilli:milli"),
    },
    needs={
        "submit": [{"submit"}],
        "run": [{"run"}, {"start", "end"}, {"wait", "end"}],
        "cpus": [{"cpus"}, {"nodes"}, {"gpus"}],
    },
    option="--column",
)
_ENOUGH_TO_JUDGE: Final = 200
_SPREADSHEET_DAYS: Final = range(36_526, 54_789)  # The years 2000 to 2049.


def read(lines: Lines, source: Source, layout: Layout) -> Iterator[Job]:
    """The first line is the header."""
    rows = layout.rows(next(lines)[1], lines, source)
    first = list(itertools.islice(rows, _ENOUGH_TO_JUDGE))
    _check_submits(first, source)
    _check_limits(first, source)
    for position, row in enumerate(itertools.chain(first, rows), 1):
        if job := _job(row.texts.get("id") or str(position), row, source.remarks):
            yield job


def _without_unit(rows: Sequence[Row], name: str) -> list[Row]:
    return [row for row in rows if row.numbers.get(name, 0) > 0 and not row.columns[name].unit]


def _check_submits(rows: Sequence[Row], source: Source) -> None:
    """A spreadsheet may save a date as its number of days."""
    submits = [row.numbers["submit"] for row in _without_unit(rows, "submit")]
    if any(it % 1 for it in submits) and all(int(it) in _SPREADSHEET_DAYS for it in submits):
        name = source.columns["submit"]
        raise InvalidInput(
            f"In {source.path}, {name} looks like a spreadsheet's count of days. "
            f"Give its unit: --column 'submit={name}:d', or :s for seconds."
        )


def _check_limits(rows: Sequence[Row], source: Source) -> None:
    """Many traces count limits in minutes. Read as seconds, they would cut most jobs short."""
    limited = _without_unit(rows, "limit")
    overrun = sum((_run(row) or 0) > 2 * row.numbers["limit"] for row in limited)
    if 2 * overrun > len(limited):
        name = source.columns["limit"]
        raise InvalidInput(
            f"If {name} counts seconds, most jobs of {source.path} ran for over twice their limit. "
            f"Give its unit, such as --column 'limit={name}:min', or :s if it does."
        )


def _start(row: Row) -> float | None:
    submit, wait = row.numbers.get("submit", UNKNOWN), row.numbers.get("wait", UNKNOWN)
    start = row.numbers.get("start", submit + wait if wait >= 0 else UNKNOWN)
    return None if start < 0 or start == 0 < submit else start  # Databases store "never" as 0.


def _run(row: Row) -> float | None:
    if "run" in row.numbers or "end" not in row.numbers:
        return row.numbers.get("run")
    return None if (start := _start(row)) is None else row.numbers["end"] - start


def _job(job_id: str, row: Row, remarks: Remarks) -> Job | None:
    values, start = row.numbers, _start(row)
    submit = values.get("submit", UNKNOWN)
    if (run := _run(row)) is None:
        has_no_start = start is None and row.columns.keys() & {"start", "wait"}
        remarks.skip(job_id, "it never started" if has_no_start else "no run time")
        return None
    if not (user := row.texts.get("user")):
        remarks.alter(job_id, "no user, so all such jobs are of one user")
    cpus, nodes, gpus, part = _amounts(job_id, values, remarks)
    return Job(
        id=job_id,
        user=user or "unknown",
        partition=row.texts.get("partition", ""),
        submit=round(submit),
        run=_seconds(run),
        estimate=_seconds(values.get("limit", 0)),
        cpus=cpus,
        nodes=nodes,
        memory_mib=math.ceil(max(values.get("memory", 0), 0)),
        gpus=gpus,
        gpu_thousandths=part,
        logged_wait=UNKNOWN if start is None else max(round(start - submit), UNKNOWN),
        account=row.texts.get("account", ""),
        qos=row.texts.get("qos", ""),
    )


def _seconds(duration: float) -> int:
    return max(round(duration), 1) if duration > 0 else 0


def _amounts(
    job_id: str, values: Mapping[str, float], remarks: Remarks
) -> tuple[int, int, int, int]:
    """Return whole CPUs, nodes and GPUs, and a part of one GPU. Negative means unknown."""
    cpus, nodes, gpus, share = (
        max(values.get(name, 0), 0) for name in ("cpus", "nodes", "gpus", "gpu_share")
    )
    part = math.ceil(round((share or gpus) * WHOLE, 6))
    part = part if part < WHOLE and max(gpus, nodes) <= 1 else 0
    if not part and (gpus % 1 or share % 1):
        remarks.alter(job_id, "it had a share of several GPUs, and now takes whole ones")
    if cpus % 1:
        remarks.alter(job_id, "it had a share of a CPU, and now takes a whole one")
    if not cpus and (nodes or gpus):
        remarks.alter(job_id, "no count of CPUs, so it takes one for each node or GPU")
    return math.ceil(cpus or max(nodes, gpus)), math.ceil(nodes), math.ceil(gpus or share), part
