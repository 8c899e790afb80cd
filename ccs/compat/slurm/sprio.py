"""Slurm's `sprio`. ccs adds up no factors, so this lists the waiting jobs as they will start."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache

import ccs
from ccs.compat.slurm import column_format
from ccs.compat.slurm.column_format import Field, fixed
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.job_fields import Job
from ccs.compat.slurm.job_filters import find, in_queue
from ccs.model.errors import InvalidInput, NotFound
from ccs.model.states import State
from ccs.parsing.slurm.getopt import Given, Grammar

_GRAMMAR = Grammar(
    """h,noheader j,jobs|job? l,long M,clusters|cluster= n,norm o,format= p,partition= S,sort=
    u,user|users= w,weights helpformat""",
    quietly="v,verbose federation local sibling",
)
_FORMATS = {
    ("norm", "long"): "%.15i %9r %.8u %10y %10a %10b %10f %10j %10p %10q %20t",
    ("long",): "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T",
    ("norm",): "%.15i %9r %10y %10f",
    (): "%.15i %9r %.10Y %.10S",
}
_UNWEIGHTED = {"A": "AGE", "B": "ASSOC", "J": "JOBSIZE", "P": "PARTITION", "Q": "QOS"}
_WHERE_TO_LOOK = "`squeue --start` shows each job's start, and `ccs why ID` what it waits for."


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if operands and "jobs" not in given:
        raise InvalidInput(f"{operands[0]!r} is a stray argument. For a job, write -j ID.")
    if "weights" in given:
        raise InvalidInput(f"ccs plans by a policy, which has no weights. {_WHERE_TO_LOOK}")
    ids = list(filter(None, [given.get("jobs"), *operands]))
    with connect(given) as client:
        fields = _fields(cache(lambda: _fair_shares(client)))
        if "helpformat" in given:
            print(column_format.listing(fields, by_letter=True))
            return 0
        columns = column_format.by_letter(_format(given), fields)
        waiting = in_queue(client, ids, given | {"states": "PD"})
        if ids and not waiting and not find(client, ids):
            raise NotFound(ids[0])
        jobs = [job for job in waiting if job.record.state is not State.HELD]
        jobs.sort(key=lambda job: job.start.timestamp() if job.start else math.inf)
        jobs = column_format.in_order(jobs, given.get("sort", ""), fields)
        column_format.show(columns, jobs, header="noheader" not in given)
    if sys.stdout.isatty():
        notice(f"the plan decides the order, and PRIORITY is an operator's. {_WHERE_TO_LOOK}")
    return 0


def _format(given: Given) -> str:
    flags, text = next(pair for pair in _FORMATS.items() if set(pair[0]) <= given.keys())
    return given.get("format") or (not flags and os.environ.get("SPRIO_FORMAT")) or text


def _fair_shares(client: "ccs.Client") -> dict[tuple[str | None, str | None], float | None]:
    return {(it.user, it.account): it.factor for it in client.access.shares().standings}


def _fields(
    shares: Callable[[], dict[tuple[str | None, str | None], float | None]],
) -> list[Field[Job]]:
    def fair_share(job: Job) -> str:
        return f"{shares().get((job.record.user, job.record.account)) or 0:.7f}"

    return [
        Field("i", "JOBID", lambda job: job.record.id),
        Field("r", "PARTITION", lambda job: job.record.partition),
        Field("u", "USER", lambda job: job.record.user),
        Field("o", "ACCOUNT", lambda job: job.record.account or ""),
        Field("n", "QOSNAME", lambda job: job.label("qos", "")),
        Field("c", "CLUSTER", lambda job: job.lookups.cluster),
        Field("Y", "PRIORITY", lambda job: job.record.priority),
        Field("y", "PRIORITY", lambda job: f"{job.record.priority / 2**32:.14f}"),
        Field("S", "SITE", lambda job: job.record.priority),
        Field("f", "FAIRSHARE", fair_share),
        # The rest is what Slurm shows for a factor without weight.
        *(fixed(letter, head, "0") for letter, head in _UNWEIGHTED.items()),
        *(fixed(letter.lower(), head, "0.0000000") for letter, head in _UNWEIGHTED.items()),
        fixed("F", "FAIRSHARE", "0"),
        fixed("N", "NICE", "0"),
        fixed("T t", "TRES", ""),
    ]
