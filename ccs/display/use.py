"""What a job uses of what it has asked for, in words."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ccs.client.results import Record
from ccs.model.notation import format_duration, format_size, listing
from ccs.model.time import DAY, HOUR, MINUTE

if TYPE_CHECKING:
    from ccs.client.top import RunningJob

UNKNOWN = "-"


def cpus(used: float | None) -> str:
    return UNKNOWN if used is None else f"{used:.1f}" if used < 99.95 else f"{used:.0f}"


def size(mib: float | None) -> str:
    """Leave the tenths out of a large size, so that a column stays narrow."""
    if mib is None:
        return UNKNOWN
    whole = int(mib)
    return format_size(whole - whole % 1024 if whole >= 100 * 1024 else whole)


def load(per_cent: float | None) -> str:
    return UNKNOWN if per_cent is None else f"{per_cent:.0f}%"


def time_so_far(record: Record) -> str:
    """`12m/1h`. A job that extends by itself has no limit to show."""
    ran = int((datetime.now(UTC) - (record.start or record.submitted)).total_seconds())
    limit = "" if record.open_ended else f"/{_briefly(int(record.time_limit.total_seconds()))}"
    return _briefly(max(ran, 0)) + limit


def _briefly(seconds: int) -> str:
    unit = HOUR if seconds >= DAY else MINUTE if seconds >= 2 * MINUTE else 1
    return (
        f"{seconds}s" if unit == 1 and seconds % MINUTE else format_duration(seconds // unit * unit)
    )


def idle_mark(job: "RunningJob") -> str:
    if not job.idle_gpus:
        return ""
    return "idle" if job.idle_gpus == job.record.gpus else f"{job.idle_gpus} idle"


def gap(job: "RunningJob") -> str:
    """Say why a job has no figures, or only some."""
    nodes = job.record.node_count
    if job.record.emulated:
        return "emulated"
    if not job.sample:
        return "not measured"
    return f"{job.measured_nodes} of {nodes} nodes measured" if job.measured_nodes < nodes else ""


def idle(record: Record, idle_gpus: int) -> str:
    if not idle_gpus:
        return ""
    if idle_gpus == record.gpus:
        return "its GPU has no load" if idle_gpus == 1 else f"its {idle_gpus} GPUs have no load"
    return f"{idle_gpus} of its {record.gpus} GPUs {'has' if idle_gpus == 1 else 'have'} no load"


def share_of_request(record: Record) -> str:
    """`22% of its CPUs, 15% of its memory and 8% of its time`."""
    if record.cpu_time is None or not record.state.is_final:
        return ""
    parts = []
    if record.cpu_seconds:
        # What it has held is counted in whole seconds, so a short job could seem to use more.
        parts.append((min(record.cpu_time.total_seconds() / record.cpu_seconds, 1), "CPUs"))
    if record.peak_memory_mib and record.memory_mib:
        parts.append((record.peak_memory_mib * record.node_count / record.memory_mib, "memory"))
    has_one_limit = not (record.open_ended or record.elements or record.restartable)
    if record.start and record.end and has_one_limit:
        parts.append((min((record.end - record.start) / record.time_limit, 1), "time"))
    return listing(f"{_per_cent(share)} of its {what}" for share, what in parts)


def _per_cent(share: float) -> str:
    return "under 1%" if share < 0.005 else f"{share:.0%}"


def of_gpus(record: Record) -> str:
    mean, peak = record.mean_gpu_load, record.peak_gpu_memory_mib
    parts = (
        "" if mean is None else f"{load(mean)} load on average",
        "" if peak is None else f"{format_size(peak)} of GPU memory at most",
    )
    return ", and ".join(filter(None, parts))
