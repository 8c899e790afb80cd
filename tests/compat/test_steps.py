"""What srun does with GPUs, memory, signals and terminals. Debian's Slurm has none set up here."""

import sys

import pytest

from tests.compat.conftest import Shell

pytestmark = pytest.mark.slow

GPUS = "sh -c 'echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES'"


def job(shell, options, script):
    shell.run("sbatch", "-W", "-t5", "-o", "out", *options.split(), "--wrap", script)
    return (shell.workdir / "out").read_text()


def test_tasks_get_their_gpus(shell):
    assert job(shell, "-N2 --gres=gpu:2", f"srun -N2 -G3 {GPUS} | sort") == "n1:0,1\nn2:0\n"
    assert job(shell, "-N1 --gres=gpu:2", f"srun --gres=none {GPUS}") == "n1:\n"
    pairs = job(shell, "-n2 --ntasks-per-gpu=1", f"srun {GPUS} | sort")
    assert pairs == "n1:0\nn1:1\n"


def test_two_steps_have_the_same_gpu_only_in_turn(shell):
    script = """
        srun --exact -n1 $1 sh -c 'echo $CUDA_VISIBLE_DEVICES >one
            until [ -e go ]; do sleep .1; done' &
        until [ -s one ]; do sleep .1; done; cat one
        srun -QI --exact -n1 $1 printenv CUDA_VISIBLE_DEVICES; touch go; wait; rm one go
    """
    lines = job(shell, "-N1 -n2 -G2", f"both() {{ {script} }}; both -G1; both").splitlines()
    assert lines[:3] == ["0", "1", "0,1"]
    assert "Requested nodes are busy" in lines[3]


def test_a_step_is_killed_beyond_its_own_memory_and_the_job_goes_on(shell):
    hog = f"{sys.executable} -c 'import time; held = b\"x\" * 2**27; time.sleep(99)'"
    out = job(shell, "--mem=1G", f"srun --mem=64M {hog}; echo $?; srun --mem=64M echo small")
    assert "more than its 64 MiB" in out
    assert out.endswith("137\nsmall\n")


def test_a_task_that_ignores_its_time_limit_is_killed(shell):
    # Each SIGALRM stands for a timer: the first for the limit, and the second for the grace.
    script = """
        srun -t1 bash -c 'trap "touch warned" TERM; touch began; while :; do sleep .1; done' &
        for file in began warned; do until [ -e $file ]; do sleep .1; done; kill -ALRM $!; done
        wait $!; echo $?
    """
    assert job(shell, "", script).endswith("stopped at its time limit.\n137\n")


def test_only_the_first_task_has_the_terminal(shell):
    task = "sh -c 'tty -s; echo $SLURM_PROCID $? >> ttys'"
    job(shell, "-n2", f'script -qec "srun --pty {task.replace("$", chr(92) + "$")}" /dev/null')
    assert sorted((shell.workdir / "ttys").read_text().splitlines()) == ["0 0", "1 1"]


def test_unbuffered_output_comes_before_a_task_dies(shell):
    dies = f"{sys.executable} -c 'import os; print(\"said\"); os._exit(0)'"
    assert job(shell, "", f"env -u PYTHONUNBUFFERED srun {dies}; srun -u {dies}") == "said\n"


def test_a_job_that_exports_nothing_has_the_login_environment(shell, tmp_path):
    for name in (".bash_profile", ".profile", ".zprofile"):
        (tmp_path / name).write_text("echo hello; export A=login B=login\n")
    words = "sbatch", "-W", "-t5", "-o", "out", "--wrap", "echo $A $B ${C-no}; ls -d $SLURM_TMPDIR"
    for export, seen in ("NONE", "login login no"), ("B=own", "login own no"), ("NIL", "no"):
        shell.run(*words, f"--export={export}", env={"HOME": str(tmp_path), "C": "submit"})
        assert (shell.workdir / "out").read_text().splitlines()[0] == seen


def test_of_several_partitions_the_soonest_is_taken(start_island):
    tables = (
        f'[[partitions]]\nname = "{name}"\n[[nodes]]\nnames = "{name}1"\npartition = "{name}"\n'
        'cpus = 1\nmemory = "1G"\nagent = "emulated"\n'
        for name in "ab"
    )
    shell = Shell(start_island("".join(tables)))
    ids = [shell.submit("-p", "a,b", "-t", minutes, "--wrap", "true") for minutes in (60, 5, 5)]
    assert [shell.out("squeue", "-hj", id, "-o", "%P") for id in ids] == ["a", "b", "b"]
    assert "no partition 'c'" in shell.run("sbatch", "-pa,c", "--wrap=true", check=False).stderr


def test_each_task_reads_its_own_file(shell):
    script = "echo zero >in0; echo one >in1; srun -l -i in%t cat | sort"
    assert job(shell, "-n2", script) == "0: zero\n1: one\n"


def test_steps_that_overlap_spread_over_the_gpus(shell):
    task = "sh -c 'mkdir gpu$CUDA_VISIBLE_DEVICES; until [ -e gpu0 -a -e gpu1 ]; do sleep .1; done'"
    step = f"srun --overlap -n1 -c1 -G1 {task}"
    assert job(shell, "-N1 -n2 -G2", f"{step} & {step}; wait") == ""


@pytest.mark.parametrize(
    ("options", "step", "tasks"),
    [
        ("-N1 --gres=gpu:2 --cpus-per-gpu=1", "srun --gpus=1 --cpus-per-gpu=1", 1),
        ("-N1 --gres=gpu:2 --cpus-per-gpu=1", "srun -n2 --gpus-per-task=1", 2),
        ("-N1 --mincpus=2", "srun -n2", 2),
        ("-N1 -n4 -O", "srun -N1", 4),
        ("-N2 -n2", "srun -w n2 -N2 -n2", 2),
        ("-N1 -n1 -m block:cyclic:cyclic", "srun -Q", 1),
        ("-N1 -n1", "salloc -Q -w n2 -n2 srun", 2),
    ],
)
def test_a_step_that_fits_runs(shell, options, step, tasks):
    options += "" if "-N2" in options else " -w n1"
    script = f"cp -f /bin/echo own-echo; {step} own-echo ran"
    assert job(shell, options, script) == "ran\n" * tasks


def test_variables_for_steps_pass_through_the_submit(shell):
    words = "sbatch", "-W", "-o", "out", "--export=ALL,SLURM_MINE=1", "--wrap"
    shell.run(*words, "srun printenv SLURM_MINE", env={"SLURM_LABELIO": "1"})
    assert (shell.workdir / "out").read_text() == "0: 1\n"
