"""Suggests what to ask for next time, from what one run of a job has used."""

import math
from typing import Final, NamedTuple

from ccs.model.notation import format_duration, format_size, round_limits
from ccs.model.terms import Terms
from ccs.model.time import DAY, MINUTE, Seconds
from ccs.model.use import GpuTotals

_HEADROOM: Final = 1.25
_TIME_HEADROOM: Final = 1.5
_LOAD_HEADROOM: Final = 1.5
_LEAST_MIB: Final = 256
_LEAST_GPU_MIB: Final = 1024
_GPU_SECONDS: Final = 30
"""A GPU's figures are samples, which say too little about a shorter run."""
_GPU_COVERAGE: Final = 0.8
_FRACTIONS: Final = (0.25, 0.5, 0.75)


class Run(NamedTuple):
    """One attempt: what it had, and what it used. Memory is that of one node."""

    terms: Terms
    seconds: Seconds
    limit: Seconds
    tasks: int
    cpus: int
    memory_mib: int
    cpu_seconds: float
    peak_memory_mib: int
    gpu_totals: GpuTotals


class Room(NamedTuple):
    """The most that a job can have where this one ran."""

    time: Seconds
    memory_mib: int
    gpu_memory_mib: int
    is_shared: bool
    """On whole nodes, asking for less gains nothing."""


def after_success(run: Run, room: Room) -> list[str]:
    if not room.is_shared:
        return _time_option(_TIME_HEADROOM * (run.seconds + 1), room)
    seconds, cpus = run.seconds + 1.0, max(run.cpus // run.tasks, 1)
    most_seconds = room.time / _TIME_HEADROOM
    enough = max(math.ceil(_HEADROOM * run.cpu_seconds / max(run.seconds, 1)), 1)
    # The job may have used all its CPUs in bursts, which will take longer with fewer.
    slower = seconds + run.cpu_seconds / enough
    # Of several tasks, one may have done all the work.
    if run.tasks == 1 and enough < cpus and slower <= most_seconds:
        seconds, cpus = slower, enough
    gpu_options, delay = _gpu_options(run, room, most_seconds - seconds)
    memory_mib = _round_size(max(_HEADROOM * run.peak_memory_mib, _LEAST_MIB))
    return [
        *("--cpus", str(cpus), "--mem", format_size(min(memory_mib, room.memory_mib))),
        *_time_option(_TIME_HEADROOM * (seconds + delay), room),
        *gpu_options,
    ]


def after_memory_kill(run: Run, room: Room) -> list[str]:
    """Nothing else is advised, since the run has not shown what the whole job takes."""
    more = format_size(most := min(_round_size(2 * run.memory_mib), room.memory_mib))
    is_own_limit = run.peak_memory_mib >= run.memory_mib  # Otherwise the node itself ran out.
    return ["--mem", more] if is_own_limit and most > 1.1 * run.memory_mib else []


def after_timeout(run: Run, room: Room) -> list[str]:
    is_own_limit = run.limit == run.terms.duration and run.seconds >= run.limit
    return _time_option(2 * run.limit, room) if is_own_limit and room.time > run.limit else []


def _gpu_options(run: Run, room: Room, most_delay: float) -> tuple[list[str], float]:
    """Return the options for GPUs, and by how many seconds a smaller part may delay the job."""
    demand, totals = run.terms.demand, run.gpu_totals
    model = f"{demand.gpu_model}:" if demand.gpu_model else ""
    if demand.gpus_per_node:
        return ["--gpus-per-node", f"{model}{demand.gpus_per_node}"], 0
    unchanged = ["--gpus", f"{model}{demand.gpu_fraction or demand.gpus}"] if demand.gpus else []
    is_measured = totals.measured_ms >= 1000 * max(_GPU_SECONDS, _GPU_COVERAGE * run.seconds)
    load, peak = (totals.mean_load or 0) / 100, totals.peak_memory_mib
    if demand.gpus != 1 or run.terms.deploy or not is_measured or peak is None:
        return unchanged, 0
    memory_mib = _round_size(max(_HEADROOM * peak, _LEAST_GPU_MIB))
    needed = max(_LOAD_HEADROOM * load, memory_mib / max(room.gpu_memory_mib, 1))
    if (fraction := next((it for it in _FRACTIONS if it >= needed), None)) is None:
        return ["--gpus", f"{model}1"], 0
    delay = run.seconds * load / fraction if fraction < demand.gpu_weight else 0
    if delay > max(most_delay, 0):
        return unchanged, 0
    return ["--gpus", f"{model}{fraction}", "--gpu-mem", format_size(memory_mib)], delay


def _time_option(seconds: float, room: Room) -> list[str]:
    limits = round_limits(int(seconds) + DAY)
    limit = next(it for it in limits if it >= max(seconds, MINUTE))
    return ["--time", format_duration(min(limit, room.time))]


def _round_size(mib: float) -> int:
    """Round up to a size that people would write, and that `format_size` shows exactly."""
    unit = 128 if mib <= 1024 else 512 if mib <= 4096 else 1024 if mib <= 2**20 else 2**19
    return math.ceil(mib / unit) * unit
