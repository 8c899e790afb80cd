"""Slurm's `sacct --parsable2`, with any choice and order of columns."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_ARRAY_SIZE
from ccs.model.time import MINUTE, Instant, Seconds
from ccs.simulator.logs import fields
from ccs.simulator.logs.source import Lines, Source
from ccs.simulator.workload import UNKNOWN, Fate, Job

EXPORT: Final = (
    "sacct --allusers --allocations --parsable2 --starttime 2027-01-01 "
    "--format JobID,User,Account,QOS,Partition,Submit,Start,Elapsed,Timelimit,State,AllocTRES"
)
_NEEDED: Final = {
    "Submit": [{"submit"}],
    "Elapsed": [{"elapsed"}, {"elapsedraw"}, {"start", "end"}],
    "AllocTRES": [{"alloctres"}, {"alloccpus"}, {"ncpus"}, {"reqcpus"}, {"reqtres"}],
}
COLUMNS: Final = {
    *("jobid", "jobname", "user", "uid", "account", "partition", "qos", "submit", "start", "end"),
    *("elapsed", "timelimit", "ncpus", "alloccpus", "reqcpus", "nnodes", "allocnodes", "reqnodes"),
    "reqmem",
}
"""Those of sacct's columns that any other CSV might have too."""
_UNSET: Final = {"", "unknown", "none", "unlimited", "partition_limit", "invalid"}
_UNFINISHED: Final = ("PENDING", "RUNNING", "SUSPENDED")

# sacct quotes nothing, so what users type may hold the delimiter and line breaks. Such a row is
# realigned by the columns whose form is known.
_MULTILINE: Final = {"jobname", "submitline", "comment", "admincomment", "systemcomment", "extra"}
_FREE_TEXT: Final = _MULTILINE | {"constraints", "workdir", "stdout", "stderr"}
_FORMS: Final = {
    name: re.compile(form)
    for names, form in (
        ("jobid jobidraw", r"\d[^|]*"),
        ("submit eligible start end", r"\d{4}[-\d:T ]+|Unknown|None"),
        ("elapsed suspended", r"[-\d]+:[\d:]+"),
        ("elapsedraw timelimitraw", r"\d*|[A-Z]\w+"),
        ("alloctres reqtres", r"[\w/]+=[^|]*|"),
        ("timelimit", r"[-\d]+:[\d:]+|[A-Z]\w+|"),
        ("state", r"[A-Z_]{2,}(?: by \d+)?"),
        ("ncpus alloccpus nnodes", r"[\d.]+K?"),
    )
    for name in names.split()
}
_ONE_CELL = re.compile("[^|]*")
_MAX_ROW_CHARACTERS: Final = 128 * 1024
_HEADER = re.compile(r'(?:^|[|,;\t])[ "]*Job[ _]?ID(?:Raw)?[ "]*(?:[|,;\t]|$)', re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\d:\d\d")
_ARRAY = re.compile(r"(\d+)_\[([-\d,:]+)(?:%\d+)?\]")

Row = dict[str, str]


def recognises(line: str) -> bool:
    return not (line.startswith(";") or _TIME_OF_DAY.search(line)) and bool(_HEADER.search(line))


def read(lines: Lines, source: Source) -> Iterator[Job]:
    seen: set[int] = set()
    for line_number, row in _rows(lines, source):
        job_id = row.get("jobid") or row.get("jobidraw", "")
        if "." in job_id:
            source.remarks.add(Fate.IGNORED, "a job step", f"line {line_number}")
            continue
        try:
            job, ids = _job(job_id, row), _elements(job_id)
        except ValueError as error:
            source.broken(line_number, error)
            continue
        for element in ids:
            identity = hash((row.get("cluster"), element, job.submit, job.logged_wait))
            if row.get("state", "").upper().startswith(_UNFINISHED):
                source.remarks.skip(element, "it had not ended")
            elif identity in seen:  # Monthly exports both have a job that ran across midnight.
                source.remarks.skip(element, "listed before, with the same submit and start")
            else:
                seen.add(identity)
                yield job._replace(id=element)


class _Header:
    def __init__(self, line: str, source: Source) -> None:
        self.delimiter = max("|,;\t", key=line.count)
        # Any other delimiter has been through a spreadsheet, which does quote.
        self._quoted = self.delimiter != "|" or line.startswith('"')
        self.names = [re.sub(r"[\s_]", "", name).lower() for name in self.split(line)]
        for column, choices in _NEEDED.items():
            if not any(choice <= set(self.names) for choice in choices):
                raise InvalidInput(
                    f"{source.path} lacks the column {column}. Export it with\n  {EXPORT}"
                )

    def split(self, line: str) -> list[str]:
        if self._quoted:
            return next(csv.reader([line[:_MAX_ROW_CHARACTERS]], delimiter=self.delimiter))
        return line.split("|")

    def row(self, cells: Sequence[str]) -> Row | None:
        if len(cells) > len(self.names):
            cells = self._realigned(cells) or cells
        if len(cells) != len(self.names):
            return None
        return dict(zip(self.names, map(str.strip, cells), strict=True))

    def _realigned(self, cells: Sequence[str]) -> Sequence[str]:
        """Merge surplus cells into free-text columns so that all other columns have their form."""
        surplus = len(cells) - len(self.names)
        # Maps the number of surplus cells used so far to the positions where the columns begin.
        ways: dict[int, tuple[int, ...]] = {0: ()}
        for place, name in enumerate(self.names):
            if name in _FREE_TEXT:
                least = min(ways)
                ways = dict.fromkeys(range(least, surplus + 1), (*ways[least], place + least))
            else:
                form = _FORMS.get(name, _ONE_CELL)
                fitting = (taken for taken in ways if form.fullmatch(cells[place + taken]))
                ways = {taken: (*ways[taken], place + taken) for taken in fitting}
            if not ways:
                return cells
        bounds = itertools.pairwise([*ways.get(surplus, ()), len(cells)])
        return ["|".join(cells[start:end]) for start, end in bounds]

    def is_open(self, cells: Sequence[str]) -> bool:
        """Whether the cells break off in a field that may go on in the next line."""
        return len(cells) < len(self.names) and self.names[len(cells) - 1] in _MULTILINE

    def is_overflow(self, cells: Sequence[str]) -> bool:
        """Whether the cells continue the last field of the previous row."""
        return self.names[-1] in _MULTILINE - {"jobname"} and not cells[0][:1].isdecimal()


def _rows(lines: Lines, source: Source) -> Iterator[tuple[int, Row]]:
    header = _Header(next(line for _, line in lines if recognises(line)), source)
    first, begun = 0, ""
    for line_number, line in lines:
        if begun and len(header.split(line)) >= len(header.names):
            source.broken(first, "it breaks off")
            begun = ""
        if not begun and recognises(line):
            header = _Header(line, source)
        elif line.strip(header.delimiter + " \t"):
            first, text = (first, f"{begun} {line}") if begun else (line_number, line)
            cells, begun = header.split(text), ""
            if row := header.row(cells):
                yield first, row
            elif header.is_open(cells) and len(text) < _MAX_ROW_CHARACTERS:
                begun = text
            elif not header.is_overflow(cells):
                source.broken(first, f"it has {len(cells)} fields, not {len(header.names)}")
    if begun:
        source.broken(first, "it breaks off")


def _job(job_id: str, row: Row) -> Job:
    row = {name: value for name, value in row.items() if value.lower() not in _UNSET}
    if not job_id:
        raise ValueError("it has no JobID")
    listed = row.get("alloctres") or row.get("reqtres", "")
    tres = dict(item.partition("=")[::2] for item in listed.split(","))
    # Count what the job held, not what it asked for: with --exclusive, one CPU is a whole node.
    cpus = _count(row.get("alloccpus"), row.get("ncpus"), tres.get("cpu"), row.get("reqcpus"))
    nodes = _count(row.get("nnodes"), row.get("allocnodes"), tres.get("node"))
    submit, start = _instant(row, "submit"), _instant(row, "start")
    return Job(
        id=job_id,
        user=row.get("user") or row.get("uid") or row.get("account", "unknown"),
        partition=row.get("partition", ""),
        submit=submit,
        run=_run_time(row),
        estimate=_time_limit(row),
        cpus=cpus,
        nodes=nodes,
        memory_mib=_memory(tres.get("mem") or row.get("reqmem", "0"), cpus, nodes),
        gpus=_gpus(tres, row.get("allocgres") or row.get("reqgres", ""), nodes),
        logged_wait=max(start - submit, UNKNOWN),
        account=row.get("account", ""),
        qos=row.get("qos", ""),
    )


def _instant(row: Row, name: str) -> Instant:
    return fields.instant(row[name]) if name in row else UNKNOWN


def _run_time(row: Row) -> Seconds:
    # Start and end are local times, so their difference is wrong across a clock change.
    if "elapsedraw" in row:
        return fields.number(row["elapsedraw"])
    if "elapsed" in row:
        return fields.duration(row["elapsed"])
    return _instant(row, "end") - _instant(row, "start") if "start" in row else 0


def _time_limit(row: Row) -> Seconds:
    if "timelimit" in row:
        return fields.duration(row["timelimit"])
    return fields.number(row.get("timelimitraw", "0")) * MINUTE


def _count(*choices: str | None) -> int:
    """Return the first count that is not 0. sacct shortens 2048 to 2K."""
    counts = (
        round(float(text[:-1]) * 1024)
        if re.fullmatch(r"[\d.]{1,9}K", text)
        else fields.number(text)
        for text in filter(None, choices)
    )
    return next(filter(None, counts), 0)


def _memory(text: str, cpus: int, nodes: int) -> int:
    """Up to Slurm 20.11, ReqMem ends in c (for each CPU) or n (for each node)."""
    times = {"c": cpus, "n": nodes or 1}.get(text[-1], 1)
    return fields.mebibytes(text.rstrip("cn?"), bare="m") * times


def _gpus(tres: Row, gres: str, nodes: int) -> int:
    """TRES has the total, and may repeat it by model. The older GRES is for each node."""
    by_model = sum(_count(value) for name, value in tres.items() if name.startswith("gres/gpu:"))
    per_node = re.findall(r"\bgpu(?::\w*[A-Za-z][\w.-]*)?(?::(\d{1,9}))?(?=,|$)", gres)
    on_all_nodes = sum(int(number or 1) for number in per_node) * (nodes or 1)
    return _count(tres.get("gres/gpu")) or by_model or on_all_nodes


def _elements(job_id: str) -> list[str]:
    """One row, such as `7_[1-9:2,20%4]`, may stand for many elements of an array."""
    if not (array := _ARRAY.fullmatch(job_id)):
        return [job_id]
    indices: list[int] = []
    for part in array[2].split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        more = range(fields.number(first), fields.number(last or first) + 1, int(step or 1))
        if not 0 < len(more) <= 40 * MAX_ARRAY_SIZE - len(indices):
            raise ValueError(f"{job_id[:40]!r} is not a range of array indices")
        indices += more
    return [f"{array[1]}_{index}" for index in indices]
