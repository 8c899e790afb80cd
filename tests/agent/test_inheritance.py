"""What a job takes from its submit, and a step from its script: limits, umask and variables."""

import os
import secrets
import shutil
import socket
from pathlib import Path

import pytest

from ccs.client.tasks import Task
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.rpc.v1.request_pb2 import ResourceLimit
from ccs.rpc.v1.tasks_pb2 import RunTasksRequest, StepTask
from tests.agent.rig import until
from tests.compat.conftest import Shell
from tests.harness import CCS, FOUR_NODES
from tests.needs import need

STATE = "echo $CCS_NODE $(umask) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -Ss)"
SET_STATE = "umask 027; ulimit -Sn 300; ulimit -Hn 400; ulimit -Ss 65536"
UNLIMITED = 2**64 - 1


@pytest.fixture(scope="module")
def shell(start_module_island):
    shell = Shell(start_module_island(FOUR_NODES.replace("n[1-4]", "n[1-2]")))
    shell.env["PATH"] = f"{shell.bin}:{Path(CCS).parent}:/usr/bin:/bin"
    shell.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    return shell


def in_job(shell, script, **env):
    """The sorted lines of a job with a task on each of two nodes."""
    return sorted(shell.out(CCS, "run", "-N2", "-n2", "sh", "-ec", script, env=env).splitlines())


@pytest.mark.parametrize(
    "launcher",
    [
        "ccs exec",
        "srun -n2",
        pytest.param("mpirun.mpich", marks=pytest.mark.slow),
        pytest.param("mpirun.openmpi", marks=pytest.mark.slow),
    ],
)
def test_tasks_on_all_nodes_have_the_scripts_limits_umask_and_port(shell, launcher):
    need(not launcher.startswith("mpi") or shutil.which(launcher), launcher)
    exports = "export MASTER_ADDR=meet MASTER_PORT=1234"
    # MPICH's mpirun fails if rank 0 is gone before the end of its input has been passed on.
    task = f'[ "$PMI_RANK" != 0 ] || cat; {STATE} $MASTER_ADDR:$MASTER_PORT'
    script = f"{SET_STATE}; {exports}; {launcher} sh -c '{task}' </dev/null"
    assert in_job(shell, script) == [f"n{n} 0027 300 400 65536 meet:1234" for n in (1, 2)]


def test_srun_and_rsh_set_none_of_pytorchs_variables(shell):
    names = "grep -E '^(LOCAL_)?(RANK|WORLD_SIZE)|^MASTER_%s'"
    script = f"""export SLURM_JOB_ID=$CCS_JOB_ID SLURM_JOB_NAME=bash
        srun -n2 env | {names % "|^PET_|^SLURM_JOB_NAME"}
        ccs rsh n2 env | {names % "|^PET_NNODES"}"""
    assert in_job(shell, script) == ["PET_NNODES=1", *["SLURM_JOB_NAME=bash"] * 2]


def test_the_users_variables_stand_and_those_of_an_outer_step_do_not(shell):
    show = "echo $RANK/$WORLD_SIZE $MASTER_ADDR $PET_MASTER_PORT $PET_NNODES $PET_NPROC_PER_NODE"
    (shell.workdir / "show").write_text(f"{show} ${{LC_CTYPE-unset}}")
    script = "ccs exec -n1 env MASTER_PORT=77 ccs exec sh show"
    env = {"PET_NPROC_PER_NODE": "5", "RANK": "9", "LANG": "C", "LC_ALL": "", "LC_CTYPE": "C"}
    assert in_job(shell, script, **env) == [f"{rank}/2 127.0.0.1 77 2 5 C" for rank in (0, 1)]


def test_a_submit_raises_its_jobs_limits_and_lowers_none(shell):
    limits = "ulimit -Ss 65536; ulimit -t 500"
    show = "sh -c 'echo $(ulimit -Ss) $(ulimit -St)'"
    script = f'{limits}; ccs run -- sh -c "$0; ccs exec $0"'
    (shell.workdir / "limits").write_text(show)
    assert shell.out("sh", "-c", script, "sh limits").splitlines() == ["65536 unlimited"] * 2


def test_the_port_of_a_job_or_step_is_one_that_is_free(shell, monkeypatch):
    client = shell.island.client()
    job = client.submit(
        ["sh", "-c", "echo $PET_MASTER_PORT >port; sleep 600"], chdir=shell.workdir, hold=True
    )
    taken, file = 20000 + job.id, shell.workdir / "port"
    with socket.create_server(("127.0.0.1", taken)):
        client.release(job)
        assert int(until(lambda: file.exists() and file.read_text())) in range(
            taken + 1, taken + 100
        )
        node = client.get(job).nodes[0]
        monkeypatch.setenv("CCS_NODE", node)
        monkeypatch.setattr(secrets, "choice", lambda ports: taken)
        with client.tasks.launch(job, ["printenv", "MASTER_PORT"], [Task(node)]) as step:
            assert int(next(iter(step)).data) in range(taken + 1, taken + 100)
    shell.clear()


def test_a_task_does_not_get_the_open_files_that_its_step_shepherd_needs(new_rig):
    rig = new_rig()
    rig.start_agent("ulimit -Sn 200")
    rig.until_up()
    order = rig.start("sleep 600")
    assert output_of_step(rig, order, "ulimit -Sn", tasks=50) == "200"


def test_no_job_or_task_of_another_user_gets_above_the_agents_hard_limit(new_rig, unix_users):
    rig, ada = new_rig(), unix_users[0]
    rig.start_agent("ulimit -Sc 0; ulimit -Hc 8; ulimit -n 500")
    rig.until_up()
    greedy = ResourceLimit(soft=UNLIMITED, hard=UNLIMITED)
    order = rig.start(
        "#!/bin/sh\nulimit -Sc; ulimit -Hc; sleep 600",
        start={"user": ada.pw_name},
        directory=os.fsencode(ada.pw_dir),
        output=b"limits",
        resource_limits={"CORE": greedy},
    )
    file = Path(ada.pw_dir, "limits")
    until(lambda: file.exists() and file.read_text() == "8\n8\n")
    asked = {"NOFILE": greedy, "STACK": ResourceLimit(soft=2**26, hard=2**26)}
    asked |= dict.fromkeys(("LOCKS", "nonsense"), ResourceLimit(soft=1, hard=1))
    script = f"{STATE} $(ulimit -Sc) $(id -un); ulimit -w"
    state, locks = output_of_step(rig, order, script, umask=0o7, resource_limits=asked).split("\n")
    assert state == f"n1 0007 500 500 65536 8 {ada.pw_name}"
    assert int(locks) >= 2**62  # The mark of the job's processes.


def output_of_step(rig, order, script, tasks=1, **fields):
    """Of its first task to write."""
    step = RunTasksRequest(
        target=Target(id=order.attempt.id),
        key="12345678",
        attempt=1,
        arguments=[b"sh", b"-c", f'echo "$({script})"'.encode()],
        tasks=[StepTask(node="n1")] * tasks,
        **fields,
    )
    call = pb.Call(node="n1", follow=pb.Follow(step=step, ranks=range(tasks), wait=True))
    return until(lambda: rig.stub.Relay(call).followed.events)[0].stdout.decode().strip()
