import os
import select
import signal
import subprocess
import termios

import pytest

from ccs import State
from tests.harness import CCS, FOUR_NODES, wait_for


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def start(island):
    """Starts `ccs run` on a shell script."""
    processes = []

    def start(script, **streams):
        streams = streams or {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [CCS, "run", "-t", "1m", "--", "sh", "-c", script]
        processes.append(subprocess.Popen(command, cwd=island.workdir, env=island.env, **streams))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def last_job(island):
    return island.client().list(all=True)[-1]


def test_it_behaves_like_the_command(island):
    done = island.ccs("run", "sh", "-c", "tac; echo oops >&2; exit 7", input="a\nb\n", check=False)
    notice, *errors = done.stderr.splitlines()
    assert (done.returncode, done.stdout, errors) == (7, "b\na\n", ["oops"])
    assert notice.startswith(f"ccs: job {last_job(island).id} starts now")
    assert not list(island.workdir.iterdir())


def test_a_time_out_is_124(island):
    done = island.ccs("run", "-t", "1s", "--", "sleep", "60", check=False)
    assert done.returncode == 124
    assert "timed out" in done.stderr


def test_ctrl_c_cancels_the_job_and_shows_its_last_words(island, start):
    run = start("trap 'echo bye; exit' TERM; echo up; sleep 60 & wait")
    assert run.stdout.readline() == b"up\n"
    run.send_signal(signal.SIGINT)
    assert (run.stdout.read(), run.wait()) == (b"bye\n", 130)
    assert last_job(island).state is State.CANCELLED


def test_a_reader_that_leaves_cancels_the_job(island, start):
    run = start("while echo y; do sleep 0.01; done")
    assert run.stdout.readline() == b"y\n"
    run.stdout.close()
    assert run.wait() == 141
    assert island.client().wait(last_job(island), 30).state is State.CANCELLED


def test_a_hang_up_leaves_the_job_running(island, start, tmp_path):
    run = start(f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo on")
    assert run.stdout.readline() == b"up\n"
    run.send_signal(signal.SIGHUP)
    assert run.wait() == 129
    (tmp_path / "go").touch()
    assert island.ccs("logs", "-f", last_job(island).id).stdout == "up\non\n"


def test_it_carries_on_when_the_island_restarts_under_it(island, start):
    run = start("echo up; cat")
    assert run.stdout.readline() == b"up\n"
    island.ccs("restart")
    assert (run.communicate(b"on\n")[0], run.returncode) == (b"on\n", 0)


def test_on_a_terminal_the_job_has_one_too(start):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 90))
    cooked, screen = termios.tcgetattr(ours), bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    script = "trap 'echo caught' INT; while :; do stty size; sleep 0.05; done"
    run = start(script, stdin=theirs, stdout=theirs, stderr=theirs)
    wait_for(lambda: shows(b"30 90") and termios.tcgetattr(ours) != cooked)
    termios.tcsetwinsize(ours, (40, 120))
    run.send_signal(signal.SIGWINCH)
    wait_for(lambda: shows(b"40 120"))
    os.write(ours, b"typed\x03")
    wait_for(lambda: shows(b"caught"))
    os.write(ours, b"\x03\x03\x03")
    assert run.wait() == 130
    assert termios.tcgetattr(ours) == cooked
    os.close(ours)
    os.close(theirs)
