"""`exec`, and the `rsh` through which `mpirun` reaches a job's nodes."""

import os
import signal
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import ccs
from ccs.cli.common.options import ID, island_option
from ccs.cli.common.output import notice
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts, fold_hosts
from ccs.model.notation import count

if TYPE_CHECKING:
    from ccs.client.tasks import Exit, Seat, Task

_MOST_NOTICES = 5
_FOR_TORCHRUN = ("PET_", "CCS_DEFAULTS")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("-j", "--job", type=ID, help="A running job of yours. By default the one we are in.")
@click.option("-n", "--tasks", type=click.IntRange(1), metavar="N", help="Only the first N tasks.")
@click.option("--per-node", is_flag=True, help="One task on each node, with all its CPUs.")
@click.option("--on", metavar="HOSTS", help="Only on these of the job's nodes.")
@click.option("-l", "--label", is_flag=True, help="Begin each line with its task's rank.")
@click.option(
    "--stdin",
    type=click.Choice(["first", "all", "none"]),
    default="first",
    help="Which tasks read stdin. By default the first.",
)
@click.option("--fail-fast", is_flag=True, help="End all tasks when one fails.")
@click.option("--no-mpi", is_flag=True, help="Run separate copies of an MPI program.")
@click.option(
    "--image", metavar="IMAGE", help="A container for each task, or `none`. By default the job's."
)
@click.option("--mount", multiple=True, metavar="SRC[:DST[:ro]]", help="Add a path to --image.")
@island_option
def exec_(
    words: tuple[str, ...],
    job: str | None,
    tasks: int | None,
    per_node: bool,
    on: str | None,
    label: bool,
    stdin: str,
    fail_fast: bool,
    no_mpi: bool,
    image: str | None,
    mount: tuple[str, ...],
    island: str | None,
) -> int:
    """Run a command once for each task of a job, across its nodes.

    A task finds its rank in CCS_RANK, and the tasks of an MPI program form one world. Signals are
    passed on, and the tasks end with this command.
    The exit status is 0, or that of the first task to fail, or 125 if ccs fails.

    \b
    Examples:
      ccs run --tasks 8 -- ccs exec --label -- hostname
      ccs exec --per-node -- torchrun train.py      in a job's script
      ccs exec --job 7 --per-node -l -- free -h     from outside
    """
    from ccs.cli.jobs.step_attach import AttachedStep
    from ccs.client.tasks import Task

    job = job or _own_job("Name a running one with --job, or write: ccs run -n 4 -- ccs exec ...")
    attached_step = AttachedStep(island, job)
    nodes = [
        seat.node
        for seat in seats_on(island, job, on)
        for _ in range(1 if per_node else seat.tasks)
    ]
    if tasks and tasks > len(nodes):
        room = count(len(nodes), "task") + (" there" if on or per_node else "")
        raise InvalidInput(f"Job {job} has room for {room}. Submit it with --tasks {tasks}.")
    placed = [
        Task(node, stdin=stdin == "all" or (stdin == "first" and rank == 0))
        for rank, node in enumerate(nodes[:tasks])
    ]
    mpi = len(placed) > 1 and not no_mpi
    failures = attached_step.run(
        words, placed, label=label, fail_fast=fail_fast, mpi=mpi, image=image, mount=mount
    )
    return status_of(failures, placed)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("node")
@click.argument("words", nargs=-1, required=True)
def rsh(node: str, words: tuple[str, ...]) -> int:
    """Run a shell command on one of this job's nodes, as rsh would. mpirun calls this."""
    from ccs.parsing.command import own_environment

    job, command = _own_job("It is for mpirun."), ["/bin/sh", "-c", " ".join(words)]
    if node == os.environ.get("CCS_NODE"):
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(command[0], command, own_environment())

    from ccs.cli.jobs.step_attach import AttachedStep
    from ccs.client.tasks import Task

    # Ranks must see the same variables as on mpirun's node, and not this one-task step's RANK.
    same = {name: value for name, value in os.environ.items() if name.startswith(_FOR_TORCHRUN)}
    tasks = [Task(node, same, stdin=True)]
    return status_of(AttachedStep(None, job).run(command, tasks, torch=False), tasks)


def seats_on(island: str | None, job: str, hosts: str | None) -> "list[Seat]":
    with ccs.Client(island, patient="CCS_JOB_ID" in os.environ) as client:
        seats = client.tasks.seats(job)
    if hosts is None:
        return seats
    wanted, has = set(expand_hosts(hosts)), [seat.node for seat in seats]
    if foreign := sorted(wanted.difference(has)):
        raise InvalidInput(f"Job {job} has {fold_hosts(has)}, and not {fold_hosts(foreign)}.")
    return [seat for seat in seats if seat.node in wanted]


def status_of(failures: "Sequence[Exit]", tasks: "Sequence[Task]") -> int:
    """Return the exit status, and say what failed, unless a single task has said so itself."""
    alike = defaultdict(list)
    for failure in failures:
        if failure.reason or len(tasks) > 1:
            alike[failure.reason or f"exit code {failure.code}"].append(failure.task)
    for how, ranks in list(alike.items())[:_MOST_NOTICES]:
        who = f"task {ranks[0]}" if len(ranks) == 1 else f"{len(ranks)} tasks"
        notice(f"ccs: {who} on {fold_hosts(sorted({tasks[r].node for r in ranks}))}: {how}")
    return failures[0].code if failures else 0


def _own_job(advice: str) -> str:
    if not (job := os.environ.get("CCS_JOB_ID")):
        raise InvalidInput(f"This is not inside a job. {advice}")
    return job
