"""The accounting logs of PBS Professional, OpenPBS and TORQUE: `time;type;job;key=value ...`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ccs.model.time import Seconds
from ccs.simulator.logs import fields
from ccs.simulator.logs.source import Lines, Source
from ccs.simulator.workload import UNKNOWN, Fate, Job

_RECORD = re.compile(r"\s*\d\d/\d\d/\d{4} [\d:.]+;(\w);([^;]*);?(.*)")
_PAIR = re.compile(r"""(?<![\w.])([\w.]+)=("[^"]*"|'[^']*'|\S*)""")
_ASKED = "Resource_List."


class _Size(NamedTuple):
    nodes: int
    cpus: int
    gpus: int


def recognises(line: str) -> bool:
    return bool(_RECORD.match(line))


def read(lines: Lines, source: Source) -> Iterator[Job]:
    """Read each job from its E record, which repeats all that the earlier records said."""
    unfinished: dict[str, None] = {}
    for line_number, line in lines:
        if not (record := _RECORD.match(line)):
            if line.strip():
                source.broken(line_number, "it does not begin with date and time;type;job;")
            continue
        kind, job_id, text = record.groups()
        if "[]" in job_id:
            if kind == "E":
                source.remarks.add(Fate.IGNORED, "the summary of an array", f"line {line_number}")
        elif kind in "QS":
            unfinished[job_id] = None
        elif kind == "R":
            source.remarks.alter(job_id, "rerun: only its last attempt is replayed")
        elif kind == "E":
            unfinished.pop(job_id, None)
            try:
                yield _job(job_id, {key: value.strip("\"'") for key, value in _PAIR.findall(text)})
            except ValueError as error:
                source.broken(line_number, error)
    for job_id in unfinished:
        source.remarks.skip(job_id, "it has no E record: deleted while waiting, or not ended")


def _job(job_id: str, record: dict[str, str]) -> Job:
    if "end" not in record or not (record.get("ctime") or record.get("qtime")):
        raise ValueError("an E record needs ctime and end")
    asked = {key.removeprefix(_ASKED): v for key, v in record.items() if key.startswith(_ASKED)}
    submit = fields.number(record.get("ctime") or record["qtime"])
    start = fields.number(record.get("start", "0"))
    spec = _node_spec(asked.get("nodes") or asked.get("nodect", ""))
    hosts = _exec_hosts(record.get("exec_host", ""))

    def most(*names: str) -> int:
        return max(fields.number(asked.get(name, "0")) for name in names)

    # Each dialect fills in other fields, and leaves a default of 1 in some of the rest.
    cpus = max(most("ncpus", "procs"), spec.cpus, hosts.cpus)
    memory_mib, per_process_mib = (
        fields.mebibytes(asked.get(name, "0"), bare="b") for name in ("mem", "pmem")
    )
    return Job(
        id=job_id,
        user=record.get("user", "unknown"),
        partition=record.get("queue", ""),
        submit=submit,
        run=fields.number(record["end"]) - start if start else 0,
        estimate=_walltime(asked.get("walltime", "0")),
        cpus=cpus,
        nodes=hosts.nodes or spec.nodes,
        memory_mib=memory_mib or per_process_mib * cpus,
        gpus=max(most("ngpus", "gpus", "gpu"), spec.gpus),
        logged_wait=max(start - submit, UNKNOWN),
        account=record.get("account", ""),
    )


def _walltime(text: str) -> Seconds:
    if text.count(":") == 3:  # TORQUE can count days.
        text = text.replace(":", "-", 1)
    return fields.duration(text) if ":" in text else fields.number(text)


def _node_spec(text: str) -> _Size:
    """Parse TORQUE's node list, such as `2:ppn=8:gpus=1+bigmem01:ppn=4`."""
    nodes = cpus = gpus = 0
    for part in filter(None, text.split("+")):
        head, *properties = part.split(":")
        each = dict(item.partition("=")[::2] for item in properties if "=" in item)
        count = fields.number(head) if head.isdecimal() else 1
        nodes += count
        cpus += count * fields.number(each.get("ppn", "1"))
        gpus += count * fields.number(each.get("gpus") or each.get("gpu", "0"))
    return _Size(nodes, cpus, gpus)


def _exec_hosts(text: str) -> _Size:
    """Parse an exec_host value, such as `a/0+a/1`, `a/0-3,8` or `a/0*13`."""
    hosts, cpus = set(), 0
    for part in filter(None, text.split("+")):
        host, _, cores = part.partition("/")
        hosts.add(host)
        if "*" in cores:
            cpus += fields.number(cores.partition("*")[2])
            continue
        for span in cores.split(","):
            first, _, last = span.partition("-")
            cpus += fields.number(last) - fields.number(first) + 1 if last else 1
    return _Size(len(hosts), cpus, 0)
