"""`srun`: a step of the job that it is called in, or else of a job that it makes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import ccs
from ccs.client.results import Record
from ccs.client.tasks import Task
from ccs.compat.slurm import mpi
from ccs.compat.slurm.allocation import Allocation
from ccs.compat.slurm.connect import connect_for_long
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.srun_attach import attend
from ccs.compat.slurm.step_placement import FreeResources, Step, ranked
from ccs.compat.slurm.step_resources import StepResources
from ccs.model.errors import InvalidInput, Refused
from ccs.model.hosts import fold_hosts, fold_in_order
from ccs.parsing.command import own_environment
from ccs.parsing.slurm import options, pyxis
from ccs.parsing.slurm.getopt import Given, read
from ccs.parsing.slurm.job_wrapper import Seat, allocation_variables
from ccs.parsing.slurm.notation import format_counts, parse_number
from ccs.parsing.slurm.request import exported
from ccs.parsing.slurm.resources import gpus_asked, named_hosts, node_range

_OF_THE_JOB = {"time", "nodes", "nodelist", "nodefile", "exclude", "gpus", "gres", "gpus-per-node"}
# A task learns the job's GPUs only on its node. This wrapper keeps its share, by position.
_PICK_GPUS = (
    *("bash", "-c"),
    "for name in CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES CCS_GPU_INDICES CCS_GPU_UUIDS; do "
    '[[ ${!name} ]] && export "$name=$(cut -d, -f "$CCS_GPU_PLACES" <<<"${!name}")"; '
    'done; exec "$@"',
    "srun",
)


def main(words: Sequence[str]) -> int:
    given, command = options.SRUN.read(words, mixed=False)
    if mpi.chosen(given) == "list":
        print(mpi.LISTING)
        return 0
    if not command:
        raise InvalidInput("No command given to execute.")
    if ":" in command:
        raise InvalidInput("ccs has no heterogeneous steps. Start an srun for each part.")
    given = options.overridden(
        options.from_environment(options.SRUN, options.STEP_VARIABLES), given
    )
    pyxis.container(given)  # Refuse a mistake before the job waits for its nodes.
    # Not SLURM_JOB_ID, which may be that of a real Slurm around this island.
    id = given.get("jobid") or os.environ.get("CCS_JOB_ID")
    with connect_for_long(given, start=not id) as client:
        if id:
            options.vet(given, notice)
            return _run_step(client, client.get(id), given, command)
        if "overcommit" in given:
            raise InvalidInput("--overcommit cannot be honoured for a job: use it under salloc.")
        # Under a real Slurm, these variables describe its job, and ask nothing of ours.
        variables = {} if "SLURM_JOB_ID" in os.environ else options.SRUN_VARIABLES
        asked = options.overridden(options.from_environment(options.SRUN, variables), given)
        with Allocation(client, {"job-name": os.path.basename(command[0])} | asked) as allocation:
            os.environ.update(allocation.variables())
            own = {name: given[name] for name in given.keys() - _OF_THE_JOB}
            allocation.status = _run_step(client, allocation.job, own, command)
        return allocation.status


def _run_step(client: "ccs.Client", job: Record, given: Given, command: list[str]) -> int:
    seats = client.tasks.seats(job)
    rooms = {seat.node: FreeResources(seat.tasks, seat.cpus, seat.gpus) for seat in seats}
    usable, step = _usable(rooms, given), _step(job, given)
    if not (counts := step.spread(usable)):
        raise Refused(
            f"Unable to create step for job {job.id}: More processors requested than permitted. "
            f"It has {job.cpus} CPUs and {job.gpus} GPUs on {fold_hosts(rooms)}."
        )
    resources = StepResources(job.id, rooms)
    id = resources.next_id()
    # An srun under another, as in the shell of `srun --pty bash`, would wait for its own parent.
    if given.keys() & {"overlap", "overcommit"} or os.environ.get("SLURM_STEP_ID"):
        taken = {node: (n, list(range(step.gpus_for(n)))) for node, n in counts.items()}
    else:
        tell = (lambda text: None) if "quiet" in given else cache(notice)  # Say it only once.
        taken = resources.take(step, usable, lambda: tell(f"Step {job.id}.{id} waits for its turn"))

    shared = allocation_variables(job.id, [Seat(s.node, s.tasks, s.cpus) for s in seats], {})
    # A script may rename its job for its tasks, which is how Lightning is told to ignore Slurm.
    is_inside = os.environ.get("SLURM_JOB_ID") == os.environ.get("CCS_JOB_ID") == str(job.id)
    name = os.environ.get("SLURM_JOB_NAME") if is_inside else None
    shared |= {"SLURM_JOB_NAME": name or job.name, "SLURM_JOB_USER": job.user}
    shared |= dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(id))
    added, everything = exported(given)
    own = {os.fsdecode(name): os.fsdecode(value) for name, value in own_environment().items()}
    kept = {k: v for k, v in own.items() if everything or k.startswith(("SLURM", "CCS_"))}
    tasks = list(_tasks(taken, rooms, step, given))
    container = pyxis.container(given)
    if container:
        container["image_env"] = [*(container.get("image_env") or ()), *added]
    if step.gpus_for(1):
        command = [*_PICK_GPUS, *command]
    return attend(client, job, command, tasks, kept | added | shared, given, container)


def _usable(rooms: Mapping[str, FreeResources], given: Given) -> dict[str, FreeResources]:
    named, excluded = named_hosts(given), set(named_hosts(given, "exclude"))
    if outside := [node for node in named if node not in rooms]:
        raise Refused(f"The job does not have {fold_hosts(outside)}. It has {fold_hosts(rooms)}.")
    first = read(given, "relative", lambda text: parse_number(text, least=0))
    nodes = (named or list(rooms))[first:]
    return {node: rooms[node] for node in nodes if node not in excluded}


def _step(job: Record, given: Given) -> Step:
    tasks, per_node, cpus = (
        read(given, name, parse_number) for name in ("ntasks", "ntasks-per-node", "cpus-per-task")
    )
    nodes = read(given, "nodes", node_range)
    if not given.keys() & {"gpus", "gres", "gpus-per-node", "gpus-per-task"}:
        given = given | {"gpus-per-task": os.environ.get("SLURM_GPUS_PER_TASK", "0")}
    _, gpus = gpus_asked(given)
    if gpus.keys() == {"gpus"}:
        count = nodes[0] if nodes else min(tasks or job.node_count, job.node_count, gpus["gpus"])
        nodes, gpus = (count, count), {"gpus_per_node": -(-gpus["gpus"] // count)}
    step = Step(
        tasks=tasks,
        nodes=nodes,
        tasks_per_node=per_node,
        cpus_per_task=0 if "overcommit" in given else cpus or job.cpus_per_task or 1,
        gpus_per_task=gpus.get("gpus_per_task", 0),
        gpus_per_node=0 if "gpus_per_task" in gpus else gpus.get("gpus_per_node", 0),
    )
    return replace(step, tasks=1, nodes=None) if "pty" in given else step


def _tasks(
    taken: Mapping[str, tuple[int, list[int]]],
    rooms: Mapping[str, FreeResources],
    step: Step,
    given: Given,
) -> Iterator[Task]:
    distribution = given.get("distribution", "block").partition(":")[0].partition(",")[0]
    if distribution not in ("block", "cyclic", "*"):
        raise InvalidInput(
            f"--distribution={distribution} cannot be honoured: use block or cyclic."
        )
    counts = {node: count for node, (count, _) in taken.items()}
    ranks = ranked(counts, cyclic=distribution == "cyclic")
    common: dict[str, object] = {
        **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), len(ranks)),
        **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(counts)),
        **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), format_counts(counts.values())),
        "STEP_NODELIST": fold_in_order(counts),
    }
    if "cpus-per-task" in given:
        common["CPUS_PER_TASK"] = step.cpus_per_task
    places = {node: place for place, node in enumerate(counts)}
    ranks_on: dict[str, list[str]] = {node: [] for node in counts}
    for rank, (node, _) in enumerate(ranks):
        ranks_on[node].append(str(rank))
    source = given.get("input", "all").lower()
    for rank, (node, local) in enumerate(ranks):
        own = common | {"PROCID": rank, "LOCALID": local, "NODEID": places[node]}
        own |= {"GTIDS": ",".join(ranks_on[node]), "CPUS_ON_NODE": rooms[node].cpus}
        env = {f"SLURM_{name}": str(value) for name, value in own.items()}
        gpus, each = taken[node][1], step.gpus_per_task
        if gpus := gpus[local * each : (local + 1) * each] if each else gpus:
            env["CCS_GPU_PLACES"] = ",".join(str(place + 1) for place in gpus)
        is_fed = source == str(rank) if source.isdecimal() else source != "none"
        yield Task(node, env=env | {"SLURMD_NODENAME": node}, stdin=is_fed)
