"""The fields of a step's measurements, which `sacct` and `sstat` share."""

from datetime import timedelta

from ccs.compat.slurm.accounting_table import widths_in
from ccs.parsing.slurm.notation import format_duration, format_size

WIDTHS = widths_in(
    """AveCPU%10 AveCPUFreq%10 AveDiskRead%14 AveDiskWrite%14 AvePages%10 AveRSS%10 AveVMSize%10
    ConsumedEnergy%14 ConsumedEnergyRaw%17 MaxDiskRead%12 MaxDiskReadNode%15 MaxDiskReadTask%15
    MaxDiskWrite%12 MaxDiskWriteNode%16 MaxDiskWriteTask%16 MaxPages%8 MaxPagesNode%12
    MaxPagesTask%14 MaxRSS%10 MaxRSSNode%10 MaxRSSTask%10 MaxVMSize%10 MaxVMSizeNode%14
    MaxVMSizeTask%14 MinCPU%10 MinCPUNode%10 MinCPUTask%10 NTasks%8 ReqCPUFreq%10 ReqCPUFreqGov%13
    ReqCPUFreqMax%13 ReqCPUFreqMin%13 TRESUsageInAve%14 TRESUsageInMax%14 TRESUsageInMaxNode%18
    TRESUsageInMaxTask%18 TRESUsageInMin%14 TRESUsageInMinNode%18 TRESUsageInMinTask%18
    TRESUsageInTot%14 TRESUsageOutAve%15 TRESUsageOutMax%15 TRESUsageOutMaxNode%19
    TRESUsageOutMaxTask%19 TRESUsageOutMin%15 TRESUsageOutMinNode%19 TRESUsageOutMinTask%19
    TRESUsageOutTot%15"""
)
NOT_SET = {
    **dict.fromkeys(("ConsumedEnergy", "ConsumedEnergyRaw"), "0"),
    **dict.fromkeys(("ReqCPUFreq", "ReqCPUFreqGov", "ReqCPUFreqMax", "ReqCPUFreqMin"), "Unknown"),
}
"""What Slurm shows where these have no value. The other fields are empty then."""


def clock(length: timedelta) -> str:
    return format_duration(length, full=True)


def cpu_clock(used: timedelta) -> str:
    """Under an hour, Slurm shows milliseconds."""
    if not used or used >= timedelta(hours=1):
        return clock(used)
    return f"{clock(used)[3:]}.{used.microseconds // 1000:03}"


def memory(mib: int | None, unit: str | None = None) -> str:
    return "" if mib is None else format_size(mib, unit or "K")


def tres_usage(cpu_time: timedelta | None, mib: int | None, unit: str | None = None) -> str:
    used = {"cpu": "" if cpu_time is None else clock(cpu_time), "mem": memory(mib, unit)}
    return ",".join(f"{name}={value}" for name, value in used.items() if value)
