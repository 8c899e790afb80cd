"""Slurm's options as the keywords of `Client.submit`."""

import itertools
import os
import re
import socket
from collections.abc import Callable
from typing import Any

from ccs.config.current_user import own_name
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_ARRAY_SIZE
from ccs.model.notation import quoted
from ccs.parsing.keywords import JobsNamed, PartitionAmong, ReservationNamed
from ccs.parsing.notation import parse_array, parse_count, parse_id, parse_signal
from ccs.parsing.slurm import install, job_wrapper, pyxis
from ccs.parsing.slurm.binding import binding_of
from ccs.parsing.slurm.getopt import Given, items, read
from ccs.parsing.slurm.notation import format_indices, parse_duration, parse_instant, parse_size
from ccs.parsing.slurm.options import ONLY_STEP_VARIABLES, STEP_VARIABLES, vet
from ccs.parsing.slurm.resources import shape, spelled_out

_REQUEUES = 5  # Slurm's own default.
_DEPENDENCIES = {"afterok": "after", "afterany": "after_any", "afternotok": "after_failure"}
_MAIL = {
    "BEGIN": {"start"},
    "END": {"end"},
    "FAIL": {"failure"},
    "TIME_LIMIT": {"failure"},
    "ALL": {"start", "end", "failure"},
    "NONE": set[str](),
}
_WARNING = re.compile(r"(?:R?B?R?:)?(\w+)(?:@(\d{1,5}))?", re.ASCII | re.IGNORECASE)
_ECHOED = ("account", "qos", "partition", "reservation", "constraint", "dependency")
_COUNTS = (
    *("ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu"),
    *("gpus", "gpus-per-node", "gpus-per-task"),
)
_FOR_STEPS = (
    *("hint", "distribution", "gpu-bind"),
    *("ntasks-per-core", "ntasks-per-socket", "threads-per-core"),
)


def request(given: Given, notice: Callable[[str], None], command: str = "sbatch") -> dict[str, Any]:
    """Translate the options that sbatch, srun and salloc share."""
    vet(given, notice, command)
    binding_of(given)  # Refuse a mistake now, and not at the job's first step.
    if given.get("exclusive") in ("user", "mcs", "topo") and "quiet" not in given:
        notice(f"--exclusive={given['exclusive']} takes whole nodes, as --exclusive does.")
    limit, shortest = (read(given, name, parse_duration) for name in ("time", "time-min"))
    if shortest and limit and shortest > limit:
        raise InvalidInput("--time-min is longer than --time. Swap them.")
    options = shape(given) | {
        "time": (shortest, limit) if shortest and limit and shortest < limit else limit or shortest,
        "name": given.get("job-name") or None,
        "account": given.get("account") or None,
        "qos": given.get("qos") or None,
        "partition": _partition(given.get("partition", "")),
        "priority": read(given, "priority", parse_count),
        "not_before": read(given, "begin", parse_instant),
        "deadline": read(given, "deadline", parse_instant),
        "hold": "hold" in given or None,
        "chdir": given.get("chdir"),
        "signal": read(given, "signal", _warning),
        # Slurm spares the shell around the tasks, or with B: the tasks. Neither has a handler then.
        "if_caught": "signal" in given or None,
        "inside": read(given, "reservation", _reservation),
        "notify": read(given, "mail-type", lambda types: _occasions(types, notice)),
        "mail": given.get("mail-user") or None,
        "label": {n: given[n] for n in ("comment", "wckey") if given.get(n)} or None,
    }
    options |= read(given, "dependency", lambda text: _dependencies(text, given)) or {}
    return {name: value for name, value in options.items() if value is not None}


def batch_request(given: Given, notice: Callable[[str], None]) -> dict[str, Any]:
    """Translate the options of a batch job, which adds files, an environment and an array."""
    options = request(given, notice)
    if given.get("open-mode", "t")[:1].lower() not in ("a", "t"):
        raise InvalidInput("--open-mode is append or truncate.")
    if "array" in given:
        options["array"] = _array(given)
        array = parse_array(options["array"])
        facts = {"at-once": array.at_once, "last-index": max(array.indices)}  # Listings show these.
        labels = {name: str(fact) for name, fact in facts.items() if fact is not None}
        options["label"] = options.get("label", {}) | labels
    for name in given.keys() & {"output", "error", "input"}:
        options[name] = _file(given[name], given.get("job-name", ""))
    if given.get("open-mode", "").lower().startswith("a"):
        options["append"] = True
    if "no-requeue" not in given:
        options["requeue"] = _REQUEUES
    options["env"], everything = exported(given)
    if not everything:
        options["clean_env"] = True
    # A job loses the SLURM_ variables of its submit, apart from those that are meant for its steps.
    inherited = ONLY_STEP_VARIABLES if "SLURM_JOB_ID" in os.environ else STEP_VARIABLES
    passed = {name: os.environ[name] for name in inherited if everything and name in os.environ}
    passed = {name: it for name, it in (passed | options["env"]).items() if name[:6] == "SLURM_"}
    variables = passed | job_variables(given)
    if "get-user-env" in given or not (everything or given["export"].upper() == "NIL"):
        variables[job_wrapper.LOGIN] = "*" if everything else ",".join(options["env"])
    if binding_of(given).one_thread_per_core and not options.get("exclusive"):
        variables[job_wrapper.WANTS_CORES] = ""
    options["wrapper"] = job_wrapper.wrapper(variables, install.directory())
    return options | dict(pyxis.container(given))


def exported(given: Given) -> tuple[dict[str, str], bool]:
    """The variables that --export adds, and whether all others are passed on too."""
    words = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*')+""", given.get("export") or "ALL")
    everything = any(word.upper() == "ALL" for word in words)
    variables: dict[str, str | None] = {}
    for name, equals, value in (word.partition("=") for word in words):
        if equals:
            variables[name] = value[1:-1] if re.fullmatch(r"\".*\"|'.*'", value) else value
        elif name.upper() not in ("ALL", "NONE", "NIL"):
            variables[name] = os.environ.get(name)
    return {name: value for name, value in variables.items() if value is not None}, everything


def job_variables(given: Given) -> dict[str, str]:
    """The SLURM_ variables that are known before the start."""
    given = spelled_out(given)
    variables = {"JOB_NAME": given.get("job-name", ""), "SUBMIT_DIR": os.getcwd()}
    variables["SUBMIT_HOST"] = socket.gethostname()
    variables |= {f"JOB_{name}": given[name] for name in _ECHOED if given.get(name)}
    variables |= {name: given[name] for name in (*_COUNTS, *_FOR_STEPS) if name in given}
    for name in given.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}:
        variables["mem-per-node" if name == "mem" else name] = str(parse_size(given[name]))
    if given.keys() & {"ntasks", "ntasks-per-node", "ntasks-per-gpu"}:
        variables["NTASKS"] = ""  # Filled in at the start.
    if "overcommit" in given:  # The job has a task on each node, and its steps have more.
        variables |= {"OVERCOMMIT": "1"} | (
            {"NTASKS": given["ntasks"]} if "ntasks" in given else {}
        )
    if given.get("open-mode", "").lower().startswith("a"):
        variables["OPEN_MODE"] = "a"
    if "array" in given:
        indices = sorted(parse_array(_array(given)).indices)
        steps = {later - earlier for earlier, later in itertools.pairwise(indices)}
        facts = {"COUNT": len(indices), "MIN": indices[0], "MAX": indices[-1]}
        facts["STEP"] = steps.pop() if len(steps) == 1 else 1
        variables |= {f"ARRAY_TASK_{name}": str(value) for name, value in facts.items()}
    return {f"SLURM_{name.upper().replace('-', '_')}": value for name, value in variables.items()}


def _array(given: Given) -> str:
    """Normalise an array's indices. In Slurm, %0 means no limit, and ranges may overlap."""
    ranges, percent, at_once = re.sub(r"[][]|%0+$", "", given["array"]).partition("%")
    indices: set[int] = set()
    for each in dict.fromkeys(ranges.split(",")):
        indices.update(parse_array(each).indices)
        if len(indices) > MAX_ARRAY_SIZE:
            break  # The array is refused when it is parsed again.
    return format_indices(indices) + percent + at_once


def _file(pattern: str, job_name: str) -> str:
    """Fill in what is known now. The island fills in ids, the index and the node."""
    if pattern.lower() == "none":
        return os.devnull
    if "\\" in pattern:
        return pattern.replace("\\", "").replace("%", "%%")
    values = {"x": job_name.replace("%", "%%"), "u": own_name(), "s": "batch"}

    def fill(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if letter in "tn":
            return "0".zfill(int(width or 0))
        return values.get(letter, f"%{width}j" if letter == "J" else match[0])

    return re.sub(r"%(\d{0,2})(.)", fill, pattern)


def _warning(text: str) -> str:
    if not (match := _WARNING.fullmatch(text)):
        raise InvalidInput(f"{quoted(text)} is not [B:]SIGNAL[@SECONDS].")
    return f"{parse_signal(match[1])}@{max(int(match[2] or 60), 1)}s"


def _occasions(types: str, notice: Callable[[str], None]) -> list[str] | None:
    occasions: set[str] = set()
    for each in items(types.upper()):
        if each not in _MAIL:
            notice(f"--mail-type={each} is ignored: ccs tells of BEGIN, END and FAIL.")
        occasions |= _MAIL.get(each, set())
    return None if "NONE" in items(types.upper()) else sorted(occasions) or None


def _partition(names: str) -> str | None:
    return PartitionAmong(names) if "," in names else names or None


def _reservation(name: str) -> str | None:
    if not name or (name[0].isdecimal() and name.replace("_", "").isdecimal()):
        return name or None
    return ReservationNamed(name)


def _dependencies(text: str, given: Given) -> dict[str, Any]:
    found: dict[str, tuple[str, ...]] = {}
    for each in items(text):
        kind, *ids = each.lower().split(":")
        if each.lower() == "singleton":
            same = JobsNamed(given.get("job-name", ""))
            found["after_any"] = (*found.get("after_any", ()), same)
            continue
        if kind.isdecimal():
            kind, ids = "afterany", [kind, *ids]
        elif kind not in _DEPENDENCIES or "?" in each or not ids:
            raise InvalidInput(
                f"{quoted(each)} cannot be honoured: "
                "ccs has afterok:ID, afternotok:ID, afterany:ID and singleton, joined by commas."
            )
        ids = [id.removesuffix("_*") for id in ids]
        for id in ids:
            parse_id(id)
        found[_DEPENDENCIES[kind]] = (*found.get(_DEPENDENCIES[kind], ()), *ids)
    return found
