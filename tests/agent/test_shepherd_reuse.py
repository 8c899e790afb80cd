"""A shepherd that is done takes the next job, which must not be able to tell."""

import os
import signal
import subprocess
import sys

import pytest

from tests.agent.rig import Rig, is_alive, until

SURROUNDINGS = "echo $PPID; pwd; umask; ls /proc/self/fd; grep Cpus_allowed: /proc/self/status"


def run_in_one_shepherd(rig, first, second):
    """The output of `second`. A spare waits only for a moment, so this may take a few tries."""

    def try_once():
        before, after = (rig.run(**job)[1].partition(b"\n") for job in (first, second))
        return before[0] == after[0] and after[2]

    return until(try_once)


def test_a_job_inherits_nothing_from_the_one_before(tmp_path):
    with Rig(tmp_path) as rig:
        rig.start_agents()
        usual = {"shell": SURROUNDINGS}
        fresh = rig.run(**usual)[1].partition(b"\n")[2]
        (other := rig.work / "other").mkdir()
        odd = {"shell": f"cd {other}; echo $PPID; (sleep 0.01 &)", "umask": 0o77}
        assert run_in_one_shepherd(rig, odd, usual) == fresh

        large, _ = rig.run(f"{sys.executable} -c 'b\"x\" * 100 * 2**20'")
        small, shepherd = rig.run("echo $PPID")
        assert small.peak_memory_mib < 50 < large.peak_memory_mib

        if is_alive(int(shepherd)):
            os.kill(int(shepherd), signal.SIGKILL)
        until(lambda: not is_alive(int(shepherd)))
        finish, shepherd = rig.run("echo $PPID")
        assert (finish.exit_code, finish.reason) == (0, "")
        until(lambda: not is_alive(int(shepherd)))


def test_a_directory_that_is_used_again_holds_nothing_of_the_job_before(rig):
    first = rig.start("cd ${CCS_NODEFILE%/*}; ls -di; touch litter; exit 3")
    assert rig.finish(first).exit_code == 3
    rig.apply(forgets=[first.attempt])
    until(lambda: not os.listdir(rig.attempts))
    finish, output = rig.run("cd ${CCS_NODEFILE%/*}; ls -di; test ! -e litter")
    assert (finish.exit_code, output) == (0, rig.output(first))


@pytest.mark.parametrize(
    "use", ["true", "touch .litter", "chmod 777 .", "cd ..; rmdir scratch; ln -s . scratch"]
)
def test_a_scratch_directory_is_used_again_only_if_it_is_as_new(rig, use):
    first = rig.start(f"cd $CCS_SCRATCH; {use}")
    assert rig.finish(first).exit_code == 0
    left = os.listdir(rig.attempts / f"{first.attempt.id}.1")
    assert "scratch" not in left
    assert use == "true" or "spare" not in left
    rig.apply(forgets=[first.attempt])
    until(lambda: not (rig.attempts / f"{first.attempt.id}.1").exists())
    assert rig.run("stat -c '%F %a' $CCS_SCRATCH; ls -A $CCS_SCRATCH")[1] == b"directory 700\n"


def test_what_a_script_writes_beside_itself_is_kept_and_the_job_is_no_success(rig):
    finish, output = rig.run('cd "$(dirname "$0")"; echo 42 > result')
    (kept,) = rig.work.glob("ccs-*-files-*/result")
    assert (finish.exit_code, finish.failure, kept.read_text()) == (0, "misplaced", "42\n")
    assert str(kept.parent) in output.decode()


def test_a_script_that_writes_into_the_spool_harms_neither_its_own_end_nor_the_next_job(rig):
    first = rig.start("cd ${0%/*/*}; seq 9999 >result; rm control; touch control; exit 3")
    assert rig.finish(first).exit_code == 3
    rig.apply(forgets=[first.attempt])
    until(lambda: not (rig.attempts / f"{first.attempt.id}.1").exists())
    assert rig.run("test -p ${0%/*/*}/control && echo fine")[1] == b"fine\n"


def test_a_shepherd_is_small_since_it_forks_for_other_users():
    code = "import sys, ccs.agent.shepherd.forkserver; print(*sys.modules)"
    ours, bare = (
        set(subprocess.check_output([sys.executable, "-c", each], text=True).split())
        for each in (code, code.replace(", ccs.agent.shepherd.forkserver", ""))
    )
    assert (ours - bare).isdisjoint({"dataclasses", "pathlib", "shutil", "subprocess", "grpc"})
