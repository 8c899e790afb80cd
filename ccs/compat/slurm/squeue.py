"""Slurm's `squeue`, which lists waiting and running jobs."""

import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import ccs
from ccs.compat.slurm import column_format
from ccs.compat.slurm.column_format import Field
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.job_fields import MIN_JOB_AGE, NULL, Job
from ccs.compat.slurm.job_filters import chosen, find, folded, only_user
from ccs.model.errors import InvalidInput, NotFound
from ccs.model.hosts import fold_hosts
from ccs.parsing.slurm.getopt import Given, Grammar, items
from ccs.parsing.slurm.notation import format_duration, format_instant, parse_number
from ccs.parsing.slurm.options import from_environment, option_variables

_GRAMMAR = Grammar(
    """A,account= h,noheader i,iterate= j,jobs|job? l,long M,clusters|cluster= n,name= O,Format=
    o,format= p,partition= q,qos= r,array R,reservation= S,sort= t,states= u,user|users=
    w,nodelist|nodes= me only-job-state start""",
    quietly="a,all hide local noconvert array-unique P,priority v,verbose federation sibling",
)
_FORMATS = {
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "only-job-state": "%.18i %.2t",
}
_VARIABLES = option_variables(
    "SQUEUE", "account partition qos sort states array", NAMES="name", USERS="user"
)
_USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"


_FIELDS: list[Field[Job]] = [
    Field("i jobarrayid", "JOBID", lambda job: job.id),
    Field("A jobid", "JOBID", lambda job: job.record.id),
    Field("F arrayjobid", "ARRAY_JOB_ID", lambda job: job.record.array_id or job.record.id),
    Field("K arraytaskid", "ARRAY_TASK_ID", lambda job: job.index),
    Field("j name", "NAME", lambda job: job.record.name),
    Field("T state", "STATE", lambda job: job.state),
    Field("t statecompact", "ST", lambda job: job.code),
    Field("r reason", "REASON", lambda job: job.reason),
    Field("R reasonlist", "NODELIST(REASON)", lambda job: job.nodes_or_reason),
    Field("u username", "USER", lambda job: job.record.user),
    Field("U userid", "UID", lambda job: job.owner[0]),
    Field("G groupid", "GROUP", lambda job: job.owner[1]),
    Field("g groupname", "GROUP", lambda job: job.owner[2]),
    Field("a account", "ACCOUNT", lambda job: job.record.account or NULL),
    Field("P partition", "PARTITION", lambda job: job.record.partition),
    Field("v reservation", "RESERVATION", lambda job: job.record.inside or NULL),
    Field("k comment", "COMMENT", lambda job: job.label("comment")),
    Field("q qos", "QOS", lambda job: job.label("qos")),
    Field("w wckey", "WCKEY", lambda job: job.label("wckey")),
    Field("Q prioritylong", "PRIORITY", lambda job: job.record.priority),
    Field("p priority", "PRIORITY", lambda job: f"{job.record.priority / 2**32:.14f}"),
    Field("E dependency", "DEPENDENCY", lambda job: job.dependency),
    Field("V submittime", "SUBMIT_TIME", lambda job: format_instant(job.record.submitted)),
    Field("S starttime", "START_TIME", lambda job: format_instant(job.start)),
    Field("lateststart", "LATEST_START", lambda job: format_instant(job.record.latest_start)),
    Field("e endtime", "END_TIME", lambda job: format_instant(job.end)),
    Field("deadline", "DEADLINE", lambda job: format_instant(job.record.deadline)),
    Field("M timeused", "TIME", lambda job: format_duration(job.elapsed)),
    Field("l timelimit", "TIME_LIMIT", lambda job: format_duration(job.record.time_limit)),
    Field("L timeleft", "TIME_LEFT", lambda j: format_duration(j.record.time_limit - j.elapsed)),
    Field("N nodelist", "NODELIST", lambda job: job.nodes),
    Field("B batchhost", "EXEC_HOST", lambda job: job.batch_host),
    Field("Y schednodes", "SCHEDNODES", lambda job: job.planned_nodes),
    Field("n reqnodes", "REQ_NODES", lambda job: fold_hosts(job.record.on)),
    Field("x excnodes", "EXC_NODES", lambda job: fold_hosts(job.record.exclude)),
    Field("f feature", "FEATURES", lambda job: "&".join(job.record.features) or NULL),
    Field("D numnodes", "NODES", lambda job: job.record.node_count),
    Field("C numcpus", "CPUS", lambda job: job.record.cpus),
    Field("numtasks", "TASKS", lambda job: job.tasks),
    Field("c mincpus", "MIN_CPUS", lambda job: job.record.cpus_per_task or 1),
    Field("cpus-per-task", "CPUS_PER_TASK", lambda job: job.record.cpus_per_task or 1),
    Field("m minmemory", "MIN_MEMORY", lambda job: job.memory_per_node),
    Field("tres-alloc tres", "TRES_ALLOC", lambda job: job.tres),
    Field("b tres-per-node gres", "TRES_PER_NODE", lambda job: job.gres),
    Field("W licenses", "LICENSES", lambda job: job.licences),
    Field("h oversubscribe", "OVER_SUBSCRIBE", lambda job: "NO" if job.record.exclusive else "OK"),
    Field("cluster", "CLUSTER", lambda job: job.lookups.cluster),
    Field("exit_code", "EXIT_CODE", lambda job: job.record.exit_code or 0),
    Field("restartcnt", "RESTART_COUNT", lambda job: max(job.record.attempt - 1, 0)),
    Field("o command", "COMMAND", lambda job: job.command),
    Field("Z workdir", "WORK_DIR", lambda job: job.story.directory or NULL),
    Field("stdout", "STDOUT", lambda job: job.story.output or NULL),
    # ccs has no such options, so these fields show Slurm's defaults.
    column_format.fixed("d mintmpdisk", "MIN_TMP_DISK", "0"),
    column_format.fixed("H sockets", "SOCKETS_PER_NODE", "*"),
    column_format.fixed("I cores", "CORES_PER_SOCKET", "*"),
    column_format.fixed("J threads", "THREADS_PER_CORE", "*"),
    column_format.fixed("z sct", "S:C:T", "*:*:*"),
    column_format.fixed("O contiguous", "CONTIGUOUS", "0"),
    column_format.fixed("X corespec", "CORE_SPEC", "N/A"),
    column_format.fixed("y nice", "NICE", "0"),
]


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if operands and "jobs" not in given:
        raise InvalidInput(f"{operands[0]!r} is a stray argument. For a job, write -j ID.")
    ids = list(filter(None, [given.get("jobs"), *operands]))  # -j's value may stand apart.
    given = from_environment(_GRAMMAR, _VARIABLES) | given
    given.setdefault("states", "PD" if "start" in given else "PD,R")
    columns = _columns(given)
    pause = parse_number(given["iterate"]) if "iterate" in given else 0
    with connect(given) as client:
        if "me" in given:
            given["user"] = client.access.whoami().user
        while True:
            jobs = _jobs(client, given, ids)
            if ("long" in given or pause) and "noheader" not in given:
                print(time.ctime())
            column_format.show(columns, jobs, header="noheader" not in given)
            if not pause:
                return 0
            print(flush=True)
            time.sleep(pause)


def _columns(given: Given) -> list[column_format.Column[Job]]:
    own = next((text for name, text in _FORMATS.items() if name in given), None)
    if "format" in given:
        return column_format.by_letter(given["format"], _FIELDS)
    if names := given.get("Format") or (not own and os.environ.get("SQUEUE_FORMAT2")):
        return column_format.by_name(names, _FIELDS)
    return column_format.by_letter(own or os.environ.get("SQUEUE_FORMAT") or _USUAL, _FIELDS)


def _jobs(client: "ccs.Client", given: Given, ids: Sequence[str]) -> list[Job]:
    if ids:
        records = find(client, ids)
        if not records and len(items(",".join(ids))) == 1:
            raise NotFound(ids[0])
    else:
        since = datetime.now(UTC) - MIN_JOB_AGE
        all = given["states"] not in ("PD", "PD,R")
        records = client.list(all=all, ended_after=since, user=only_user(given))
    jobs = chosen(client, records, given)
    if "array" not in given and "start" not in given:
        jobs = folded(jobs)
    jobs.sort(key=lambda job: job.record.id)
    for key in reversed(items(given.get("sort") or ("S" if "start" in given else "P,t"))):
        field = column_format.by_letter(f"%{key.lstrip('+-')}", _FIELDS)[-1].field
        jobs.sort(key=lambda job: _natural(str(field.value(job))), reverse=key[0] == "-")
    return jobs


def _natural(text: str) -> list[Any]:
    """Return a sort key that orders numbers by value, and durations by their number of parts."""
    parts = re.split(r"(\d+)", text, flags=re.ASCII)
    is_duration = re.fullmatch(r"[\d-]+(:\d\d)+", text)
    numbers = (int(part) if place % 2 else part for place, part in enumerate(parts))
    return [len(parts) if is_duration else 0, *numbers]
