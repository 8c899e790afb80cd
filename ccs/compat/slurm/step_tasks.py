"""Makes the tasks of an `srun`: the command, variables, input, CPUs and GPUs of each."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from ccs.client.tasks import Task
from ccs.compat.slurm.step_output import file_name
from ccs.compat.slurm.step_placement import Placed, ranked
from ccs.config.text import read_text
from ccs.model.errors import InvalidInput
from ccs.model.hosts import fold_in_order
from ccs.model.notation import quoted
from ccs.parsing.slurm.binding import TaskRules
from ccs.parsing.slurm.getopt import Given
from ccs.parsing.slurm.notation import format_counts

_UNBUFFERED = {"PYTHONUNBUFFERED": "1", "GFORTRAN_UNBUFFERED_PRECONNECTED": "y"}
_RANKS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)


def tasks_of(
    command: Sequence[str],
    placed: Mapping[str, Placed],
    rules: TaskRules,
    given: Given,
    shared: Mapping[str, str],
) -> Iterator[Task]:
    """`shared` has the variables of the job and the step, for the names of files."""
    counts = {node: it.tasks for node, it in placed.items()}
    ranks = ranked(counts, rules.run)
    common = _of_step(counts, given)
    places = {node: place for place, node in enumerate(counts)}
    ranks_on: dict[str, list[str]] = {node: [] for node in counts}
    for rank, (node, _) in enumerate(ranks):
        ranks_on[node].append(str(rank))
    programs = _programs(command, len(ranks)) if "multi-prog" in given else {}
    source = "0" if "pty" in given else given.get("input", "all")
    for rank, (node, local) in enumerate(ranks):
        share = placed[node].share
        gpus = rules.gpus_of(local, share.gpus)
        own = common | {"PROCID": rank, "LOCALID": local, "NODEID": places[node]}
        own |= {"GTIDS": ",".join(ranks_on[node]), "CPUS_ON_NODE": len(share.cpus)}
        if share.gpus or "SLURM_GPUS_ON_NODE" in shared:
            own["GPUS_ON_NODE"] = len(share.gpus)
        env = {f"SLURM_{name}": str(value) for name, value in own.items()}
        env |= {"SLURMD_NODENAME": node} | (_UNBUFFERED if "unbuffered" in given else {})
        words = programs.get(rank, command)
        if "unbuffered" in given and "container-image" not in given:
            words = ["stdbuf", "-o0", "--", *words]
        if is_read_by_each(source):
            words = ["sh", "-c", 'exec "$@" <"$0"', file_name(source, {**shared, **env}), *words]
        is_fed = source == str(rank) if source.isdecimal() else source.lower() != "none"
        yield Task(
            node,
            env,
            stdin=is_fed and not is_read_by_each(source),
            command=() if words is command else words,
            gpus=gpus,
            host_cpus=rules.cpus[local % len(rules.cpus)] if rules.cpus else (),
        )


def is_read_by_each(source: str) -> bool:
    """A task opens its input on its own node, if the file's name depends on the task or node."""
    return "\\" not in source and bool(re.search(r"%\d{0,2}[tnN]", source.replace("%%", "")))


def _of_step(counts: Mapping[str, int], given: Given) -> dict[str, object]:
    tasks, each = sum(counts.values()), format_counts(counts.values())
    variables: dict[str, object] = {
        "STEP_NUM_TASKS": tasks,
        "STEP_NUM_NODES": len(counts),
        "STEP_TASKS_PER_NODE": each,
        "STEP_NODELIST": fold_in_order(counts),
    }
    if "preserve-env" not in given:
        variables |= {"NTASKS": tasks, "NPROCS": tasks, "NNODES": len(counts)}
        variables["TASKS_PER_NODE"] = each
    if "cpus-per-task" in given:
        variables["CPUS_PER_TASK"] = given["cpus-per-task"]
    return variables


def _programs(command: Sequence[str], tasks: int) -> dict[int, Sequence[str]]:
    """Read the file of --multi-prog, whose lines have ranks and then a command."""
    path, *more = command
    programs: dict[int, Sequence[str]] = {}
    for number, line in enumerate(read_text(path, 1).replace("\\\n", "").splitlines(), 1):
        try:
            words = [] if line.lstrip().startswith("#") else shlex.split(line)
        except ValueError:
            raise InvalidInput(f"{path}, line {number}: a quote is left open.") from None
        if len(words) == 1:
            raise InvalidInput(f"{path}, line {number}: it needs ranks, and then a command.")
        for offset, rank in enumerate(_ranks(words[0], tasks, programs) if words else ()):
            own = (it.replace("%t", str(rank)).replace("%o", str(offset)) for it in words[1:])
            programs.setdefault(rank, [*own, *more])
    if missing := [rank for rank in range(tasks) if rank not in programs]:
        raise InvalidInput(f"{path} has no command for task {missing[0]}. Add a line for *.")
    return programs


def _ranks(text: str, tasks: int, taken: Mapping[int, object]) -> list[int]:
    if text == "*":
        return [rank for rank in range(tasks) if rank not in taken]
    ranks: list[int] = []
    for each in text.split(","):
        if not (match := _RANKS.fullmatch(each)) or int(match[2] or match[1]) >= tasks:
            raise InvalidInput(f"--multi-prog: {quoted(each)} names none of the {tasks} tasks.")
        ranks += range(int(match[1]), int(match[2] or match[1]) + 1)
    return ranks
