"""What the shipped scripts share. Each is `python -m ccs.launchers.CLUSTER SCRIPT`."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any, NoReturn, TypeAlias

from ccs.launchers.jobs import LONGEST_LIMIT, JobStatus, Order
from ccs.model.errors import CcsError
from ccs.model.notation import parse_size
from ccs.model.time import DAY

Options: TypeAlias = Mapping[str, str]

SHELL = "/bin/bash"
"""Users write `setup` for bash. Where sh is dash, it has neither `source` nor `module`."""

NO_LIMIT = 365 * DAY

_LOG_BYTES = 64 * 1024


def main(
    start: Callable[[Order, Options], str],
    status: Callable[[Sequence[str], Options], Mapping[str, JobStatus]],
    terminate: Callable[[Sequence[str], Options], None],
    log: Callable[[str, Options], str] | None = None,
    *,
    nodes: Callable[[Options], Sequence[Mapping[str, Any]]] | None = None,
    extend: Callable[[str, int, Options], None] | None = None,
) -> NoReturn:
    request = json.load(sys.stdin)
    options = {key: value for key, value in request.get("options", {}).items() if value}
    answer: dict[str, Any] = {}
    try:
        match sys.argv[1]:
            case "start":
                known = (field.name for field in fields(Order) if field.name in request)
                answer["id"] = start(Order(**{name: request[name] for name in known}), options)
            case "status":
                jobs = status(request["ids"], options)
                answer["jobs"] = {id: asdict(job) for id, job in jobs.items()}
            case "log":
                answer["text"] = log(request["id"], options) if log else _tail(request["output"])
            case "terminate":
                terminate(request["ids"], options)
            case "nodes" if nodes:
                answer["nodes"] = nodes(options)
            case "extend" if extend:
                extend(request["id"], request["seconds"], options)
    except (CcsError, OSError, ValueError) as error:
        sys.exit(str(error))
    print(json.dumps(answer))
    sys.exit(0)


def call(*command: str, input: str = "", environment: Mapping[str, str] | None = None) -> str:
    """Run one of the cluster's commands, and return its output."""
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(input),
            capture_output=True,
            env=environment,
        )
    except FileNotFoundError:
        raise CcsError(f"{command[0]} is not on the PATH.") from None
    if done.returncode:
        raise CcsError((done.stderr + done.stdout).decode(errors="replace").strip())
    return done.stdout.decode(errors="replace")


def job_environment(order: Order) -> dict[str, str]:
    """Return the job's environment, without the caller's token for its own island."""
    own = {name: value for name, value in os.environ.items() if name != "CCS_TOKEN"}
    return own | dict(order.environment)


def lasting(order: Order, longest: int) -> Order:
    """Ask for the cluster's longest limit, since users cannot extend a job there.

    A day will do, or the job could not start in the months before a maintenance.
    """
    least = min(max(order.seconds, DAY), longest)
    environment = {**order.environment, LONGEST_LIMIT: str(longest)}
    return replace(order, seconds=least, most_seconds=longest, environment=environment)


def size(order: Order, options: Options) -> tuple[int, int]:
    """Return the CPUs and MiB for each node, for a cluster that takes no ranges."""
    cpus = max(order.cpus, min(order.most_cpus, int(options.get("cpus", 1))))
    return cpus, max(order.memory_mib, parse_size(options["mem"]) if "mem" in options else 0)


def job_script(order: Order, options: Options, node: str, seconds: str, first: str = "") -> str:
    """Build a job script that sets the CCS_ variables. `node`, `seconds` and `first` are shell."""
    cpus, memory_mib = size(order, options)
    lines = [
        f"#!{SHELL}",
        first,
        f"export CCS_NODE={node} CCS_TIME_LIMIT={seconds} CCS_MEMORY={memory_mib}",
        f"export CCS_CPUS={cpus * order.nodes} CCS_GPUS={order.gpus * order.nodes}",
        f"cd {shlex.quote(order.directory)} || exit",
        f"eval {shlex.quote(options.get('setup', ''))} ||",
        """    { echo "The launcher's setup has failed, with status $?." >&2; exit 1; }""",
        f"exec {shlex.join(order.command)}",
    ]
    return "\n".join(lines) + "\n"


def _tail(path: str) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
