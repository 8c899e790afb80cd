"""The same shell lines, against Debian's Slurm and against an island, must print the same."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.compat.conftest import Shell
from tests.peers.slurm import slurm  # noqa: F401

pytestmark = pytest.mark.slow

ISLAND = """\
name = "peer"

[planning]
kill_grace = "5s"

[[nodes]]
names = "n[1-2]"
cpus = 2
memory = "2G"
agent = "local"
"""

PRELUDE = r"""
exec 2>/dev/null
cd "$(mktemp -dp .)"
await() { until [ "$(squeue -h -r -t all -j "$1" -o %T | sort -u)" = "$2" ]; do sleep 0.1; done; }
run() { id=$(sbatch --parsable -t 5 -o out "$@"); await "$id" COMPLETED; said; }
said() { sed "/^srun: .*[Ss]tep creat/d" out; }  # Slurm may find its last step not yet gone.
held() { sbatch --parsable -H "$@" --wrap true; }
anonymous() { sed -E "s/ *\b$1(\b|_)/ ID\1/g"; }
variables() {
    for name in "$@"; do echo "echo $name=\${SLURM_$name-unset}"; done | paste -sd';'
}
"""

RARE_JOB_FIELDS = """AccrueTime admin_comment AssocId BatchFlag BoardsPerNode BurstBuffer
    BurstBufferState Cluster ClusterFeature Container CPUsPerTask cpus-per-tres DelayBoot DerivedEC
    EligibleTime HetJobId HetJobIdSet HetJobOffset MaxCPUs MaxNodes MCSLabel mem-per-tres MinTime
    Network NTPerBoard NTPerCore NTPerNode NTPerSocket Origin OriginRaw PackJobId PreemptTime Prefer
    Profile Reboot ReqSwitch Requeue ResizeTime SelectJobInfo Shared SiblingsActive
    SiblingsActiveRaw SiblingsViable SiblingsViableRaw SPerBoard StdErr StdIn StdOut system_comment
    tres-bind tres-freq tres-per-job tres-per-socket tres-per-task Wait4Switch"""
RARE_NODE_FIELDS = """AllocNodes Comment Extra MaxCPUsPerNode PreemptMode PriorityJobFactor
    StateComplete UserLong Version"""
KEYS = f"""{sys.executable} -c 'import json, sys; it = json.load(sys.stdin)
print(it["meta"]["plugin"], sorted({{*it[sys.argv[1]][0]}} - {{"job_resources"}}))'"""

CASES = {
    "time limits": """
        for time in 30 10:00 0:01 1:30:00 00:5:00 500:15:00 2-3 0-01:00 7-00:00:01; do
            held -t $time >/dev/null
        done
        squeue -h -S i -o %l
    """,
    "start times": """
        for time in 2030-03-01T14:00 2030-03-01 03/01/30 3/1/30-9:30 0101 uts1900000000; do
            sbatch -Q -b $time --wrap true
        done
        squeue -h -S i -o %S
        SLURM_TIME_FORMAT=%s squeue -h -S i -o %S
    """,
    "a waiting job": """
        id=$(held -J 'a long name' -t 90 -N2 -n4 --mem=512 --comment=why)
        squeue | anonymous $id
        squeue -l | tail -2 | anonymous $id
        squeue -j $id -o '%j|%T|%t|%r|%R|%M|%l|%L|%D|%C|%m|%k|%u|%U|%g|%P|%K|%N|%B|%S|%v|%E|%f|%b'
        squeue -h -o '%%|%j'
        squeue --me -O StateCompact,Reason,Name:5x,UserName:.7,Partition:y
        scontrol release $id; await $id COMPLETED; squeue -h -j $id -t all -o '%t %r %N'
    """,
    "an array": """
        id=$(held -t5 -a 1-4,3-5,9%2)
        squeue -h -o '%i %K' | anonymous $id
        scancel ${id}_2 "${id}_[4-5]"
        squeue -h -r -o '%i' | anonymous $id | sort
    """,
    "the variables of a job": """
        run -J name -N2 --ntasks-per-node=2 --mem=100 --wrap "$(variables JOB_NAME NTASKS NPROCS \
            JOB_NODELIST NODELIST NNODES JOB_NUM_NODES TASKS_PER_NODE NTASKS_PER_NODE PROCID \
            CPUS_ON_NODE JOB_CPUS_PER_NODE MEM_PER_NODE JOB_PARTITION JOB_USER ARRAY_TASK_ID)"
        run -c2 --wrap "$(variables NTASKS CPUS_PER_TASK CPUS_ON_NODE TASKS_PER_NODE LOCALID)"
    """,
    "the variables and files of an array": """
        id=$(sbatch --parsable -t5 -a 1-5:2 -J x -o %x.%3a.out -e %u.err --wrap "$(variables \
            ARRAY_TASK_ID ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP ARRAY_TASK_COUNT)")
        await $id COMPLETED; ls; cat x.003.out
    """,
    "a script, its arguments and its directives": r"""
        printf '%s\n' '#!/bin/sh' '#SBATCH -J "in script" -c2#x' ' #SBATCH -N2' '' \
            'echo "$SLURM_JOB_NAME $SLURM_NNODES $SLURM_CPUS_PER_TASK $*"' '#SBATCH -N2' > job.sh
        run job.sh -x 'y z'
        SBATCH_JOB_NAME=variable run job.sh
        SBATCH_JOB_NAME=variable run -J option < job.sh
    """,
    "quotes in directives, and variables": r"""
        printf '%s\n' '#!/bin/sh' '#SBATCH -H -J "a \"b\" \c"d --comment=x\#y' > job.sh
        sbatch -Q job.sh
        SBATCH_ARRAY_INX=1-3%0 SBATCH_EXCLUSIVE= sbatch -QH -J many --wrap true
        squeue -h -S i -o '%j|%k'
        SQUEUE_NAMES=many SQUEUE_ARRAY=1 squeue -h -o '%K %h' | sort
        SCANCEL_NAME=many scancel --me; squeue -h -o %k
    """,
    "export": """
        export A=1 B=2
        run --export=A,C=3 --wrap 'echo ${A-no} ${B-no} ${C-no}'
        run --export=ALL,B=4 --wrap 'echo $A $B'
    """,
    "steps": """
        run -N2 --ntasks-per-node=2 --wrap "srun -l sh -c '$(variables PROCID LOCALID NODEID \
            NTASKS STEP_ID GTIDS STEP_TASKS_PER_NODE); echo \\$SLURMD_NODENAME' | sort"
        run -N2 -n4 --wrap 'srun -n3 printenv SLURMD_NODENAME | sort
            srun -N1 -n2 -w n2 printenv SLURM_STEP_NODELIST
            srun -m cyclic -l printenv SLURM_NODEID | sort
            echo fed | srun -n2 cat; scontrol show hostnames
            srun -n2 -o t%t.s%s sh -c "echo \\$SLURM_PROCID"; tail t?.s?'
    """,
    "steps take turns, or share a node": """
        both() { run -N1 -n2 --mem=500 --wrap "
            srun $1 sh -c 'touch one; until [ -e go ]; do sleep 0.1; done' &
            until [ -e one ]; do sleep 0.1; done
            srun -I2 $1 echo $1 shares 2>/dev/null || echo $1 waits; touch go; wait"; rm one go; }
        both '-n1 --mem=100'; both '-n1 --exact --mem=100'; both '-n1 -c1 --mem=100'
        both '-n1 --exact --mem=300'; both '-n1 --overlap'
    """,
    "the files, programs and ends of tasks": r"""
        printf '1 echo last %%t %%o\n* echo rest %%t\n' > programs
        run -N1 -n2 --mem=100 --wrap 'exec 2>/dev/null
            srun -o all echo all; srun --multi-prog programs | sort
            srun -E -n1 printenv SLURM_NTASKS; SLURM_NTASKS=1 srun printenv SLURM_STEP_NUM_TASKS
            srun --mem=900G true; echo $?
            srun -W1 sh -c "[ \$SLURM_PROCID = 0 ] || sleep 100" || echo ended'
        run -O -n5 -N1 --wrap 'srun printenv SLURM_NTASKS'
        run -N2 --ntasks-per-node=2 -m cyclic --wrap 'srun -l printenv SLURM_NODEID | sort'
    """,
    "srun and salloc by themselves": """
        srun -t5 -n2 sh -c 'exit $((SLURM_PROCID + 2))'; echo $?
        srun -t5 -N2 -l printenv SLURMD_NODENAME | sort
        salloc -t5 -N2 sh -c 'echo $SLURM_JOB_NODELIST; srun echo task; exit 4'; echo $?
    """,
    "ends": """
        sbatch -Q -W -t5 -J bad --wrap 'exit 3'; echo $?
        squeue -h -t all -n bad -o '%T %t %r %R'
        id=$(sbatch --parsable -t5 --wrap 'sleep 300'); await $id RUNNING
        next=$(sbatch --parsable -t5 -d afterany:$id --wrap true)
        later=$(sbatch --parsable -t5 --begin=now+1hour --wrap true)
        until squeue -h -j $next -o %r | grep -v None; do sleep 0.1; done
        squeue -h -j $later -o %r
        scancel $id; await $id CANCELLED; await $next COMPLETED
    """,
    "an end by a signal, and one that only looks so": """
        for end in 'kill -9 $$' 'exit 137'; do
            id=$(sbatch --parsable -t5 --wrap "$end"); await $id FAILED
            scontrol show job $id | grep -o ' ExitCode=.*'; squeue -h -t all -j $id -O exit_code
        done
    """,
    "the rarer fields of a job": f"""
        id=$(held -t5 -a1-2 -o $PWD/out -e $PWD/err -i /dev/null --mem=100)
        squeue -h -O JobID,ArrayJobID | anonymous $id | tr -s ' '
        squeue -O {":/,".join(RARE_JOB_FIELDS.split())} | sed "s|$PWD/||g"
        squeue -o %all | head -1
        squeue --json | {KEYS} jobs
    """,
    "the rarer fields of a node": f"""
        sinfo -O {":/,".join(RARE_NODE_FIELDS.split())}
        sinfo --json | {KEYS} nodes
    """,
    "nodes": """
        sinfo; sinfo -N; sinfo -s; sinfo -l | tail -2; sinfo -Nl | tail -3; sinfo -R
        id=$(sbatch --parsable -t5 -w n2 --wrap 'sleep 300'); await $id RUNNING
        sinfo -N -o '%N %t %T %C'; sinfo '-aho %F/%C'; sinfo -o %P
        sinfo -h -t idle -O nodelist,cpus
        scontrol show hostname 'a[01-02],b'; scontrol show hostlist a3,a1,a2,b,a4
        scontrol show part -o | grep -oE '(Total[A-Za-z]*|MaxTime|Default| Nodes)=[^ ]*'
    """,
    "mistakes": """
        fails() { "$@" >/dev/null </dev/null && echo "$* is fine" || echo "$* fails"; }
        fails squeue -j 9999; fails squeue -j 9999,9998; fails squeue -t bored; fails scancel 9999
        fails scancel; fails scancel -s USR1 9999; fails scontrol show job 9999; fails sbatch
        fails scontrol hold 9999; fails sbatch -p none --wrap true; fails sbatch --foo
        fails sbatch -t soon --wrap true; fails sbatch missing.sh; fails srun
        squeue -j 9999 2>&1 | grep -o 'Invalid job id specified'
    """,
}


@pytest.fixture(scope="module")
def module_shell(start_module_island):
    return Shell(start_module_island(ISLAND))


@pytest.mark.parametrize("case", CASES)
def test_both_print_the_same(case, shell, slurm):  # noqa: F811
    assert slurm.run("sh", "-c", "command -v sbatch").stdout == "/usr/bin/sbatch\n"
    script = (
        f"{PRELUDE}{CASES[case]}\nscancel --me; while squeue -h | grep -q .; do sleep 0.1; done"
    )
    with ThreadPoolExecutor() as both:  # Slurm mostly waits for its own timers.
        theirs, ours = both.map(lambda it: it.run("bash", "-c", script).stdout, (slurm, shell))
    assert re.search(r"\w", theirs)
    assert ours == theirs
