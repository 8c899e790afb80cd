"""A batch job's first process: it sets the SLURM_ variables, and becomes the job's script.

It runs once for every job, so it loads next to nothing.
"""

import os
import re
import shlex
import signal
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from ccs.config.current_user import own_name
from ccs.model.hosts import fold_in_order
from ccs.parsing.command import own_environment
from ccs.parsing.slurm.notation import format_counts

LOGIN = "CCS_LOGIN_ENV"
"""Asks for the login environment, under the variables that it lists, or under all if it is *."""
WANTS_CORES = "CCS_WANTS_CORES"
"""Says that the job expects a whole core for each of its CPUs."""

_LOGIN_SECONDS = 60
_OF_THE_JOB = ("CCS_", "CUDA_VISIBLE", "CUDA_DEVICE", "ROCR_VISIBLE", "HIP_VISIBLE", "PWD")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_LOGIN = re.compile(r"--login|-[a-z]*l[a-z]*")


class Seat(NamedTuple):
    """What a job has on one node."""

    node: str
    tasks: int
    cpus: int


def wrapper(variables: Mapping[str, str], commands: Path) -> list[str]:
    """Return the wrapper command that goes before a job's own."""
    pairs = (f"{name}={value}" for name, value in variables.items())
    return [sys.executable, "-EP", "-m", "ccs.compat.slurm.enter", str(commands), *pairs, "--"]


def allocation_variables(
    job: int, seats: Sequence[Seat], known: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables `known` from the submit, plus those that follow from the nodes."""
    nodes, tasks = fold_in_order(seat.node for seat in seats), sum(seat.tasks for seat in seats)
    values: dict[str, object] = {
        **dict.fromkeys(("JOB_ID", "JOBID"), job),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), nodes),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(seats)),
        **dict.fromkeys(
            ("NTASKS", "NPROCS") if "SLURM_NTASKS" in known else (),
            known.get("SLURM_NTASKS") or tasks,
        ),
        "TASKS_PER_NODE": format_counts(seat.tasks for seat in seats),
        "JOB_CPUS_PER_NODE": format_counts(seat.cpus for seat in seats),
    }
    return dict(known) | {f"SLURM_{name}": str(value) for name, value in values.items()}


def on_path(commands: str) -> str:
    """A PATH on which these commands come before any real Slurm's."""
    others = os.environ.get("PATH", os.defpath).split(":")
    first = next((each for each in others if os.path.exists(f"{each}/srun")), None)
    return ":".join(others if first == commands else [commands, *others])


def _own_variables(known: Mapping[str, str]) -> dict[str, str]:
    env, job = os.environ, int(os.environ["CCS_JOB_ID"])
    tasks = Counter(Path(env["CCS_NODEFILE"]).read_text().split())
    nodes, cpus = env["CCS_NODES"].split(","), env["CCS_NODE_CPUS"].split(",")
    seats = [Seat(node, tasks[node], int(each)) for node, each in zip(nodes, cpus, strict=True)]
    gpus = env.get("CCS_GPU_INDICES")
    values = {
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID", "GTIDS"), "0"),
        "CPUS_ON_NODE": seats[0].cpus,
        "TASK_PID": os.getpid(),
        "JOB_UID": os.getuid(),
        "JOB_GID": os.getgid(),
        "JOB_USER": own_name(),
        "JOB_PARTITION": env.get("CCS_PARTITION"),
        "JOB_ACCOUNT": env.get("CCS_ACCOUNT"),
        "ARRAY_JOB_ID": env.get("CCS_ARRAY_ID"),
        "ARRAY_TASK_ID": env.get("CCS_ARRAY_INDEX"),
        "RESTART_COUNT": int(env["CCS_ATTEMPT"]) - 1 or None,
        "TMPDIR": env.get("CCS_SCRATCH"),
        "JOB_GPUS": gpus or None,
        "GPUS_ON_NODE": gpus.count(",") + 1 if gpus else None,
    }
    return (
        allocation_variables(job, seats, known)
        | {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}
        | {"SLURMD_NODENAME": env["CCS_NODE"]}
    )


def _add_login_environment(kept: str) -> None:
    """Add what the user's login shell sets, as Slurm does for --export=NONE."""
    import pwd
    import subprocess
    import tempfile

    shell = pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    with tempfile.NamedTemporaryFile() as file:  # A profile may print, so stdout will not do.
        command, quiet = f"/usr/bin/env -0 >{shlex.quote(file.name)}", subprocess.DEVNULL
        try:  # A leading dash makes any shell a login shell, and csh's -l takes no command.
            words = [f"-{os.path.basename(shell)}", "-c", command]
            subprocess.run(
                words, executable=shell, stdin=quiet, stdout=quiet, timeout=_LOGIN_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            print(f"ccs: your login environment cannot be read: {error}", file=sys.stderr)
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    for name, _, value in filter(lambda entry: entry[0], entries):
        is_kept = kept == "*" or name in kept.split(",") or name.startswith(_OF_THE_JOB)
        if not (is_kept and name in os.environ):
            os.environ[name] = value


def _tell_of_shared_cores() -> None:
    from ccs.config.topology import layout_of

    cpus = os.sched_getaffinity(0)
    if (cores := len(set(layout_of(cpus, ()).cores))) < len(cpus):
        print(
            f"ccs: the job asks for one thread of each core, and its {len(cpus)} CPUs here are "
            f"{cores} cores. Ask for more CPUs, or for --exclusive.",
            file=sys.stderr,
        )


def _past_the_profile(command: Sequence[str], commands: str) -> Sequence[str]:
    """Under `#!/bin/bash -l`, /etc/profile sets PATH anew, so we add to it after that."""
    shell, flags, *script = command
    if os.path.basename(shell) not in _SHELLS or not _LOGIN.fullmatch(flags):
        return command
    return [shell, flags, "-c", f'PATH={shlex.quote(commands)}:$PATH; . "$0"', *script]


def _enter(commands: str, *words: str) -> NoReturn:
    end = words.index("--")
    known = dict(word.split("=", 1) for word in words[:end])
    if (kept := known.pop(LOGIN, None)) is not None:
        _add_login_environment(kept)
    if known.pop(WANTS_CORES, None) is not None:
        _tell_of_shared_cores()
    os.environ.update(_own_variables(known), PATH=on_path(commands))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    command = _past_the_profile(words[end + 1 :], commands)
    try:
        os.execvpe(command[0], list(command), own_environment())
    except OSError as error:
        print(f"ccs: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None


if __name__ == "__main__":
    _enter(*sys.argv[1:])
