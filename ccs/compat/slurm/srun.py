"""`srun`: a step of the job that it is called in, or else of a job that it makes."""

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import ccs
from ccs.client.results import Record
from ccs.compat.slurm import mpi
from ccs.compat.slurm.allocation import Allocation
from ccs.compat.slurm.connect import connect_for_long
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.srun_attach import attend
from ccs.compat.slurm.step_placement import Room, Step
from ccs.compat.slurm.step_request import GPU_OPTIONS, names_gpus, step_of, usable
from ccs.compat.slurm.step_resources import StepResources
from ccs.compat.slurm.step_tasks import tasks_of
from ccs.model.errors import InvalidInput, Refused
from ccs.model.hosts import fold_hosts
from ccs.parsing.command import own_environment
from ccs.parsing.slurm import options, pyxis
from ccs.parsing.slurm.binding import binding_of
from ccs.parsing.slurm.getopt import Given, read
from ccs.parsing.slurm.job_wrapper import Seat, allocation_variables
from ccs.parsing.slurm.notation import format_size, parse_number
from ccs.parsing.slurm.request import exported
from ccs.parsing.slurm.resources import spelled_out

_OF_THE_JOB = {
    *("time", "nodes", "nodelist", "nodefile", "exclude", "gpus", "gres", "gpus-per-node"),
    *("mem", "mem-per-cpu", "mem-per-gpu", "cpus-per-gpu", "exclusive"),
}
"""For an srun that makes a job, these options size the job, and its step takes all of that."""


def main(words: Sequence[str]) -> int:
    given, command = options.SRUN.read(words, mixed=False)
    if mpi.chosen(given) == "list":
        print(mpi.LISTING)
        return 0
    if not command:
        raise InvalidInput("No command given to execute.")
    if ":" in command:
        raise InvalidInput("ccs has no heterogeneous steps. Start an srun for each part.")
    # Not SLURM_JOB_ID, which may be that of a real Slurm around this island.
    id = given.get("jobid") or os.environ.get("CCS_JOB_ID")
    if not id:
        options.forget_outer_job()
    given = spelled_out(given)
    inherited = options.from_environment(options.SRUN, options.STEP_VARIABLES)
    for name in (*GPU_OPTIONS, "ntasks-per-gpu") if names_gpus(given) else ():
        inherited.pop(name, None)
    given = options.overridden(inherited, given)
    pyxis.container(given)  # Refuse a mistake before the job waits for its nodes.
    with connect_for_long(given, start=not id) as client:
        if id:
            options.vet(given, notice, "srun", of_step=True)
            return _run_step(client, client.get(id), given, command)
        variables = options.from_environment(options.SRUN, options.SRUN_VARIABLES)
        asked = options.overridden(variables, given)
        asked = {"job-name": os.path.basename(command[0])} | asked
        with Allocation(client, asked, "srun") as allocation:
            os.environ.update(allocation.variables())
            own = {name: given[name] for name in given.keys() - _OF_THE_JOB}
            allocation.status = _run_step(client, allocation.job, own, command)
        return allocation.status


def _run_step(client: "ccs.Client", job: Record, given: Given, command: list[str]) -> int:
    seats = client.tasks.seats(job)
    rooms = {s.node: Room(s.tasks, range(s.cpus), range(s.gpus), s.memory_mib) for s in seats}
    is_inside = os.environ.get("SLURM_JOB_ID") == os.environ.get("CCS_JOB_ID") == str(job.id)
    # An srun under another, as in the shell of `srun --pty bash`, would wait for its own parent.
    is_nested = bool(os.environ.get("SLURM_STEP_ID"))
    if is_inside and not is_nested:
        given = _changed_counts(sum(seat.tasks for seat in seats), given) | given
    step, candidates = step_of(given, job, _cpus_per_task(job, is_inside)), usable(rooms, given)
    rules = binding_of(given, step.gpus_per_task)
    _check_fit(step, candidates, job)
    resources = StepResources(job.id)
    id = resources.id
    if is_nested or "overlap" in given:
        placed = resources.overlap(step, candidates)
    else:
        placed = resources.take(step, candidates, _while_waiting(f"{job.id}.{id}", given))

    shared = allocation_variables(job.id, [Seat(s.node, s.tasks, s.cpus) for s in seats], {})
    # A script may rename its job for its tasks, which is how Lightning is told to ignore Slurm.
    name = os.environ.get("SLURM_JOB_NAME") if is_inside else None
    shared |= {"SLURM_JOB_NAME": name or job.name, "SLURM_JOB_USER": job.user}
    shared |= dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(id))
    added, everything = exported(given)
    own = {os.fsdecode(name): os.fsdecode(value) for name, value in own_environment().items()}
    kept = {k: v for k, v in own.items() if everything or k.startswith(("SLURM", "CCS_"))}
    container = pyxis.container(given)
    if not (container or "multi-prog" in given):
        command[0] = _resolved(command[0], given.get("chdir", "."))
    tasks = list(tasks_of(command, placed, rules, given, kept | shared))
    if container:
        container["image_env"] = [*(container.get("image_env") or ()), *added]
    launch = {
        "shares": {node: it.share for node, it in placed.items()},
        "binding": rules.binding._replace(cpus_per_task=step.cpus_per_task),
        **container,
    }
    return attend(client, job, command, tasks, kept | added | shared, given, launch)


def _cpus_per_task(job: Record, is_inside: bool) -> int:
    """The job's own number may come from --cpus-per-gpu or --mincpus, which bind no task."""
    if not is_inside:
        return job.cpus_per_task or 1
    return parse_number(os.environ.get("SLURM_CPUS_PER_TASK") or "1")


def _check_fit(step: Step, rooms: Mapping[str, Room], job: Record) -> None:
    if step.place(rooms):
        return
    cause = "More processors requested than permitted"
    if replace(step, memory_mib=0, memory_per_cpu_mib=0, memory_per_gpu_mib=0).place(rooms):
        cause = "Memory specification can not be satisfied"
    raise Refused(
        f"Unable to create step for job {job.id}: {cause}. It has {job.cpus} CPUs, "
        f"{format_size(job.memory_mib)} and {job.gpus} GPUs on {fold_hosts(job.nodes)}."
    )


def _resolved(program: str, directory: str) -> str:
    """As in Slurm, a program that is not on PATH is sought in the working directory."""
    is_here = "/" not in program and not shutil.which(program)
    return f"./{program}" if is_here and shutil.which(program, path=directory) else program


def _changed_counts(tasks: int, given: Given) -> Given:
    """A script can change SLURM_NTASKS for its steps, and an overcommitted job has its own."""
    if given.keys() & {"ntasks", "ntasks-per-node"}:
        return {}
    if os.environ.get("SLURM_NTASKS", str(tasks)) != str(tasks):
        return {"ntasks": os.environ["SLURM_NTASKS"]}
    per_node = "overcommit" in given and os.environ.get("SLURM_NTASKS_PER_NODE")
    return {"ntasks-per-node": per_node} if per_node else {}


def _while_waiting(step: str, given: Given) -> Callable[[], None]:
    patience = read(given, "immediate", lambda text: parse_number(text or "1", least=0) or 1)
    since, tell_once = time.monotonic(), cache(notice)

    def on_wait() -> None:
        if patience and time.monotonic() - since > patience:
            raise Refused(f"Unable to create step {step}: Requested nodes are busy")
        if "quiet" not in given:
            tell_once(f"Step {step} waits for its turn. Steps share a node with --exact or -c.")

    return on_wait
