"""The options of sbatch, srun and salloc: those that ccs honours, ignores, and refuses."""

import os
import re
from collections.abc import Callable, Mapping

from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given, Grammar

_HONOURED = """
    A,account= b,begin= C,constraint= c,cpus-per-task= D,chdir|workdir= d,dependency= F,nodefile=
    G,gpus= H,hold J,job-name= L,licenses= M,clusters|cluster= N,nodes= n,ntasks= p,partition=
    Q,quiet q,qos= t,time= w,nodelist= x,exclude= comment= cpus-per-gpu= deadline= exclusive?
    gpus-per-node= gpus-per-task= gres= mail-type+ mail-user= mem= mem-per-cpu= mem-per-gpu=
    ntasks-per-gpu= ntasks-per-node|tasks-per-node= priority= reservation= signal= time-min= wckey=
"""
_STREAMS = "e,error= i,input= o,output= export= open-mode="
_OF_PYXIS = """
    container-image= container-mounts+ container-workdir= container-env+ container-mount-home
    no-container-mount-home no-container-remap-root no-container-entrypoint
"""

_BINDING = "ccs pins a job to its CPUs, and not each task"
_IGNORED = {
    "hint= cpu-bind|cpu_bind= mem-bind= gpu-bind= accel-bind= tres-bind= gres-flags=": _BINDING,
    "ntasks-per-core= ntasks-per-socket= threads-per-core=": _BINDING,
    "nice? switches= spread-job use-min-nodes": "the plan decides when and where a job runs",
    "s,oversubscribe": "ccs never books a CPU twice",
    "cpu-freq= gpu-freq= power= acctg-freq= profile=": "ccs leaves clocks and profiling alone",
    "get-user-env? propagate?": "a job has the environment and the raised limits of its submit",
    "k,no-kill? kill-on-invalid-dep=": "a job that cannot go on, or cannot start, always ends",
    "v,verbose ignore-pbs wait-all-nodes= delay-boot= mcs-label=": "it has no bearing on ccs",
    "stepmgr resv-ports? oom-kill-step?": "it has no bearing on ccs",
    "container-name=": "each step starts a new container",
    "container-remap-root": "a container has only your own rights",
    "container-writable container-readonly": (
        "an image is read-only in Apptainer, and writable in Podman"
    ),
}
_REFUSED = {
    "B,extra-node-info= sockets-per-node= cores-per-socket= gpus-per-socket= mincpus=": (
        "choose nodes by --constraint or --cpus-per-task"
    ),
    "S,core-spec= thread-spec=": "ccs sets no cores aside",
    "contiguous": 'use a partition with topology = "adjacent"',
    "tmp= bb= bbf=": "ccs does not plan storage",
    "reboot": "use `ccs submit --deploy`",
    "container=": "give the bundle's root directory to --container-image",
    "container-save=": "build the image with `podman build` or `apptainer build`",
    "container-entrypoint container-entrypoint-log": "put the entry point before the command",
    "container-unshare=": "a container shares the node's network, IPC and host name",
    "x11?": "connect to the job's node with ssh -X, or use `ccs session`",
    "tres-per-task=": "use --cpus-per-task and --gpus-per-task",
    "segment= extra=": "ccs has nothing like it",
    "uid= gid=": "submit as that user",
    "prefer= cluster-constraint= batch= network= export-file=": "ccs has nothing like it",
}
_REFUSED_OF_SRUN = {
    "multi-prog het-group= bcast? prolog= epilog= task-prolog= task-epilog= Z,no-allocate": (
        "do that in a script that srun starts"
    ),
    "bcast-exclude= compress? send-libs?": "ccs copies no programs to the nodes",
}
_OTHERS = " ".join([*_IGNORED, *_REFUSED, "m,distribution= O,overcommit"])

SBATCH = Grammar(
    f"""{_HONOURED} {_STREAMS} {_OF_PYXIS} a,array= W,wait parsable requeue no-requeue test-only
    wrap= h,help""",
    quietly=_OTHERS,
)
SALLOC = Grammar(
    f"{_HONOURED} I,immediate? no-shell h,help",
    quietly=f"{_OTHERS} {_OF_PYXIS} bell no-bell K,kill-command?",
)
SRUN = Grammar(
    f"""{_HONOURED} {_STREAMS} {_OF_PYXIS} I,immediate? K,kill-on-bad-exit? l,label r,relative=
    jobid= m,distribution= O,overcommit overlap pty mpi= h,help""",
    quietly=f"""{_OTHERS} {" ".join(_REFUSED_OF_SRUN)} u,unbuffered E,preserve-env W,wait= exact
    X,disable-status quit-on-interrupt external-launcher whole T,threads= msg-timeout=
    slurmd-debug=""",
)

_EXCLUSIVE = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"cpus-per-task", "cpus-per-gpu"})
_LAST_WINS = (
    {"requeue", "no-requeue"},
    {"nodelist", "nodefile"},
    {"container-mount-home", "no-container-mount-home"},
)
_NAMED_ALIKE = """
    account clusters constraint core-spec cpus-per-gpu gpus gpus-per-node gpus-per-task gres
    mem-per-cpu mem-per-gpu overcommit partition qos reservation signal wckey
"""
_OF_SBATCH = """
    container error exclusive export input job-name no-requeue open-mode output requeue wait
"""


def option_variables(prefix: str, alike: str, **others: str) -> dict[str, str]:
    """Map environment variables to the options that they set."""
    named = {name.upper().replace("-", "_"): name for name in alike.split()}
    return {f"{prefix}_{suffix}": name for suffix, name in (named | others).items()}


_RENAMED = {"TIMELIMIT": "time", "MEM_PER_NODE": "mem"}
_PYXIS_VARIABLES = option_variables(
    "PYXIS", "container-image container-mounts container-workdir container-env container-save"
)
SBATCH_VARIABLES = _PYXIS_VARIABLES | option_variables(
    "SBATCH", f"{_NAMED_ALIKE} {_OF_SBATCH}", ARRAY_INX="array", **_RENAMED
)
SALLOC_VARIABLES = option_variables("SALLOC", f"{_NAMED_ALIKE} exclusive immediate", **_RENAMED)
STEP_VARIABLES = {
    **_PYXIS_VARIABLES,
    **option_variables("SLURM", "distribution overlap", LABELIO="label"),
    **option_variables("SRUN", "cpus-per-task error input output", EXPORT_ENV="export"),
}
SRUN_VARIABLES = option_variables(
    "SLURM",
    f"{_NAMED_ALIKE} cpus-per-task dependency exclusive job-name ntasks ntasks-per-node",
    JOB_NUM_NODES="nodes",
    **_RENAMED,
)
"""These count only for an srun that makes a job. Inside a job, they describe that job."""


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


def vet(given: Given, notice: Callable[[str], None]) -> None:
    """Refuse options that would change the job but cannot be honoured; report the ignored ones."""
    for rivals in _EXCLUSIVE:
        if len(names := sorted(rivals & given.keys())) > 1:
            raise InvalidInput(f"--{names[0]} and --{names[1]} cannot go together. Give only one.")
    for specs, way_out in (_REFUSED | _REFUSED_OF_SRUN).items():
        for name in _among(given, specs):
            raise InvalidInput(f"--{name} cannot be honoured: {way_out}.")
    for specs, why in _IGNORED.items():
        for name in _among(given, specs):
            # Launchers pass these to switch binding off, or to keep it quiet.
            if "quiet" not in given and given[name] not in ("none", "q", "quiet"):
                notice(f"--{name} is ignored: {why}.")


def _among(given: Given, specs: str) -> list[str]:
    names = (spec.rpartition(",")[2].rstrip("=+?").partition("|")[0] for spec in specs.split())
    return [name for name in names if name in given]
