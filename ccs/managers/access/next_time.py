"""Decides whether a finished job's run is a sound basis for advice, and gathers what that needs."""

from ccs.forecast.size_advice import Room, Run, after_memory_kill, after_success, after_timeout
from ccs.model.machine import Island, Sharing
from ccs.model.slot import nodes_of
from ccs.model.states import State
from ccs.model.use import GpuTotals
from ccs.store.rows import Row, placement_from_json, progress_from_json, terms_from_json


def next_time(row: Row, island: Island) -> list[str]:
    """Return options for another run. A crash, a cancel or a run in several attempts gives none."""
    if not State(row.state).is_final or row.attempt != 1 or row.started is None:
        return []
    terms, progress = terms_from_json(row.terms), progress_from_json(row.progress)
    has_one_shape = not (terms.range or terms.longest or terms.restartable)
    if not has_one_shape or progress.cpu_time_ms is None or progress.peak_memory_mib is None:
        return []
    if row.state == State.COMPLETED:
        advise = after_success
    elif row.state == State.TIMEOUT and not progress.cut_short:
        advise = after_timeout
    elif row.state == State.FAILED and progress.failure == "memory":
        advise = after_memory_kill
    else:
        return []
    demand, nodes = terms.demand, max(row.nodes, 1)
    run = Run(
        terms,
        seconds=row.ended - row.started,
        limit=row.duration,
        tasks=demand.tasks or nodes * (demand.tasks_per_node or 1),
        cpus=row.cpus,
        memory_mib=row.memory_mib // nodes,
        cpu_seconds=progress.cpu_time_ms / 1000,
        peak_memory_mib=progress.peak_memory_mib,
        gpu_totals=GpuTotals(*progress.gpu_totals or ()),
    )
    room = _room(row, run, island)
    return advise(run, room) if room else []


def _room(row: Row, run: Run, island: Island) -> Room | None:
    demand, names = run.terms.demand, set(nodes_of(placement_from_json(row.placement)))
    nodes = [node for node in island.nodes if node.name in names]
    partition = next((it for it in island.partitions if it.name == demand.partition), None)
    if not (nodes and partition):
        return None
    # A limit below the job's own time cannot be one that applies to the job.
    limits = (it.max_time for it in island.limits if it.max_time and it.max_time >= run.limit)
    return Room(
        time=min((partition.max_time, *limits)),
        memory_mib=min(node.memory_mib for node in nodes),
        gpu_memory_mib=min((gpu.memory_mib for node in nodes for gpu in node.gpus), default=0),
        is_shared=partition.sharing is Sharing.SHARED and not demand.is_whole,
    )
