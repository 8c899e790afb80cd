"""Slurm's `sacct`, which lists finished and running jobs."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta

import ccs
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import printable
from ccs.compat.slurm.job_fields import Job
from ccs.compat.slurm.job_filters import chosen, find, folded, only_user
from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given, Grammar, items, read
from ccs.parsing.slurm.notation import (
    format_duration,
    format_instant,
    format_size,
    midnight,
    parse_instant,
)

_GRAMMAR = Grammar(
    """a,allusers A,account|accounts= b,brief E,endtime= e,helpformat j,jobs+ l,long
    M,clusters|cluster= n,noheader N,nodelist= o,format|fields+ p,parsable P,parsable2 q,qos=
    r,partition= S,starttime= s,states|state= u,user|uid= W,wckey|wckeys= X,allocations
    delimiter= name= units= h,help""",
    quietly="D,duplicates L,allclusters local noconvert v,verbose federation use-local-uid",
)
_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,AllocTRES"
_COLUMN = re.compile(r"(\w+)(?:%(-?\d{1,4}))?", re.ASCII)
_OF_JOBS_ONLY = {"Partition", "User", "Group", "Timelimit", "ReqMem", "ReqTRES", "QOS", "WorkDir"}


def _clock(length: timedelta) -> str:
    return format_duration(length, full=True)


def _cpu_time(job: Job) -> str:
    """Under an hour, Slurm shows milliseconds."""
    used = job.record.cpu_time or timedelta()
    if not used or used >= timedelta(hours=1):
        return _clock(used)
    return f"{_clock(used)[3:]}.{used.microseconds // 1000:03}"


def _peak(job: Job, unit: str | None) -> str:
    peak = job.record.peak_memory_mib
    return "" if peak is None else format_size(peak, unit or "K")


def _fields(unit: str | None) -> dict[str, tuple[int, Callable[[Job], object]]]:
    """Return the fields with their widths. A negative width aligns to the left."""
    return {
        "JobID": (-12, lambda job: job.id),
        "JobIDRaw": (-12, lambda job: job.raw_id),
        "JobName": (10, lambda job: job.record.name),
        "State": (10, lambda job: job.state),
        "Reason": (22, lambda job: job.reason),
        "ExitCode": (8, lambda job: job.exit_code),
        "DerivedExitCode": (15, lambda job: job.exit_code),
        "User": (9, lambda job: job.record.user),
        "UID": (6, lambda job: job.owner[0]),
        "GID": (6, lambda job: job.owner[1]),
        "Group": (9, lambda job: job.owner[2]),
        "Account": (10, lambda job: job.record.account or ""),
        "Cluster": (10, lambda job: job.lookups.cluster),
        "Partition": (10, lambda job: job.record.partition),
        "Reservation": (20, lambda job: job.record.inside or ""),
        "Priority": (10, lambda job: job.record.priority),
        "Comment": (14, lambda job: job.label("comment", "")),
        "QOS": (10, lambda job: job.label("qos", "")),
        "WCKey": (10, lambda job: job.label("wckey", "")),
        "Constraints": (19, lambda job: "&".join(job.record.features)),
        "Submit": (19, lambda job: format_instant(job.record.submitted)),
        "Eligible": (19, lambda job: format_instant(job.record.not_before or job.record.submitted)),
        "Start": (19, lambda job: format_instant(job.started, "Unknown")),
        "End": (19, lambda job: format_instant(job.ended, "Unknown")),
        "Elapsed": (10, lambda job: _clock(job.elapsed)),
        "ElapsedRaw": (10, lambda job: int(job.elapsed.total_seconds())),
        "Timelimit": (10, lambda job: _clock(job.record.time_limit)),
        "TimelimitRaw": (12, lambda job: -(-job.record.time_limit // timedelta(minutes=1))),
        "CPUTime": (10, lambda job: _clock(timedelta(seconds=job.record.cpu_seconds))),
        "CPUTimeRAW": (10, lambda job: job.record.cpu_seconds),
        "TotalCPU": (10, _cpu_time),
        "NodeList": (15, lambda job: job.nodes or "None assigned"),
        "NNodes": (8, lambda job: job.record.node_count),
        "AllocNodes": (10, lambda job: job.record.node_count if job.started else 0),
        "ReqNodes": (8, lambda job: job.record.node_count),
        "NTasks": (8, lambda job: job.tasks),
        "NCPUS": (10, lambda job: job.record.cpus),
        "AllocCPUS": (10, lambda job: job.record.cpus),
        "ReqCPUS": (8, lambda job: job.record.cpus),
        "ReqMem": (10, lambda job: format_size(job.record.memory_mib, unit)),
        "MaxRSS": (10, lambda job: _peak(job, unit)),
        "AllocTRES": (10, lambda job: job.tres if job.started else ""),
        "ReqTRES": (10, lambda job: job.tres),
        "WorkDir": (20, lambda job: job.story.directory or ""),
        # ccs does not measure these.
        **{name: (10, lambda job: "") for name in ("MaxVMSize", "AveRSS", "AveCPU")},
    }


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if operands:
        raise InvalidInput(f"{operands[0]!r} is a stray argument. For a job, write -j ID.")
    unit = given.get("units", "").upper() or None
    if unit not in (None, *"KMGTP"):
        raise InvalidInput("--units is one of K, M, G, T and P.")
    with connect(given) as client:
        fields = _fields(unit)
        if "helpformat" in given:
            print(*sorted(fields), sep="\n")
            return 0
        columns = [_column(text, fields) for text in _format(given, fields)]
        rows = []
        for job in folded(_jobs(client, given)):
            cells = {name: str(fields[name][1](job)) for name, _ in columns}
            rows.append(cells)
            if job.started and "allocations" not in given:
                rows.append(_batch_step(cells))
    print_table(columns, [[row[name] for name, _ in columns] for row in rows], given)
    return 0


def _format(given: Given, every: Iterable[str]) -> list[str]:
    own = _LONG if "long" in given else _BRIEF if "brief" in given else None
    asked = items(given.get("format") or own or os.environ.get("SACCT_FORMAT") or _USUAL)
    return [name for text in asked for name in (every if text.upper() == "ALL" else [text])]


def _column(text: str, fields: dict[str, tuple[int, Callable[[Job], object]]]) -> tuple[str, int]:
    """A field may be abbreviated, and written in any case."""
    if match := _COLUMN.fullmatch(text):
        for name in sorted(fields, key=len):
            if name.lower().startswith(match[1].lower()):
                return name, int(match[2] or fields[name][0])
    raise InvalidInput(f'Invalid field requested: "{text}". `sacct -e` lists them.')


def _jobs(client: "ccs.Client", given: Given) -> list[Job]:
    now = datetime.now(UTC)
    start, end = (
        read(given, name, lambda text: parse_instant(text, past=True))
        for name in ("starttime", "endtime")
    )
    if "jobs" in given:
        records = find(client, [given["jobs"]])
    else:
        if "allusers" not in given and os.geteuid():
            given.setdefault("user", client.access.whoami().user)
        start = start or midnight(now)
        records = client.list(all=True, ended_after=start, user=only_user(given))
    return [
        job
        for job in chosen(client, records, given)
        if (not start or (job.ended or now) >= start) and (not end or job.record.submitted <= end)
    ]


def _batch_step(cells: dict[str, str]) -> dict[str, str]:
    """Make the `.batch` row, where scripts look for memory use. It has the whole job's figures."""
    own = {name: f"{cells[name]}.batch" for name in cells.keys() & {"JobID", "JobIDRaw"}}
    return cells | own | {"JobName": "batch"} | dict.fromkeys(_OF_JOBS_ONLY, "")


def print_table(
    columns: Sequence[tuple[str, int]], rows: Sequence[Sequence[str]], given: Given
) -> None:
    """Print a table in the layouts of Slurm's accounting commands."""
    heads = [] if "noheader" in given else [[name for name, _ in columns]]
    if given.keys() & {"parsable", "parsable2"}:
        delimiter = given.get("delimiter", "|")
        for row in [*heads, *rows]:
            line = delimiter.join(printable(cell).replace(delimiter, "?") for cell in row)
            print(line + ("" if "parsable2" in given else delimiter))
        return
    rule = [["-" * abs(width) for _, width in columns]] if heads else []
    for row in [*heads, *rule, *rows]:
        print("".join(_cell(text, width) for text, (_, width) in zip(row, columns, strict=True)))


def _cell(text: str, width: int) -> str:
    text, room = printable(text), abs(width)
    if room and len(text) > room:
        text = text[: room - 1] + "+"
    return (text.ljust(room) if width < 0 else text.rjust(room)) + " "
