"""What ccs does with each option and input variable of sbatch, srun and salloc.

The parsers and docs/slurm-options.md are both made from this table.
"""

from enum import Enum
from typing import NamedTuple


class Fate(Enum):
    CARRIED_OUT = "Carried out"
    WITHOUT_EFFECT = "Without effect"
    NOTICED = "Ignored, with a notice"
    REFUSED = "Refused"


class Scope(Enum):
    """Where an option counts. An srun inside a job makes a step, and one outside a job as well."""

    JOB = "jobs"
    STEP = "steps"
    BOTH = "both"


class Option(NamedTuple):
    spec: str
    """As `Grammar` reads it."""
    fate: Fate
    scope: Scope
    commands: tuple[str, ...]
    variables: tuple[str, ...]
    """The variables that stand for it. Of several, the last one that is set wins."""
    text: str
    """A remark, the reason for a notice, or the way out of a refusal."""
    harmless: str
    """A pattern for the values that ask for what ccs does anyway, and so pass in silence."""

    @property
    def name(self) -> str:
        return self.spec.rpartition(",")[2].rstrip("=+?").partition("|")[0]


_PREFIXES = {"sbatch": "SBATCH", "salloc": "SALLOC", "srun": "SLURM"}
_ALL, _WITH_FILES = "sbatch salloc srun", "sbatch srun"


def _rows(fate: Fate, scope: Scope, commands: str, *rows: str | tuple[str, ...]) -> list[Option]:
    """Each row is a spec with its variables, then a text, then a pattern of harmless values.

    A variable `*_NAME` stands for that name after each command's own prefix.
    """
    options = []
    for row in rows:
        head, text, harmless = (*((row,) if isinstance(row, str) else row), "", "")[:3]
        spec, *words = head.split()
        prefixes = [_PREFIXES[command] for command in commands.split()]
        variables = dict.fromkeys(word.replace("*", each) for word in words for each in prefixes)
        named = tuple(commands.split())
        options.append(Option(spec, fate, scope, named, tuple(variables), text, harmless))
    return options


_PLAN = "the plan decides when and where a job runs"
_CLOCKS = "ccs leaves clocks and profiling alone"
_SOCKETS = "ccs does not choose nodes by their sockets; use --constraint"
_IN_A_SCRIPT = "do that in a script that srun starts"
_NO_COPIES = "ccs copies no programs to the nodes; use a shared file system"
_NO_BURST_BUFFER = "ccs has no burst buffers"
_NOTHING_LIKE_IT = "ccs has nothing like it"
_CORES = (
    "ccs counts each thread as a CPU, and books no more for this. "
    "If the job has too few cores, its output says so"
)

_CARRIED_OUT = [
    *_rows(
        *(Fate.CARRIED_OUT, Scope.JOB, _ALL),
        "A,account= *_ACCOUNT",
        "b,begin=",
        ("C,constraint= *_CONSTRAINT", "`a&b`, `a|b` and `a&(b|c)`"),
        ("comment=", "It becomes a label"),
        ("deadline=", "The job is promised an end by then, or is refused at once"),
        ("d,dependency= SLURM_DEPENDENCY", "`afterok`, `afterany` and `singleton`, with commas"),
        "H,hold",
        "J,job-name= SBATCH_JOB_NAME SLURM_JOB_NAME",
        "L,licenses=",
        ("mail-type+", "`BEGIN`, `END`, `FAIL` and `TIME_LIMIT`. Others get a notice"),
        "mail-user=",
        ("mincpus=", "It needs a known number of tasks on each node"),
        ("p,partition= *_PARTITION", "Of several, the one with the earliest start at the submit"),
        "priority=",
        "q,qos= *_QOS",
        ("reservation= *_RESERVATION", "A name or an id"),
        ("signal= *_SIGNAL", "It reaches each process that has a handler, with or without `B:`"),
        "time-min=",
        ("tmp=", "So many MiB of the site's resource `tmp`"),
        "use-min-nodes *_USE_MIN_NODES",
        ("wckey= *_WCKEY", "It becomes a label"),
    ),
    *_rows(
        *(Fate.CARRIED_OUT, Scope.BOTH, _ALL),
        "D,chdir|workdir= SLURM_REMOTE_CWD SLURM_WORKING_DIR",
        "M,clusters|cluster= SLURM_CLUSTERS *_CLUSTERS",
        "cpus-per-gpu= *_CPUS_PER_GPU",
        ("c,cpus-per-task= SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK", "A step inherits the job's"),
        (
            "m,distribution= SBATCH_DISTRIBUTION SLURM_DISTRIBUTION",
            "`block`, `cyclic` or `plane=N` over nodes, and then over NUMA domains",
        ),
        "x,exclude=",
        ("exclusive? *_EXCLUSIVE", "`=user` and `=mcs` take whole nodes too, with a notice"),
        (
            "gpu-bind= *_GPU_BIND",
            "`closest`, `single`, `per_task`, `map_gpu`, `mask_gpu` and `none`",
        ),
        "G,gpus= *_GPUS",
        "gpus-per-node= *_GPUS_PER_NODE",
        "gpus-per-task= *_GPUS_PER_TASK",
        ("gres= *_GRES SLURM_STEP_GRES", "GPUs of one model, and the site's own resources"),
        ("hint= SLURM_HINT *_HINT", _CORES),
        ("mem= *_MEM_PER_NODE", "A step that uses more than it has asked for is killed"),
        "mem-per-cpu= *_MEM_PER_CPU",
        "mem-per-gpu= *_MEM_PER_GPU",
        "F,nodefile=",
        ("w,nodelist=", "It must name all the job's nodes"),
        "N,nodes= SLURM_NNODES SLURM_JOB_NUM_NODES",
        "n,ntasks= SLURM_NPROCS SLURM_NTASKS",
        ("ntasks-per-core= SLURM_NTASKS_PER_CORE", "1 is like `--hint=nomultithread`"),
        "ntasks-per-gpu= SLURM_NTASKS_PER_GPU",
        "ntasks-per-node|tasks-per-node= SLURM_NTASKS_PER_NODE",
        (
            "ntasks-per-socket= SLURM_NTASKS_PER_SOCKET",
            "Tasks are spread evenly over the job's CPUs. If that breaks it, the step says so",
        ),
        ("O,overcommit *_OVERCOMMIT", "A job has one task's CPUs on each node"),
        "Q,quiet",
        ("threads-per-core= *_THREADS_PER_CORE", "1 is like `--hint=nomultithread`"),
        ("t,time= *_TIMELIMIT", "A step gets SIGTERM, SIGKILL 30 s later, and always fails"),
        ("tres-per-task=", "`cpu` and `gres/gpu`"),
    ),
    *_rows(
        *(Fate.CARRIED_OUT, Scope.BOTH, _WITH_FILES),
        "e,error= SBATCH_ERROR SLURM_STDERRMODE SRUN_ERROR",
        (
            "export= SBATCH_EXPORT SLURM_EXPORT_ENV SRUN_EXPORT_ENV",
            "That of sbatch does not narrow what the job's steps pass on",
        ),
        "i,input= SBATCH_INPUT SLURM_STDINMODE SRUN_INPUT",
        "open-mode= *_OPEN_MODE",
        ("o,output= SBATCH_OUTPUT SLURM_STDOUTMODE SRUN_OUTPUT", "srun writes on its own host"),
        "container-image= PYXIS_CONTAINER_IMAGE",
        "container-mounts+ PYXIS_CONTAINER_MOUNTS",
        "container-workdir= PYXIS_CONTAINER_WORKDIR",
        "container-env+ PYXIS_CONTAINER_ENV",
        "no-container-mount-home",
    ),
    *_rows(
        *(Fate.CARRIED_OUT, Scope.JOB, "sbatch"),
        "a,array= SBATCH_ARRAY_INX",
        "get-user-env? SBATCH_GET_USER_ENV",
        "no-requeue SBATCH_NO_REQUEUE",
        "parsable",
        "requeue SBATCH_REQUEUE",
        "test-only",
        "W,wait SBATCH_WAIT",
        ("wrap=", "Bash runs it"),
    ),
    *_rows(Fate.CARRIED_OUT, Scope.JOB, "salloc", "no-shell"),
    *_rows(Fate.CARRIED_OUT, Scope.BOTH, "salloc srun", "I,immediate? *_IMMEDIATE"),
    *_rows(
        *(Fate.CARRIED_OUT, Scope.STEP, "srun"),
        (
            "cpu-bind|cpu_bind= SLURM_CPU_BIND",
            "`threads`, `cores`, `sockets`, `ldoms`, `rank`, `map_cpu`, `mask_cpu` and `none`. "
            "A socket counts as a NUMA domain",
        ),
        "exact SLURM_EXACT",
        "jobid=",
        "K,kill-on-bad-exit? SLURM_KILL_BAD_EXIT",
        "l,label SLURM_LABELIO",
        "mpi= SLURM_MPI_TYPE",
        "multi-prog",
        "overlap SLURM_OVERLAP",
        "E,preserve-env",
        "pty",
        "r,relative=",
        (
            "u,unbuffered SLURM_UNBUFFEREDIO",
            "C, Fortran and Python are told not to buffer. Tasks get no terminal",
        ),
        "W,wait= SLURM_WAIT",
        "whole SLURM_WHOLE",
    ),
]

_WITHOUT_EFFECT = [
    *_rows(
        *(Fate.WITHOUT_EFFECT, Scope.BOTH, _ALL),
        ("s,oversubscribe", "It only allows CPUs to be booked twice, which ccs never does"),
        ("delay-boot= *_DELAY_BOOT", "No node reboots for a job"),
        ("v,verbose *_DEBUG", "There is no more to tell"),
        ("stepmgr", "The head never manages steps"),
    ),
    *_rows(
        *(Fate.WITHOUT_EFFECT, Scope.JOB, "sbatch salloc"),
        ("wait-all-nodes= *_WAIT_ALL_NODES", "A step always waits until its nodes are ready"),
    ),
    *_rows(
        *(Fate.WITHOUT_EFFECT, Scope.JOB, "sbatch"),
        ("ignore-pbs SBATCH_IGNORE_PBS", "`#PBS` and `#BSUB` lines are never read"),
    ),
    *_rows(
        *(Fate.WITHOUT_EFFECT, Scope.JOB, "salloc"),
        ("no-bell SALLOC_NO_BELL", "salloc never rings"),
    ),
    *_rows(
        *(Fate.WITHOUT_EFFECT, Scope.BOTH, _WITH_FILES),
        ("container-mount-home", "It is the default"),
        ("no-container-remap-root", "It is the default"),
        ("no-container-entrypoint", "It is the default"),
    ),
    *_rows(
        *(Fate.WITHOUT_EFFECT, Scope.STEP, "srun"),
        ("X,disable-status SLURM_DISABLE_STATUS", "Ctrl-C always goes to the tasks"),
        ("quit-on-interrupt", "Ctrl-C always goes to the tasks"),
        ("msg-timeout=", "srun waits for the island for up to an hour"),
        ("T,threads= SLURM_THREADS", "The island starts the tasks"),
        ("slurmd-debug= SLURMD_DEBUG", "There is no more to tell"),
    ),
]

_NOTICED = [
    *_rows(
        *(Fate.NOTICED, Scope.BOTH, _ALL),
        (
            "mem-bind= *_MEM_BIND",
            "a task gets memory near its CPUs for as long as there is any",
            r"(q(uiet)?,?)?(none|no|local|prefer)?",
        ),
        ("tres-bind=", "use --gpu-bind"),
        (
            "gres-flags= *_GRES_FLAGS",
            "a job gets CPUs near its GPUs if they are free, and does not wait for them",
            "disable-binding|allow-task-sharing|multiple-tasks-per-sharing",
        ),
        ("cpu-freq= SLURM_CPU_FREQ_REQ", _CLOCKS),
        ("gpu-freq= *_GPU_FREQ", _CLOCKS),
        ("power= *_POWER", _CLOCKS),
        ("acctg-freq= *_ACCTG_FREQ", _CLOCKS),
        ("profile= *_PROFILE", _CLOCKS, "none"),
        ("network= *_NETWORK", "ccs does not set up the network"),
        ("k,no-kill? *_NO_KILL", "a job that loses a node does not go on without it", "off"),
        ("resv-ports? SLURM_RESV_PORTS", "ccs reserves no ports"),
        ("oom-kill-step?", "a job that runs out of memory always fails"),
    ),
    *_rows(
        *(Fate.NOTICED, Scope.JOB, _ALL),
        ("nice?", _PLAN, "0"),
        ("prefer=", _PLAN),
        ("spread-job *_SPREAD_JOB", _PLAN),
        (
            "switches= *_REQ_SWITCH *_WAIT4SWITCH",
            'only a partition with topology = "switch" keeps a job on one switch',
        ),
        ("B,extra-node-info=", _SOCKETS),
        ("sockets-per-node=", _SOCKETS, "1"),
        ("cores-per-socket=", _SOCKETS, "1"),
        ("mcs-label=", "ccs has no security labels"),
    ),
    *_rows(
        *(Fate.NOTICED, Scope.BOTH, _WITH_FILES),
        ("propagate?", "a job has the raised limits of its submit, and a step its job's", "all|"),
        ("container-name=", "each step starts a new container"),
        ("container-remap-root", "a container has only your own rights"),
        ("container-writable", "an image is read-only in Apptainer, and writable in Podman"),
        ("container-readonly", "an image is read-only in Apptainer, and writable in Podman"),
    ),
    *_rows(
        *(Fate.NOTICED, Scope.JOB, "sbatch"),
        ("kill-on-invalid-dep=", "a job whose dependency has failed is always cancelled", "yes"),
    ),
    *_rows(
        *(Fate.NOTICED, Scope.JOB, "salloc"),
        ("bell SALLOC_BELL", "salloc never rings"),
        ("get-user-env?", "the command has salloc's own environment"),
        ("K,kill-command? SALLOC_KILL_CMD", "the command runs on when its job has ended"),
    ),
    *_rows(
        *(Fate.NOTICED, Scope.STEP, "srun"),
        ("accel-bind=", "use --gpu-bind=closest"),
        ("external-launcher", "use --overlap"),
    ),
]

_REFUSED = [
    *_rows(
        *(Fate.REFUSED, Scope.BOTH, _ALL),
        ("gpus-per-socket=", "use --gpus-per-node"),
        ("S,core-spec= *_CORE_SPEC", "ccs sets no cores aside", "0"),
        ("thread-spec= *_THREAD_SPEC", "ccs sets no cores aside", "0"),
        ("contiguous", 'use a partition with topology = "adjacent"'),
        ("bb= SALLOC_BURST_BUFFER SLURM_BURST_BUFFER", _NO_BURST_BUFFER),
        ("bbf=", _NO_BURST_BUFFER),
        ("reboot", "use `ccs submit --deploy`"),
        (
            "container= SBATCH_CONTAINER SALLOC_CONTAINER SRUN_CONTAINER",
            "give the bundle's root directory to --container-image",
        ),
        ("x11?", "connect to the job's node with ssh -X, or use `ccs session`"),
        ("uid=", "submit as that user"),
        ("gid=", "submit as a member of that group"),
        ("cluster-constraint=", "name the island with --clusters"),
        ("segment=", _NOTHING_LIKE_IT),
        ("extra=", _NOTHING_LIKE_IT),
    ),
    *_rows(
        *(Fate.REFUSED, Scope.BOTH, _WITH_FILES),
        (
            "container-save= PYXIS_CONTAINER_SAVE",
            "build the image with `podman build` or `apptainer build`",
        ),
        ("container-entrypoint", "put the entry point before the command"),
        ("container-entrypoint-log", "put the entry point before the command"),
        ("container-unshare=", "a container shares the node's network, IPC and host name"),
    ),
    *_rows(
        *(Fate.REFUSED, Scope.JOB, "sbatch"),
        ("batch= SBATCH_BATCH", "the script runs on the job's first node; use --constraint"),
        ("export-file=", "use --export"),
    ),
    *_rows(Fate.REFUSED, Scope.JOB, "salloc", ("container-image=", "give it to srun")),
    *_rows(
        *(Fate.REFUSED, Scope.BOTH, "srun"),
        ("het-group|pack-group=", "ccs has no heterogeneous jobs"),
        ("prolog= SLURM_PROLOG", "run it before srun", "none"),
        ("epilog= SLURM_EPILOG", "run it after srun", "none"),
        ("task-prolog= SLURM_TASK_PROLOG", _IN_A_SCRIPT),
        ("task-epilog= SLURM_TASK_EPILOG", _IN_A_SCRIPT),
        ("Z,no-allocate", "all tasks run in a job"),
        ("bcast? SLURM_BCAST", _NO_COPIES),
        ("bcast-exclude= SLURM_BCAST_EXCLUDE", _NO_COPIES),
        ("compress? SLURM_COMPRESS", _NO_COPIES),
        ("send-libs? SLURM_SEND_LIBS", _NO_COPIES, "no"),
        ("test-only", "use `sbatch --test-only --wrap`"),
    ),
]

OPTIONS = (*_CARRIED_OUT, *_WITHOUT_EFFECT, *_NOTICED, *_REFUSED)

_ONLY_SLURM = Fate.WITHOUT_EFFECT, "It tunes Slurm's own daemons or messages"
OTHER_VARIABLES = {
    "SLURM_JOB_ID": (Fate.WITHOUT_EFFECT, "srun finds its job by `CCS_JOB_ID`"),
    "SLURM_CONF": (Fate.WITHOUT_EFFECT, "ccs has a config of its own"),
    "SLURM_TEST_EXEC": (Fate.WITHOUT_EFFECT, "A missing program fails on its node"),
    **dict.fromkeys(("PMI_FANOUT", "PMI_FANOUT_OFF_HOST", "PMI_TIME"), _ONLY_SLURM),
    **dict.fromkeys(("SLURM_DEBUG_FLAGS", "SLURM_PMI_KVS_NO_DUP_KEYS"), _ONLY_SLURM),
    "SLURM_SRUN_REDUCE_TASK_EXIT_MSG": _ONLY_SLURM,
    "SLURM_STEP_KILLED_MSG_NODE_ID": _ONLY_SLURM,
    "SLURM_DIST_PLANESIZE": (Fate.NOTICED, "write --distribution=plane=N"),
    "SLURM_EXIT_ERROR": (Fate.NOTICED, "an error of the command's own always exits with 1"),
    "SLURM_EXIT_IMMEDIATE": (Fate.NOTICED, "an error of the command's own always exits with 1"),
    "SLURM_UMASK": (Fate.NOTICED, "a job has the umask of its submit"),
}
"""The input variables that stand for no option."""
