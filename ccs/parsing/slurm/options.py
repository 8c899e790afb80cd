"""Reads the options of sbatch, srun and salloc, by the table in `option_table.py`."""

import os
import re
from collections.abc import Callable, Mapping

from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given, Grammar
from ccs.parsing.slurm.option_table import OPTIONS, OTHER_VARIABLES, Fate, Option, Scope

_NOT_SRUNS = ("SBATCH_", "SALLOC_")
_OF_ALL = ("SLURM_HINT", "SLURM_CLUSTERS")
_DESCRIBE_THE_JOB = """
    SLURM_CPUS_PER_GPU SLURM_CPUS_PER_TASK SLURM_EXCLUSIVE SLURM_GPUS SLURM_GPUS_PER_NODE SLURM_GRES
    SLURM_JOB_NUM_NODES SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU SLURM_MEM_PER_NODE SLURM_NNODES
    SLURM_NPROCS SLURM_NTASKS SLURM_NTASKS_PER_NODE SLURM_TIMELIMIT
"""


def _grammar(command: str) -> Grammar:
    shown, others = ["h,help"], list[str]()
    for it in OPTIONS:
        if command in it.commands:
            (shown if it.fate is Fate.CARRIED_OUT else others).append(it.spec)
    return Grammar(" ".join(shown), quietly=" ".join(others))


def _variables(command: str, *scopes: Scope) -> dict[str, str]:
    def is_read(variable: str) -> bool:
        if command == "srun":
            return not variable.startswith(_NOT_SRUNS)
        return variable in _OF_ALL or variable.startswith((f"{command.upper()}_", "PYXIS_"))

    named = (it for it in OPTIONS if command in it.commands and it.scope in (scopes or Scope))
    return {variable: it.name for it in named for variable in filter(is_read, it.variables)}


SBATCH, SALLOC, SRUN = map(_grammar, ("sbatch", "salloc", "srun"))
SBATCH_VARIABLES, SALLOC_VARIABLES = map(_variables, ("sbatch", "salloc"))
SRUN_VARIABLES = {key: it for key, it in _variables("srun").items() if key != "SLURM_STEP_GRES"}
"""These count for an srun that makes a job."""
STEP_VARIABLES = {
    variable: name
    for variable, name in _variables("srun", Scope.STEP, Scope.BOTH).items()
    if variable not in _DESCRIBE_THE_JOB.split()
}
ONLY_STEP_VARIABLES = _variables("srun", Scope.STEP)

_EXCLUSIVE = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"cpus-per-task", "cpus-per-gpu"})
_LAST_WINS = (
    {"requeue", "no-requeue"},
    {"exact", "whole"},
    {"nodelist", "nodefile"},
    {"container-mount-home", "no-container-mount-home"},
)


def option_variables(prefix: str, alike: str, **others: str) -> dict[str, str]:
    """Map environment variables to the options that they set."""
    named = {name.upper().replace("-", "_"): name for name in alike.split()}
    return {f"{prefix}_{suffix}": name for suffix, name in (named | others).items()}


def overridden(weak: Given, strong: Given) -> Given:
    """Merge options. `strong` also drops the options that conflict with its own."""
    rivalries = (*_EXCLUSIVE, *_LAST_WINS)
    beaten = {name for rivals in rivalries if rivals & strong.keys() for name in rivals}
    given = {name: value for name, value in weak.items() if name not in beaten} | strong
    for rivals in _LAST_WINS:
        for name in [name for name in given if name in rivals][:-1]:
            del given[name]
    return given


def from_environment(grammar: Grammar, variables: Mapping[str, str]) -> Given:
    """A flag is set by "yes", by a number other than 0, and by no value at all."""
    given = {}
    for variable in filter(os.environ.__contains__, variables):
        name, value = variables[variable], os.environ[variable]
        if grammar.takes(name) == "":
            if re.fullmatch(r"|yes|0*[1-9]\d*", value.lower()):
                given[name] = ""
        elif value or grammar.takes(name) == "?":
            given[name] = value
    return given


def forget_outer_job() -> None:
    """Drop the variables that describe the job in which a new one is asked for."""
    kept = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT", *ONLY_STEP_VARIABLES)
    for name in list(os.environ) if "SLURM_JOB_ID" in os.environ else ():
        if name.startswith(("SLURM_", "SLURMD_")) and name not in kept:
            del os.environ[name]


def vet(
    given: Given, notice: Callable[[str], None], command: str, *, of_step: bool = False
) -> None:
    """Refuse options that would change the work but cannot be honoured; report the ignored ones."""
    for rivals in _EXCLUSIVE:
        if len(names := sorted(rivals & given.keys())) > 1:
            raise InvalidInput(f"--{names[0]} and --{names[1]} cannot go together. Give only one.")
    unmet = [it for it in OPTIONS if command in it.commands and _asks_for_more(it, given)]
    unmet = [it for it in unmet if not (of_step and it.scope is Scope.JOB)]
    for it in unmet:
        if it.fate is Fate.REFUSED:
            raise InvalidInput(f"--{it.name} cannot be honoured: {it.text}.")
    if "quiet" in given:
        return
    for it in unmet:
        if it.fate is Fate.NOTICED:
            notice(f"--{it.name} is ignored: {it.text}.")
    if re.search(r":.*:f?cyclic|(^|,)pack", given.get("distribution", "").lower()):
        notice("--distribution counts only for nodes and sockets, and not for cores or packing.")
    for name in ("cpu-bind", "gpu-bind"):
        if {"v", "verbose"} & set(re.split("[,:]", given.get(name, ""))):
            notice(f"--{name}=verbose prints nothing. `taskset -cp $$` shows a task's CPUs.")
    for variable, (fate, why) in OTHER_VARIABLES.items():
        if fate is Fate.NOTICED and variable in os.environ:
            notice(f"{variable} is ignored: {why}.")


def _asks_for_more(option: Option, given: Given) -> bool:
    if option.name not in given:
        return False
    return not (option.harmless and re.fullmatch(option.harmless, given[option.name].lower()))
