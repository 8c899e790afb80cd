"""The fields of `sacct`, for a job and for its `.batch` row."""

from collections.abc import Callable
from datetime import timedelta
from typing import TypeAlias

from ccs.compat.slurm import usage_fields
from ccs.compat.slurm.accounting_table import widths_in
from ccs.compat.slurm.job_fields import NOTICES, NULL, Job
from ccs.compat.slurm.usage_fields import clock, cpu_clock, memory, tres_usage
from ccs.parsing.slurm.notation import format_instant, format_size

Values: TypeAlias = dict[str, Callable[[Job], object]]

WIDTHS = usage_fields.WIDTHS | widths_in(
    """Account%10 AdminComment%15 AllocCPUS%10 AllocNodes%10 AllocTRES%10 AssocID%7 BlockID%16
    Cluster%10 Comment%14 Constraints%19 Container%19 CPUTime%10 CPUTimeRAW%10 DBIndex%-10
    DerivedExitCode%15 Elapsed%10 ElapsedRaw%10 Eligible%19 End%19 Exclusive%14 ExitCode%8 Extra%14
    FailedNode%8 Flags%19 GID%6 Group%9 JobID%-12 JobIDRaw%-12 JobName%10 Layout%9 Licenses%10
    McsLabel%12 NCPUS%10 NNodes%8 NodeList%15 OriginalSLUID%14 OverSubscribe%14 Partition%10
    Planned%10 PlannedCPU%10 PlannedCPURAW%13 Priority%10 QOS%10 QOSRAW%6 QOSREQ%10 Reason%22
    ReqCPUS%8 ReqMem%10 ReqNodes%8 ReqReservation%20 ReqTRES%10 Reservation%20 ReservationId%8
    Reserved%10 Restarts%8 ResvCPU%10 ResvCPURAW%10 SegmentSize%11 SLUID%14 Start%19 State%10
    StdErr%20 StdIn%20 StdOut%20 Submit%19 SubmitLine%20 Suspended%10 SystemComment%15 SystemCPU%10
    Timelimit%10 TimelimitRaw%12 TotalCPU%10 UID%6 User%9 UserCPU%10 WCKey%10 WCKeyID%10
    WorkDir%20"""
)
_NOT_SET = usage_fields.NOT_SET | dict.fromkeys(("Suspended", "SystemCPU", "UserCPU"), "00:00:00")
_RESERVATION = ("Reservation", "ReservationId", "ReqReservation")
_WAITING = ("Reserved", "Planned")
_WAITING_CPUS = ("ResvCPU", "PlannedCPU")
_WAITING_CPUS_RAW = ("ResvCPURAW", "PlannedCPURAW")
_OF_JOBS_ONLY = (
    *("Partition", "User", "UID", "Group", "GID", "Timelimit", "TimelimitRaw", "ReqMem", "ReqTRES"),
    *("QOS", "QOSREQ", "WorkDir", "SystemComment", *_WAITING, *_WAITING_CPUS, *_WAITING_CPUS_RAW),
)


def of_job(unit: str | None) -> Values:
    """Return a value for each field. `unit` is for sizes."""
    return {name: _always(_NOT_SET.get(name, "")) for name in WIDTHS} | {
        "JobID": lambda job: job.id,
        "JobIDRaw": lambda job: job.raw_id,
        "JobName": lambda job: job.record.name,
        "State": lambda job: job.state,
        "Reason": lambda job: job.reason,
        "ExitCode": lambda job: job.exit_code,
        "DerivedExitCode": lambda job: job.exit_code,
        "User": lambda job: job.record.user,
        "UID": lambda job: job.owner[0],
        "GID": lambda job: job.owner[1],
        "Group": lambda job: job.owner[2],
        "Account": lambda job: job.record.account or "",
        "Cluster": lambda job: job.lookups.cluster,
        "Partition": lambda job: job.record.partition,
        **dict.fromkeys(_RESERVATION, lambda job: job.record.inside or ""),
        "Priority": lambda job: job.record.priority,
        "Comment": lambda job: job.label("comment", ""),
        **dict.fromkeys(("QOS", "QOSREQ"), lambda job: job.label("qos", "")),
        "WCKey": lambda job: job.label("wckey", ""),
        "Constraints": lambda job: job.features,
        "Submit": lambda job: format_instant(job.record.submitted),
        "Eligible": lambda job: format_instant(job.eligible, "Unknown"),
        "Start": lambda job: format_instant(job.started, "Unknown"),
        "End": lambda job: format_instant(job.ended, "Unknown"),
        "Elapsed": lambda job: clock(job.elapsed),
        "ElapsedRaw": lambda job: int(job.elapsed.total_seconds()),
        "Timelimit": lambda job: clock(job.record.time_limit),
        "TimelimitRaw": lambda job: job.time_limit_minutes,
        "CPUTime": lambda job: clock(timedelta(seconds=job.record.cpu_seconds)),
        "CPUTimeRAW": lambda job: job.record.cpu_seconds,
        "TotalCPU": lambda job: cpu_clock(job.record.cpu_time or timedelta()),
        "NodeList": lambda job: job.nodes or "None assigned",
        "NNodes": lambda job: job.record.node_count,
        "AllocNodes": lambda job: job.record.node_count if job.started else 0,
        "ReqNodes": lambda job: job.record.node_count,
        "NCPUS": lambda job: job.record.cpus,
        "AllocCPUS": lambda job: job.record.cpus,
        "ReqCPUS": lambda job: job.record.cpus,
        "ReqMem": lambda job: format_size(job.record.memory_mib, unit),
        "MaxRSS": lambda job: memory(job.record.peak_memory_mib, unit),
        "AllocTRES": lambda job: job.tres if job.started else "",
        "ReqTRES": lambda job: job.tres,
        "WorkDir": lambda job: job.story.directory or "",
        "Container": lambda job: job.story.image or "",
        "StdIn": lambda job: job.files[0],
        "StdOut": lambda job: job.files[1],
        "StdErr": lambda job: job.files[2],
        "SystemComment": lambda job: job.label(NOTICES, ""),
        "Licenses": lambda job: job.licences.removesuffix(NULL),
        "Restarts": lambda job: job.restarts,
        "Exclusive": lambda job: job.exclusive,
        "OverSubscribe": lambda job: job.oversubscribe,
        **dict.fromkeys(_WAITING, lambda job: clock(job.waited_since(job.eligible))),
        **dict.fromkeys(_WAITING_CPUS, lambda job: clock(_cpus_waited(job))),
        **dict.fromkeys(_WAITING_CPUS_RAW, lambda job: int(_cpus_waited(job).total_seconds())),
    }


def of_batch_step(unit: str | None) -> Values:
    """Return the values of the row in which scripts look for the whole job's use.

    Clients multiply MaxRSS by NTasks. The peak is a node's, so each node counts as one task.
    """
    return {
        **of_job(unit),
        **dict.fromkeys(_OF_JOBS_ONLY, _always("")),
        "JobID": lambda job: f"{job.id}.batch",
        "JobIDRaw": lambda job: f"{job.raw_id}.batch",
        "JobName": _always("batch"),
        "NTasks": lambda job: job.record.node_count,
        "AveCPU": _mean_cpu_time,
        "MaxRSSNode": lambda job: "" if _total_peak(job) is None else job.nodes,
        "TRESUsageInMax": lambda job: tres_usage(None, job.record.peak_memory_mib, unit),
        "TRESUsageInTot": lambda job: tres_usage(job.record.cpu_time, _total_peak(job), unit),
    }


def _always(text: str) -> Callable[[Job], object]:
    return lambda _: text


def _cpus_waited(job: Job) -> timedelta:
    return timedelta(seconds=int(job.waited_since(job.eligible).total_seconds())) * job.record.cpus


def _mean_cpu_time(job: Job) -> str:
    used = job.record.cpu_time
    return "" if used is None else clock(used / job.record.node_count)


def _total_peak(job: Job) -> int | None:
    """The peak over several nodes together is not measured."""
    return job.record.peak_memory_mib if job.record.node_count == 1 else None
