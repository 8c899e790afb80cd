"""Slurm's `sstat`, which tells what running jobs use."""

from collections.abc import Sequence

from ccs.compat.slurm import usage_fields
from ccs.compat.slurm.accounting_table import print_table, read_columns, widths_in
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.job_fields import Job
from ccs.compat.slurm.job_filters import chosen, find
from ccs.compat.slurm.running_use import Use, measure
from ccs.compat.slurm.usage_fields import cpu_clock, memory, tres_usage
from ccs.model.errors import InvalidInput, NotFound
from ccs.model.hosts import split_list
from ccs.parsing.slurm.getopt import Grammar

_GRAMMAR = Grammar(
    "a,allsteps e,helpformat j,jobs+ n,noheader o,format|fields+ p,parsable P,parsable2 h,help",
    quietly="noconvert v,verbose",
)
_WIDTHS = usage_fields.WIDTHS | widths_in(
    "AllocTRES%10 SLUID%14 JobID%-12 Nodelist%20 Pids%20 AveDiskRead%12 AveDiskWrite%12"
)
_USUAL = """JobID MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxRSS MaxRSSNode MaxRSSTask
    AveRSS MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU MinCPUNode MinCPUTask AveCPU NTasks
    AveCPUFreq ReqCPUFreqMin ReqCPUFreqMax ReqCPUFreqGov ConsumedEnergy MaxDiskRead MaxDiskReadNode
    MaxDiskReadTask AveDiskRead MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask AveDiskWrite
    TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin
    TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax
    TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask
    TRESUsageOutTot"""


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if "helpformat" in given:
        print(*sorted(_WIDTHS, key=str.lower), sep="\n")
        return 0
    columns = read_columns(given.get("format") or _USUAL, _WIDTHS, "`sstat -e` lists them.")
    ids = [id for text in (given.get("jobs"), *operands) if text for id in split_list(text)]
    if not ids:
        raise InvalidInput("Name a running job, with -j ID.")
    rows = []
    with connect(given) as client:
        for id in ids:
            if not (jobs := chosen(client, find(client, [id]), {})):
                raise NotFound(id)
            if not (running := [job for job in jobs if job.state == "RUNNING"]):
                notice(f"error: no steps running for job {id}. `sacct -j {id}` tells its state.")
            elif id.partition(".")[2] not in ("", "batch"):
                notice(f"{id} is not measured by itself. The .batch row has the whole job.")
            rows += [_batch_step(job, measure(client, job)) for job in running]
    print_table(columns, [[row.get(name, "") for name, _ in columns] for row in rows], given)
    return 0


def _batch_step(job: Job, use: Use | None) -> dict[str, str]:
    """The figures are sums over the whole job, which therefore counts as one task."""
    row = usage_fields.NOT_SET | {"JobID": f"{job.id}.batch", "Nodelist": job.nodes, "NTasks": "1"}
    row["AllocTRES"] = job.tres
    if use is None:
        return row
    now = tres_usage(use.cpu_time, use.memory_mib)
    return row | {
        "AveCPU": cpu_clock(use.cpu_time),
        "MinCPU": cpu_clock(use.cpu_time),
        "AveRSS": memory(use.memory_mib),
        "MaxRSS": memory(use.peak_memory_mib),
        "MaxRSSNode": job.nodes,
        "TRESUsageInAve": now,
        "TRESUsageInTot": now,
        "TRESUsageInMax": tres_usage(use.cpu_time, use.peak_memory_mib),
    }
