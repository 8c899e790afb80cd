"""The resources that Slurm's options ask for, as keywords of the SDK."""

import re
from typing import Any

from ccs.config.text import read_text
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts
from ccs.model.notation import quoted
from ccs.parsing.slurm.getopt import Given, items, read
from ccs.parsing.slurm.notation import parse_number, parse_size

KEPT_MODEL = "gpu-model"
"""An internal key, not a Slurm option. It holds the GPU model that a replaced option named."""

_MAX_HOSTFILE_MIB = 16
_GPUS = re.compile(r"(?:([^:,]+):)?(\d{1,9})", re.ASCII)
_GRES = re.compile(r"(?:gres[:/])?gpu(?::(?!\d+$)([^:,]+))?(?::(\d{1,9}))?", re.ASCII)
_RESOURCE = re.compile(r"(?:gres[:/])?([\w.-]+)(?::(\d{1,9})([kmgtKMGT])?)?", re.ASCII)
_TRES = re.compile(r"(cpu|gres[:/]gpu)(?::([^:=]+))?[:=](\d{1,9})", re.ASCII)


def node_range(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    least, most = parse_number(first), parse_number(last if dash else first)
    if most < least:
        raise InvalidInput(f"The range {least}-{most} runs backwards. Write {most}-{least}.")
    return least, most


def named_hosts(given: Given, name: str = "nodelist") -> list[str]:
    """Read a list of hosts. A value with a slash names a file that holds the list."""
    if name == "nodelist" and "nodefile" in given:
        return read(given, "nodefile", _hosts_in) or []
    if not given.get(name):
        return []
    return read(given, name, _hosts_in if "/" in given[name] else expand_hosts) or []


def _hosts_in(path: str) -> list[str]:
    return expand_hosts(re.sub("#.*", "", read_text(path, _MAX_HOSTFILE_MIB)))


def spelled_out(given: Given) -> Given:
    """Replace --tres-per-task with the options that it stands for."""
    rest = {name: value for name, value in given.items() if name != "tres-per-task"}
    for each in items(given.get("tres-per-task")):
        if not (match := _TRES.fullmatch(each)):
            raise InvalidInput(f"--tres-per-task: {quoted(each)} is not cpu=N or gres/gpu=N.")
        model = f"{match[2]}:" if match[2] else ""
        rest["cpus-per-task" if match[1] == "cpu" else "gpus-per-task"] = model + match[3]
    return rest


def shape(given: Given) -> dict[str, Any]:
    """Translate the resource options. A value of None stands for an option that is left out."""
    given = spelled_out(given)
    tasks, per_node, cpus, per_gpu = (
        read(given, name, parse_number)
        for name in ("ntasks", "ntasks-per-node", "cpus-per-task", "ntasks-per-gpu")
    )
    on = list(dict.fromkeys(named_hosts(given)))
    least, most = read(given, "nodes", node_range) or (len(on), len(on))
    if tasks:
        least, most = min(least, tasks), min(most, tasks)
    if "use-min-nodes" in given:
        most = least
    if on and least > len(on):
        raise InvalidInput(f"--nodelist cannot be honoured with others: name all {least} nodes.")
    if tasks and per_node:
        # With --ntasks, --ntasks-per-node is only a maximum. Using more nodes also satisfies it.
        needed = -(-tasks // per_node)
        if most and needed > most:
            raise InvalidInput(f"--ntasks={tasks} is more than --nodes times --ntasks-per-node.")
        least = most = max(least, needed)
        tasks, per_node = (None, per_node) if tasks == least * per_node else (tasks, None)
    elif per_node and not least:
        least = most = 1

    model, counts = gpus_asked(given)
    if per_gpu and not counts and (tasks or per_node):
        way, count = ("gpus_per_node", per_node) if per_node else ("gpus", tasks or 0)
        counts = {way: -(-count // per_gpu)}
    where, gpus = next(iter(counts.items()), ("gpus", 0))
    nodes = least if least == most else 0
    sure_nodes = nodes or int(not least and (tasks or 1) == 1)
    sure_tasks = tasks or sure_nodes * (per_node or 1)
    times = {"gpus": 1, "gpus_per_node": sure_nodes, "gpus_per_task": sure_tasks}
    all_gpus = gpus * times[where]
    totals = {count * times[way] for way, count in counts.items()}
    if len(counts) > 1 and (len(totals) > 1 or not all_gpus):
        raise InvalidInput(
            "--gpus, --gpus-per-task and --gres or --gpus-per-node must come to the same number. "
            "Give only one, or fix --nodes and --ntasks."
        )

    def total(option: str, among: int = 1) -> int:
        """Return the total of a per-GPU option, divided by `among` and rounded up."""
        each = read(given, option, parse_size if option == "mem-per-gpu" else parse_number)
        if not (each and all_gpus and among):
            raise InvalidInput(f"--{option} needs GPUs, and one number for --nodes.")
        return -(-each * all_gpus // among)

    if per_gpu and not (tasks or per_node):
        tasks = sure_tasks = total("ntasks-per-gpu")
        if where == "gpus_per_node":  # More nodes would bring more GPUs.
            least = most = nodes = sure_nodes
    if "cpus-per-gpu" in given:
        cpus = total("cpus-per-gpu", sure_tasks)
    memory = read(given, "mem", parse_size)
    if "mem-per-gpu" in given:
        memory = total("mem-per-gpu", sure_nodes or int(where == "gpus"))
    if where == "gpus_per_task":
        if not (per_node or sure_tasks):
            raise InvalidInput("--gpus-per-task needs --ntasks, or one number for --nodes.")
        where, gpus = ("gpus_per_node", gpus * per_node) if per_node else ("gpus", all_gpus)
    if "overcommit" in given:
        tasks, per_node, least, most = None, None, least or 1, most or 1
    if fewest := read(given, "mincpus", parse_number):
        if not (per_node or not tasks or (nodes and tasks % nodes == 0) or tasks == 1):
            raise InvalidInput("--mincpus needs --ntasks-per-node, or as many tasks on each node.")
        cpus = max(cpus or 1, -(-fewest // (per_node or (tasks or 1) // (nodes or 1) or 1)))
    resources = read(given, "gres", own_resources) or {}
    if scratch := read(given, "tmp", parse_size):
        resources["tmp"] = scratch
    return {
        "nodes": f"{least}-{most}" if least != most else _text(least),
        "tasks": _text(tasks),
        "tasks_per_node": per_node,
        # In ccs, a bare node count means whole nodes. In Slurm it means one CPU on each node.
        "cpus": _text(cpus or int(not gpus)),
        "mem": memory or None,
        "mem_per_cpu": read(given, "mem-per-cpu", parse_size) or None,
        "exclusive": "exclusive" in given or memory == 0 or None,
        where: f"{model}:{gpus}" if model and gpus else _text(gpus),
        "on": on or None,
        "exclude": named_hosts(given, "exclude") or None,
        "feature": read(given, "constraint", _features),
        "resource": resources or None,
        "licence": items(given.get("licenses", "").replace("*", ":")) or None,
    }


def _text(number: int | None) -> str | None:
    return str(number) if number else None


def gpus_asked(given: Given) -> tuple[str | None, dict[str, int]]:
    """Return the GPU model, and the count for each keyword that gives one, per-node first."""
    asked = {"gpus_per_node": found} if (found := read(given, "gres", _gres)) else {}
    for name in ("gpus-per-node", "gpus-per-task", "gpus"):
        if name in given:
            if not (match := _GPUS.fullmatch(given[name])):
                raise InvalidInput(f"--{name}: {quoted(given[name])} is not N or MODEL:N.")
            asked[name.replace("-", "_")] = match[1], int(match[2])
    models = sorted({model for model, _ in asked.values() if model})
    if len(models) > 1:
        raise InvalidInput(f"A job has GPUs of one model, and not {' and '.join(models)}.")
    model = models[0] if models else given.get(KEPT_MODEL)
    return model, {where: count for where, (_, count) in asked.items() if count}


def _gres(text: str) -> tuple[str | None, int] | None:
    found = [match for each in items(text) if (match := _GRES.fullmatch(each))]
    if len(found) > 1:
        raise InvalidInput(f"{quoted(text)} cannot be honoured: a job has GPUs of one model.")
    return (found[0][1], int(found[0][2] or 1)) if found else None


def own_resources(text: str) -> dict[str, int]:
    """Read what `--gres` names besides GPUs. As in Slurm, K stands for 1,024, and M for more."""
    resources = {}
    for each in items(text):
        if each.lower() == "none" or _GRES.fullmatch(each):
            continue
        if not (match := _RESOURCE.fullmatch(each)) or match[1] == "gpu":
            raise InvalidInput(f"{quoted(each)} is not NAME:COUNT or gpu:MODEL:COUNT.")
        resources[match[1]] = int(match[2] or 1) * 1024 ** " kmgt".index((match[3] or " ").lower())
    return {name: amount for name, amount in resources.items() if amount}


def _features(text: str) -> list[str] | None:
    """Parse a constraint: `a&b`, `a|b` or `a&(b|c)`."""
    groups = [group.removeprefix("(").removesuffix(")") for group in re.split("[&,]", text)]
    if re.search(r"[][()*!]", "".join(groups)) or re.search(r"\([^()]*[&,]", text):
        raise InvalidInput(f"{quoted(text)} cannot be honoured: ccs reads a&b, a|b and a&(b|c).")
    if len(groups) > 1 and "|" in re.sub(r"\([^()]*\)", "", text):
        raise InvalidInput(f"{quoted(text)} needs brackets, as in a&(b|c).")
    return groups if text else None
