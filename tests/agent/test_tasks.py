"""`ccs exec`, `ccs shell` and `mpirun`, on a real island."""

import hashlib
import os
import random
import select
import shutil
import signal
import subprocess
import termios
import time
from pathlib import Path

import grpc
import pytest

from ccs import InvalidInput, Refused
from ccs.client.tasks import Exit, Output, Task
from ccs.rpc.channels import channel
from ccs.rpc.v1 import tasks_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.rpc.v1.tasks_pb2_grpc import TaskServiceStub
from tests.agent.rig import is_alive
from tests.harness import CCS, FOUR_NODES, wait_for
from tests.needs import need

GATE = "until [ -e {} ]; do sleep 0.02; done"


@pytest.fixture(scope="module")
def island(start_module_island):
    config = FOUR_NODES.replace("n[1-4]", "n[1-2]").replace("whole-node", "shared")
    island = start_module_island(config.replace("cpus = 2", "cpus = 4"))
    island.env["PATH"] = f"{Path(CCS).parent}:/usr/bin:/bin"
    return island


@pytest.fixture(scope="module")
def client(island):
    return island.client()


@pytest.fixture(scope="module")
def job(island, client):
    """Two tasks on each node."""
    job = client.submit(["sleep", "600"], nodes=2, tasks=4, chdir=island.workdir, env={"A": "a"})
    return client.wait(job, start=True).id


def run(client, job, script, tasks, feed=None):
    """Each task's output, and its exit."""
    outputs, exits = [b""] * len(tasks), {}
    with client.tasks.launch(job, ["sh", "-c", script], tasks) as step:
        if feed is not None:
            step.write(feed)
        for news in step:
            if isinstance(news, Output):
                outputs[news.task] += news.data
            else:
                exits[news.task] = news
    return outputs, [exits[rank] for rank in range(len(tasks))]


def start_exec(island, job, script, *options):
    command = [CCS, "exec", "--job", str(job), *options, "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=island.env, **pipes)


def test_tasks_learn_their_ranks_and_where_to_meet(client, job):
    script = """echo $A $B $CCS_NODE $CCS_RANK/$CCS_STEP_TASKS $CCS_LOCAL_RANK $CCS_TASK_CPUS \
        $PET_NODE_RANK/$PET_NNODES $RANK/$WORLD_SIZE $PET_MASTER_ADDR $MASTER_PORT"""
    outputs, _ = run(client, job, script, [Task("n2", {"B": "b"}), Task("n1"), Task("n2")])
    assert [output.rsplit(maxsplit=1)[0] for output in outputs] == [
        b"a b n2 0/3 0 1 0/2 0/3 127.0.0.1",
        b"a n1 1/3 0 2 1/2 1/3 127.0.0.1",
        b"a n2 2/3 1 1 0/2 2/3 127.0.0.1",
    ]
    assert len({output.split()[-1] for output in outputs}) == 1


def test_input_goes_whole_to_the_tasks_that_want_it(client, job):
    data = random.Random(1).randbytes(1_000_000)
    tasks = [Task("n1", stdin=True), Task("n1"), Task("n2", stdin=True), Task("n2", stdin=True)]
    outputs, _ = run(client, job, "[ $CCS_RANK = 3 ] || md5sum", tasks, [data])
    sums = [hashlib.md5(each).hexdigest().encode() for each in (data, b"", data)]
    assert [output[:32] for output in outputs] == [*sums, b""]


def test_a_task_that_cannot_start_says_why(client, job):
    with client.tasks.launch(job, ["nope"], [Task("n2")]) as step:
        assert list(step) == [Exit(0, 127, "nope: command not found")]


def test_exec_labels_whole_lines_and_exits_as_its_first_failed_task(island, job):
    script = "printf a; sleep 0.1; printf 'b\\nc'; [ $CCS_RANK = 1 ] || exit 0; echo no >&2; exit 7"
    result = island.ccs("exec", "-j", job, "--per-node", "-l", "sh", "-c", script, check=False)
    assert sorted(result.stdout.splitlines()) == ["0: ab", "0: c", "1: ab", "1: c"]
    assert (result.returncode, result.stderr) == (7, "1: no\nccs: task 1 on n2: exit code 7\n")


@pytest.mark.slow
def test_exec_passes_signals_on_and_its_tasks_die_with_it(island, client, job):
    script = (
        "trap 'echo got' USR1; setsid sleep 600 & echo $$ $!; while :; do sleep 9 & wait $!; done"
    )
    with start_exec(island, job, script, "--per-node") as exec_:
        pids = [int(pid) for _ in range(2) for pid in exec_.stdout.readline().split()]
        exec_.send_signal(signal.SIGUSR1)
        assert [exec_.stdout.readline() for _ in range(2)] == [b"got\n"] * 2
        exec_.kill()
    wait_for(lambda: not any(map(is_alive, (pids[0], pids[2]))))
    assert client.get(job).state == "running"


def test_a_jobs_signals_reach_each_task_once_and_its_end_waits_for_them_all(island, client):
    trap = "trap 'echo usr2' USR2; trap 'sleep 0.3; echo saved; exit' TERM"
    task = f"exec >>tasks 2>&-; {trap}; echo $$; while :; do sleep 600 & wait; done"
    command = [CCS, "exec", "--", "sh", "-c", task]
    job = client.submit(command, nodes=2, tasks=2, chdir=island.workdir)
    file = island.workdir / "tasks"
    wait_for(lambda: file.exists() and len(file.read_text().split()) == 2)
    client.signal(job, signal.SIGUSR2)
    wait_for(lambda: file.read_text().count("usr2") == 2)
    client.cancel(job)
    client.wait(job)
    assert file.read_text().split()[2:] == ["usr2", "usr2", "saved", "saved"]
    assert not any(is_alive(int(pid)) for pid in file.read_text().split()[:2])


def test_a_task_that_ccs_has_stopped_fails_although_it_exits_with_0(island, client):
    job = client.wait(client.submit(["sleep", "600"], chdir=island.workdir), start=True)
    with start_exec(island, job.id, "trap 'exit 0' TERM; echo up; sleep 600 & wait") as exec_:
        exec_.stdout.readline()
        client.cancel(job)
    assert exec_.returncode == 143


def test_steps_that_make_no_sense_are_refused(island, client, job):
    with pytest.raises(InvalidInput, match=f"'n9' is not a node of job {job}"):
        run(client, job, "true", [Task("n9")])
    with pytest.raises(InvalidInput, match="at most 1,024 tasks on a node"):
        run(client, job, "true", [Task("n1")] * 1025)
    with pytest.raises(Refused, match="Its state is held"):
        client.tasks.seats(client.submit(["true"], hold=True))
    order = pb.ControlTasksRequest(target=Target(id=job), key="../../../bell", nodes=["n1"])
    with channel(island.home.address("access")) as way, pytest.raises(grpc.RpcError, match="key"):
        TaskServiceStub(way).ControlTasks(order)


def test_a_shell_in_a_running_job_is_a_real_terminal(island, job):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    cooked, screen = termios.tcgetattr(ours), bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    command = ["setsid", "--ctty", "--wait", CCS, "shell", str(job), "--on", "n2"]
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = subprocess.Popen(command, env=island.env | {"SHELL": "/bin/sh"}, **ends)
    wait_for(lambda: termios.tcgetattr(ours) != cooked)
    os.write(ours, b"sh -c 'while :; do echo $CCS_NODE $(stty size); sleep 0.05; done'\n")
    wait_for(lambda: shows(b"n2 30 100"))
    termios.tcsetwinsize(ours, (40, 120))
    wait_for(lambda: shows(b"n2 40 120"))
    os.write(ours, b"\x03")
    wait_for(lambda: shows(b"^C"))
    os.write(ours, b"exit 5\n")
    assert (shell.wait(30), termios.tcgetattr(ours)) == (5, cooked)
    os.close(ours)
    os.close(theirs)


@pytest.mark.slow
def test_fail_fast_ends_the_other_tasks(island, job):
    script = "[ $CCS_RANK = 3 ] && exit 9; sleep 600"
    result = island.ccs("exec", "-j", job, "--fail-fast", "sh", "-c", script, check=False)
    assert result.returncode == 9


@pytest.mark.slow
def test_a_flood_waits_for_its_reader_and_takes_little_disk(island, job):
    def on_disk():
        files = island.home.spool.glob("*/attempts/*/steps/*/transcript")
        return sum(file.stat().st_blocks * 512 for file in files)

    with start_exec(island, job, "head -c 200M /dev/zero", "-n", "1") as exec_:
        size = len(exec_.stdout.read(150 * 2**20))
        assert on_disk() < 90 * 2**20
        assert size + len(exec_.stdout.read()) == 200 * 2**20


@pytest.mark.slow
def test_tasks_and_their_output_outlive_a_restart_of_all_daemons(island, job):
    script = f"echo $CCS_RANK; {GATE.format('restarted')}; echo $CCS_RANK"
    with start_exec(island, job, script) as exec_:
        lines = [exec_.stdout.readline() for _ in range(4)]
        island.ccs("restart")
        time.sleep(4)  # By now they would have been taken for abandoned.
        (island.workdir / "restarted").touch()
        lines += exec_.stdout.readlines()
    assert (exec_.returncode, sorted(map(int, lines))) == (0, [0, 0, 1, 1, 2, 2, 3, 3])


@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_plain_mpirun_spans_the_nodes_without_ssh_or_slurm(island, mpi):
    need(shutil.which(f"mpicc.{mpi}"), mpi)
    source = Path(__file__).with_name("allreduce.c")
    subprocess.run([f"mpicc.{mpi}", source, "-o", island.workdir / mpi], check=True)
    variables = {"GREETING": "hi", "SLURM_JOBID": "1"}
    variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    options = [f"--env={name}={value}" for name, value in variables.items()]
    result = island.ccs("run", "-N2", "-n4", *options, "--", f"mpirun.{mpi}", f"./{mpi}")
    expected = [f"{rank} of 4 on n{rank // 2 + 1}: 6 hi" for rank in range(4)]
    assert sorted(result.stdout.splitlines()) == expected


@pytest.mark.slow
def test_tasks_share_their_nodes_real_cpus_out(start_island):
    cpus = sorted(os.sched_getaffinity(0))
    island = start_island()
    script = "echo $CCS_RANK $(taskset -cp $$ | cut -d: -f2)"
    tasks = island.json("nodes")[0]["cpus"]
    result = island.ccs("run", "-n", tasks, "--", CCS, "exec", "--", "sh", "-c", script)
    assert sorted(result.stdout.splitlines()) == sorted(f"{n} {cpus[n]}" for n in range(tasks))


def test_open_mpi_5_is_told_the_nodes_under_its_own_names(island):
    script = "cat $PRTE_MCA_prte_default_hostfile; echo ${PRTE_MCA_plm_ssh_agent##*/}"
    assert island.ccs("run", "-N2", "-n2", "--", "sh", "-c", script).stdout == "n1\nn2\nccs rsh\n"
