"""Reads what the options of an `srun` ask of its job."""

from collections.abc import Mapping

from ccs.client.results import Record
from ccs.compat.slurm.step_placement import Room, Step
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.parsing.slurm.getopt import Given, read
from ccs.parsing.slurm.notation import parse_number, parse_size
from ccs.parsing.slurm.resources import gpus_asked, named_hosts, node_range, own_resources

GPU_OPTIONS = {"gpus", "gres", "gpus-per-node", "gpus-per-task"}


def usable(rooms: Mapping[str, Room], given: Given) -> dict[str, Room]:
    named, excluded = named_hosts(given), set(named_hosts(given, "exclude"))
    if outside := [node for node in named if node not in rooms]:
        raise Refused(f"The job does not have {fold_hosts(outside)}. It has {fold_hosts(rooms)}.")
    first = read(given, "relative", lambda text: parse_number(text, least=0))
    least = (read(given, "nodes", node_range) or (0,))[0]
    others = [node for node in rooms if node not in named and node not in excluded]
    named += others[: max(least - len(named), 0)] if named else ()  # As in Slurm, they fill up.
    nodes = (named or list(rooms))[first:]
    return {node: rooms[node] for node in nodes if node not in excluded}


def names_gpus(given: Given) -> bool:
    """A --gres that names only other resources says nothing about GPUs."""
    gres = given.get("gres", "").lower()
    return gres == "none" or "gpu" in gres or bool(given.keys() & GPU_OPTIONS - {"gres"})


def step_of(given: Given, job: Record, cpus_of_job: int) -> Step:
    """`cpus_of_job` is the job's number of CPUs for each task."""
    tasks, per_node, cpus, per_gpu, cpus_per_gpu = (
        read(given, name, parse_number)
        for name in ("ntasks", "ntasks-per-node", "cpus-per-task", "ntasks-per-gpu", "cpus-per-gpu")
    )
    nodes, gpus = read(given, "nodes", node_range), gpus_asked(given)[1]
    each = gpus.get("gpus_per_task", 0)
    on_node = None if each else gpus.get("gpus_per_node")
    total = 0 if each or on_node else gpus.get("gpus", 0)
    if not gpus and names_gpus(given):
        on_node = 0
    if per_gpu and not (tasks or per_node):
        tasks, per_node = total * per_gpu or None, (on_node or 0) * per_gpu or None
    elif per_gpu and not gpus and on_node is None:
        total, on_node = (
            (0, -(-per_node // per_gpu)) if per_node else (-(-(tasks or 0) // per_gpu), None)
        )
    if cpus_per_gpu:  # What the step leaves open is as in the job.
        count = nodes[0] if nodes else min(tasks or job.node_count, job.node_count)
        all_tasks = tasks or count * (per_node or max((job.tasks or 1) // job.node_count, 1))
        all_gpus = total or each * all_tasks or count * (on_node or job.gpus // job.node_count)
        cpus = -(-cpus_per_gpu * all_gpus // all_tasks)
    for name, amount in (read(given, "gres", own_resources) or {}).items():
        if amount > job.resources.get(name, 0) and not job.exclusive:
            raise Refused(f"The job has {job.resources.get(name, 0)} of {name}, and not {amount}.")
    is_exact = bool(given.keys() & {"exact", "exclusive", "cpus-per-task", "cpus-per-gpu"})
    return Step(
        tasks=tasks,
        nodes=nodes,
        tasks_per_node=per_node,
        cpus_per_task=cpus or cpus_of_job,
        is_overcommitted="overcommit" in given,
        is_exact=is_exact and "whole" not in given,
        gpus_per_node=on_node,
        gpus_per_task=each,
        gpus=total,
        memory_mib=read(given, "mem", parse_size) or 0,
        memory_per_cpu_mib=read(given, "mem-per-cpu", parse_size) or 0,
        memory_per_gpu_mib=read(given, "mem-per-gpu", parse_size) or 0,
    )
