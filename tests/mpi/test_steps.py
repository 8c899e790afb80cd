"""MPI programs under `srun` and `ccs exec`, on an island of two nodes."""

import os
import shlex
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from ccs.client.tasks import Exit, Task
from tests.compat.conftest import Shell
from tests.harness import CCS, FOUR_NODES, as_user, wait_for
from tests.mpi.programs import AS_ROOT, FOUR_ON_TWO_NODES, HERE, MPIS, build
from tests.needs import need

pytestmark = pytest.mark.slow
each_mpi = pytest.mark.parametrize("mpi", MPIS)
GATE = "until [ -e {} ]; do sleep 0.02; done"
ALONE = "0/1 1 0"
TASKS = [Task(node) for node in ("n1", "n1", "n2", "n2")]


class Job:
    """A running job with two tasks on each of two nodes."""

    def __init__(self, island):
        island.up(FOUR_NODES.replace("n[1-4]", "n[1-2]"))
        self.island, self.shell, self.client = island, Shell(island), island.client()
        self.shell.env |= {"PATH": f"{self.shell.bin}:{Path(CCS).parent}:/usr/bin:/bin", **AS_ROOT}
        build(island.workdir)
        job = self.client.submit(
            ["sleep", "900"], nodes=2, tasks=4, chdir=island.workdir, env=self.shell.env
        )
        self.id = self.client.wait(job, start=True).id

    def srun(self, *words, **options):
        return self.shell.run("srun", f"--jobid={self.id}", *words, timeout=60, **options)

    def exec(self, *words, **options):
        return self.shell.run(CCS, "exec", "--job", self.id, *words, timeout=60, **options)

    def launch(self, script):
        return self.client.tasks.launch(self.id, ["sh", "-c", script], TASKS, mpi=True)

    def named(self, name):
        ours = {it.pid for it in self.island.processes()}
        return [
            it for it in psutil.process_iter(["name"]) if it.pid in ours and it.info["name"] == name
        ]


@pytest.fixture(scope="module")
def job(start_module_island):
    return Job(start_module_island(up=False))


def lines(result):
    return sorted(result.stdout.splitlines())


def finish(step):
    """Return the step's lines of output, and its exits."""
    events = list(step)
    said = b"".join(it.data for it in events if not isinstance(it, Exit) and not it.stderr)
    return sorted(said.decode().splitlines()), [it for it in events if isinstance(it, Exit)]


@each_mpi
def test_wrapped_ranks_form_one_world_and_keep_slurms_variables(job, mpi):
    wrapper = job.shell.workdir / "wrapper"
    wrapper.write_text('#!/bin/bash\nexec 3>/dev/null\necho "$("$@") $SLURM_PROCID $SLURM_LOCALID"')
    wrapper.chmod(0o755)
    result = job.srun("-n4", "./wrapper", f"./{mpi}")
    assert lines(result) == [f"{rank}/4 2 6 {rank} {rank % 2}" for rank in range(4)]
    assert result.stderr == ""


@each_mpi
def test_exec_forms_one_world_in_a_batch_job_of_slurms_too(job, mpi):
    as_in_sbatch = "SLURM_JOBID=1", "SLURM_NODELIST=n[1-2]"
    assert lines(job.exec(f"./{mpi}")) == FOUR_ON_TWO_NODES
    assert lines(job.exec("env", *as_in_sbatch, f"./{mpi}")) == FOUR_ON_TWO_NODES


@each_mpi
def test_ranks_know_their_neighbours_in_an_uneven_cyclic_layout(job, mpi):
    result = job.srun("-n3", "-N2", "-mcyclic", f"./{mpi}")
    assert lines(result) == ["0/3 2 3", "1/3 1 3", "2/3 2 3"]


def test_a_task_may_run_one_program_of_open_mpi_after_another(job):
    result = job.srun("-n4", "sh", "-ec", "./openmpi; ./openmpi")
    assert lines(result) == sorted(FOUR_ON_TWO_NODES * 2)


@pytest.mark.parametrize("library", ["libmpich.so.12", "libmpi.so.40"])
def test_a_script_with_mpi4py_forms_one_world(job, library, tmp_path):
    # mpi4py's wheel knows MPICH only by the name that it has outside Debian.
    (tmp_path / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
    env = {"MPI4PY_LIBMPI": library, "LD_LIBRARY_PATH": str(tmp_path)}
    script = "from mpi4py.MPI import COMM_WORLD as world; print(world.allgather(world.rank))"
    result = job.srun("-n4", "-l", sys.executable, "-c", script, env=env)
    assert lines(result) == [f"{rank}: [0, 1, 2, 3]" for rank in range(4)]


BULK = """
import os
pmi, rank = open(int(os.environ["PMI_FD"]), "r+b", 0), int(os.environ["PMI_RANK"])
ask = lambda line: pmi.write(line.encode() + b"\\n") and pmi.read(2000).decode().split()
ask("cmd=init pmi_version=1 pmi_subversion=1")
for key in range(400):
    ask(f"cmd=put kvsname=k key={rank}-{key} value={str(rank) * 1000}")
ask("cmd=barrier_in")
got = {ask(f"cmd=get kvsname=k key={3 - rank}-{key}")[-1] for key in range(400)}
print(got == {"value=" + str(3 - rank) * 1000})
"""


def test_a_fence_carries_more_than_fits_into_one_message(job):
    assert lines(job.exec(sys.executable, "-c", BULK)) == ["True"] * 4


def test_slurms_own_client_of_pmi_2_is_served(job):
    need(os.path.exists("/usr/include/slurm/pmi2.h"), "Debian's libpmi2-0-dev")
    job.shell.run("gcc", HERE / "pmi2.c", "-lpmi2", "-o", "pmi2")
    assert lines(job.srun("-n4", "--mpi=pmi2", "./pmi2")) == [
        f"{rank} (vector,(0,2,2)) key-{rank | 1} a=b; from {(rank + 1) % 4}" for rank in range(4)
    ]


@each_mpi
def test_a_lone_task_may_run_any_number_of_programs_and_outlives_their_aborts(job, mpi):
    result = job.srun("-n1", "sh", "-c", f"./{mpi}; ./{mpi} abort >&2; echo $?; ./{mpi}")
    assert result.stdout.splitlines() == [ALONE, "7", ALONE]


def test_a_lone_tasks_port_is_only_for_its_user(job, unix_users):
    ask = 'exec 3<>/dev/tcp/${PMI_PORT/://}; echo cmd=get_appnum >&3; read -r it <&3; echo "[$it]"'
    other = shlex.join([*as_user(unix_users[0]), "bash", "-c", f"trap '' PIPE; {ask}"])
    result = job.srun("-n1", "bash", "-c", f"{ask}; {other}")
    assert result.stdout.splitlines() == ["[cmd=appnum rc=0 appnum=0]", "[]"]


def test_tasks_run_alone_if_that_is_asked_for_even_under_a_task_that_has_a_world(job):
    assert lines(job.exec("-n2", "--no-mpi", "./openmpi")) == [ALONE] * 2
    inner = '[ "$CCS_RANK" != 0 ] || srun -n2 --mpi=none ./mpich'
    assert lines(job.srun("-n2", "sh", "-c", inner)) == [ALONE] * 2


def test_mpich_is_told_which_protocol_to_speak_unless_the_user_has(job):
    name = "MPIR_CVAR_PMI_VERSION"
    show = "-n1", "printenv", name
    assert lines(job.srun(*show)) + lines(job.srun(*show, env={name: "2"})) == ["1", "2"]


def test_srun_lists_its_types_of_mpi_and_refuses_others(job):
    assert job.shell.out("srun", "--mpi=list").split()[-3:] == ["none", "pmi2", "pmix"]
    refused = job.shell.run("srun", "--mpi=lam", "true", check=False)
    assert (refused.returncode, "Give --mpi=pmix, pmi2 or none" in refused.stderr) == (1, True)


@each_mpi
def test_mpirun_in_a_task_makes_a_world_of_its_own(job, mpi):
    # Both nodes are on one host, where these ranks would take each other's shared memory.
    script = f'[ "$CCS_RANK" != 0 ] || OMPI_MCA_btl=self,tcp mpirun.{mpi} ./{mpi}'
    assert lines(job.srun("-n2", "-N2", "sh", "-c", script)) == FOUR_ON_TWO_NODES
    assert lines(job.srun("-n1", "sh", "-c", script)) == FOUR_ON_TWO_NODES


@each_mpi
def test_a_rank_that_aborts_ends_the_step_with_its_code(job, mpi):
    result = job.srun("-n4", "sh", "-c", f"./{mpi} abort; sleep 600", check=False)
    assert result.returncode == 7
    assert "task 3: it called MPI_Abort with code 7" in result.stderr
    assert "task 0: it was stopped, since task 3 called MPI_Abort" in result.stderr


@each_mpi
@pytest.mark.parametrize(("deed", "code"), [("crash", 137), ("leave", 1)])
def test_a_rank_that_is_gone_before_its_finalize_ends_the_step(job, mpi, deed, code):
    result = job.exec("--per-node", f"./{mpi}", deed, check=False)
    assert (result.returncode, "since task 1 exited" in result.stderr) == (code, True), result


@each_mpi
def test_a_task_that_never_joins_ends_the_step_of_those_that_wait_for_it(job, mpi):
    result = job.exec("sh", "-c", f'[ "$CCS_RANK" = 1 ] && exit 3; ./{mpi}', check=False)
    assert result.returncode == 3
    assert "task 1 exited with code 3 without MPI_Init" in result.stderr


def test_ranks_of_two_different_mpis_are_told_so(job):
    script = '[ "$CCS_RANK" = 0 ] && exec ./mpich; ./openmpi'
    result = job.exec("--per-node", "sh", "-c", script, check=False)
    assert (result.returncode, "another MPI library" in result.stderr) == (1, True)


def test_a_task_that_writes_rubbish_to_its_socket_is_told_so(job):
    result = job.exec("bash", "-c", "echo some words >&$PMI_FD; sleep 600", check=False)
    assert (result.returncode, "something other than PMI" in result.stderr) == (1, True)


def test_the_loss_of_one_nodes_tasks_ends_the_step(job):
    script = 'if [ "$CCS_RANK" = 3 ]; then kill -KILL $PPID; else exec ./mpich; fi'
    with job.launch(script) as step:
        assert [it.code for it in finish(step)[1]] == [125] * 4


def test_tasks_without_mpi_fail_alone_and_cost_no_pmix_process(job):
    with job.launch(f"[ $CCS_RANK = 0 ] && exit 3; {GATE.format('plain')}") as step:
        events = iter(step)
        assert next(events) == Exit(0, 3, "")
        assert not job.named("ccs-pmix")
        (job.shell.workdir / "plain").touch()
        assert [it.code for it in events] == [0] * 3


def test_pmix_has_one_process_on_each_node_and_leaves_nothing_behind(job):
    script = f"./openmpi >/dev/null; echo $CCS_SCRATCH $PMIX_SERVER_URI4; {GATE.format('seen')}"
    with job.launch(script) as step:
        events = iter(step)
        said = [next(events).data for _ in TASKS]
        scratch, uri = said[0].decode().split()
        assert len(job.named("ccs-pmix")) == 2
        # A connection that does not name the world is dropped, and a signal spares the server.
        with socket.create_connection(("127.0.0.1", int(uri.rpartition(":")[2]))) as stranger:
            stranger.sendall(b"x" * 5000)
            assert stranger.recv(1) == b""
        job.named("ccs-pmix")[0].send_signal(signal.SIGUSR1)
        (job.shell.workdir / "seen").touch()
        assert [it.code for it in events] == [0] * 4
    assert not job.named("ccs-pmix")
    assert not list(Path(scratch).glob(".pmix-*"))


@each_mpi
def test_a_fence_outlasts_a_restart_of_all_daemons(job, mpi):
    late = job.shell.workdir / f"late-{mpi}"
    script = f"[ $CCS_RANK != 3 ] || {GATE.format(late)}; exec ./{mpi}"
    with job.launch(script) as step:
        wait_for(lambda: len(job.named(mpi)) == 3)
        job.island.ccs("down", "--keep")
        late.touch()
        wait_for(lambda: len(job.named(mpi)) == 4)
        job.island.ccs("up")
        said, exits = finish(step)
    assert (said, [it.code for it in exits]) == (FOUR_ON_TWO_NODES, [0] * 4)


def test_without_libpmix_open_mpi_is_stopped_with_the_cause_and_mpich_runs(start_island):
    island = start_island(up=False)
    island.env["CCS_LIBPMIX"] = "/nowhere/libpmix.so.2"
    job = Job(island)
    result = job.srun("-n4", "./openmpi", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot load libpmix (/nowhere/libpmix.so.2" in result.stderr
    assert "Install libpmix there" in result.stderr
    assert lines(job.srun("-n4", "./mpich")) == FOUR_ON_TWO_NODES
