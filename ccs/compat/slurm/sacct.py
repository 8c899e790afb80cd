"""Slurm's `sacct`, which lists finished and running jobs."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

import ccs
from ccs.compat.slurm import json_output, sacct_fields
from ccs.compat.slurm.accounting_table import print_table, read_columns
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.job_fields import Job
from ccs.compat.slurm.job_filters import chosen, find, folded, only_user
from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given, Grammar, read
from ccs.parsing.slurm.notation import midnight, parse_instant

_GRAMMAR = Grammar(
    """a,allusers A,account|accounts= b,brief E,endtime= e,helpformat j,jobs+ l,long
    M,clusters|cluster= n,noheader N,nodelist= o,format|fields+ p,parsable P,parsable2 q,qos=
    r,partition= S,starttime= s,states|state= u,user|uid= W,wckey|wckeys= X,allocations
    delimiter= name= units= json h,help""",
    quietly="D,duplicates L,allclusters local noconvert v,verbose federation use-local-uid",
)
_USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = """JobID JobIDRaw JobName Partition MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxRSS
    MaxRSSNode MaxRSSTask AveRSS MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU MinCPUNode
    MinCPUTask AveCPU NTasks AllocCPUS Elapsed State ExitCode AveCPUFreq ReqCPUFreqMin ReqCPUFreqMax
    ReqCPUFreqGov ReqMem ConsumedEnergy MaxDiskRead MaxDiskReadNode MaxDiskReadTask AveDiskRead
    MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask AveDiskWrite ReqTRES AllocTRES TRESUsageInAve
    TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode
    TRESUsageInMinTask TRESUsageInTot TRESUsageOutMax TRESUsageOutMaxNode TRESUsageOutMaxTask
    TRESUsageOutAve TRESUsageOutTot"""


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if operands:
        raise InvalidInput(f"{operands[0]!r} is a stray argument. For a job, write -j ID.")
    unit = given.get("units", "").upper() or None
    if unit not in (None, *"KMGTP"):
        raise InvalidInput("--units is one of K, M, G, T and P.")
    if "helpformat" in given:
        print(*sorted(sacct_fields.WIDTHS, key=str.lower), sep="\n")
        return 0
    own = _LONG if "long" in given else _BRIEF if "brief" in given else None
    format = given.get("format") or own or os.environ.get("SACCT_FORMAT") or _USUAL
    columns = read_columns(format, sacct_fields.WIDTHS, "`sacct -e` lists them.")
    of_job, of_step = sacct_fields.of_job(unit), sacct_fields.of_batch_step(unit)
    has_steps, rows = "allocations" not in given, []
    with connect(given) as client:
        jobs = folded(_jobs(client, given))
        if "json" in given:
            json_output.show("jobs", (json_output.accounted_job(job, has_steps) for job in jobs))
            return 0
        for job in jobs:
            for values in (of_job, of_step) if job.started and has_steps else (of_job,):
                rows.append([str(values[name](job)) for name, _ in columns])
    print_table(columns, rows, given)
    return 0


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
