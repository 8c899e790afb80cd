"""The scripts of the `slurm` launcher."""

import contextlib
import math
import os
import re
import shlex
import time
from collections.abc import Sequence
from typing import Any

from ccs.launchers.jobs import LONGEST_LIMIT, JobState, JobStatus, Order
from ccs.launchers.script import (
    NO_LIMIT,
    Options,
    call,
    job_environment,
    job_script,
    lasting,
    main,
    size,
)
from ccs.model.errors import CcsError
from ccs.model.time import DAY, HOUR
from ccs.parsing.slurm.notation import parse_duration

_PENDING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED")
_HELD = ("RESV_DEL_HOLD", "SPECIAL_EXIT")
_MAY_SHORTEN = "as long as allowed"
_TOO_LONG = re.compile(r"MaxWall|PartitionTimeLimit|time limit")
_COMMON_LIMITS = [hours * HOUR for hours in (720, 336, 168, 120, 96, 72, 48, 24, 12, 8, 4, 2, 1)]
"""Slurm does not say which limit of a QOS or an account a job is over, so these are tried."""
# With --time-min, Slurm settles the limit at the start. It is written [D-][H:]M:S.
_LIMIT = """limit=$(unset $(env | sed -n 's/^\\(SQUEUE_[A-Z0-9_]*\\)=.*/\\1/p')
    squeue -h -j "$SLURM_JOB_ID" -o %L | awk -F '[-:]' '/^[0-9]/ {
    print $NF + 60 * $(NF-1) + (NF > 2 ? 3600 * $(NF-2) : 0) + (NF > 3 ? 86400 * $1 : 0) }')"""


def start(order: Order, options: Options) -> str:
    if order.open_ended and not re.search(r"(^|\s)(-t|--time)", options.get("arguments", "")):
        limit: int | None = _partition_limit(options)
        while limit:
            try:
                return _submit(lasting(order, limit), options)
            except CcsError as error:
                limit = _next_shorter(limit) if _TOO_LONG.search(str(error)) else None
    return _submit(order, options)


def _partition_limit(options: Options) -> int:
    given = re.findall(r"(?:^|\s)(?:-p|--partition)[= ]*(\S+)", options.get("arguments", ""))
    named = given[-1] if given else options.get("partition", os.environ.get("SBATCH_PARTITION"))
    listed = call("sinfo", "--noheader", "--all", "--format=%P %l", environment=_unfiltered())
    limits = [
        parse_duration(limit) or NO_LIMIT
        for name, limit in map(str.split, listed.splitlines())
        if (name.rstrip("*") in named.split(",") if named else name.endswith("*"))
    ]
    return min(limits, default=NO_LIMIT)


def _next_shorter(limit: int) -> int | None:
    return next((each for each in _COMMON_LIMITS if each < limit), None)


def _submit(order: Order, options: Options) -> str:
    cpus, memory_mib = size(order, options)
    flags = {
        "job-name": order.name,
        "output": order.output.replace("%", "%%"),
        "chdir": order.directory,
        "export": "ALL",
        "nodes": order.nodes,
        "ntasks-per-node": cpus if order.nodes > 1 else 1,
        "cpus-per-task": 1 if order.nodes > 1 else cpus,
        "mem": memory_mib and f"{memory_mib}M",
        "gres": order.gpus and f"gpu:{order.gpus}",
        "time": math.ceil(order.most_seconds / 60),
        "time-min": math.ceil(order.seconds / 60),
        "begin": order.at and f"now+{max(0, order.at - int(time.time()))}",
        "nodelist": ",".join(order.on),
        "exclude": ",".join(order.exclude),
        "partition": options.get("partition"),
        "account": options.get("account"),
        "comment": LONGEST_LIMIT in order.environment and _MAY_SHORTEN,
    }
    printed = call(
        *("sbatch", "--parsable", "--no-requeue", *(["--nice"] if order.background else [])),
        *(f"--{flag}={value}" for flag, value in flags.items() if value),
        *shlex.split(options.get("arguments", "")),
        input=job_script(
            order, options, '"$SLURMD_NODENAME"', f'"${{limit:-{order.seconds}}}"', _LIMIT
        ),
        environment=job_environment(order),
    )
    return printed.strip().partition(";")[0]


def status(ids: Sequence[str], options: Options) -> dict[str, JobStatus]:
    # Asking by id fails once Slurm has forgotten the job.
    listed = call(
        *("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%S|%l|%r|%k"),
        environment=_unfiltered(),
    )
    jobs = {}
    rows = (line.split("|", 5) for line in listed.splitlines() if line.count("|") >= 5)
    for id, state, expected, limit, reason, comment in rows:
        if id in ids and state in _PENDING + _HELD:
            if comment == _MAY_SHORTEN and _TOO_LONG.search(reason):
                _shorten(id, limit)
            when = None
            with contextlib.suppress(ValueError):
                when = int(expected)
            jobs[id] = JobStatus(JobState.PENDING, when, "" if reason == "None" else reason)
        elif id in ids:
            jobs[id] = JobStatus(JobState.RUNNING)
    return jobs


def _shorten(id: str, limit: str) -> None:
    """Shorten a job that Slurm has accepted, and would leave pending for ever."""
    with contextlib.suppress(CcsError):
        if shorter := _next_shorter(parse_duration(limit) or NO_LIMIT):
            call("scontrol", "update", f"JobId={id}", f"TimeMin={min(shorter, DAY) // 60}")
            call("scontrol", "update", f"JobId={id}", f"TimeLimit={shorter // 60}")


def terminate(ids: Sequence[str], options: Options) -> None:
    if left := status(ids, options):
        call("scancel", *left, environment=_unfiltered())


def nodes(options: Options) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    words = ("sinfo", "--noheader", "--Node", "--format=%N|%R|%C|%m|%G|%f")
    for line in call(*words, environment=_unfiltered()).splitlines():
        name, partition, cpus, memory, gres, features = line.split("|", 5)
        _, idle, unavailable, total = map(int, cpus.split("/"))
        node = {
            "name": name,
            "partitions": [],
            "features": [] if features == "(null)" else features.split(","),
            "up": not unavailable,
            "cpus": total,
            "free_cpus": idle,
            "memory_mib": int(memory),
            "gpus": sum(map(int, re.findall(r"\bgpu:(?:[^:,(]+:)?(\d+)", gres))),
        }
        found.setdefault(name, node)["partitions"].append(partition)
    return list(found.values())


def extend(id: str, seconds: int, options: Options) -> None:
    """Slurm lets only its operators do this."""
    call("scontrol", "update", f"JobId={id}", f"TimeLimit=+{math.ceil(seconds / 60)}")


def _unfiltered() -> dict[str, str]:
    """Drop filters such as SQUEUE_PARTITION, which would hide a job and make it seem ended."""
    filters = ("SQUEUE_", "SINFO_", "SCANCEL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    return kept | {"SLURM_TIME_FORMAT": "%s"}


if __name__ == "__main__":
    main(start, status, terminate, nodes=nodes, extend=extend)
